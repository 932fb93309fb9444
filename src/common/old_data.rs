//! What earlier releases have stored. It is converted where it is loaded, so that the rest of the
//! program knows one form, and the files in which they left the action's output open are closed.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Value, json};

use crate::common::context::Context;
use crate::common::error::{Error, Result};
use crate::common::json::parse_object;
use crate::common::{log_file, paths, root_copy};
use crate::sys::sensitive::{self, Sensitive};
use crate::sys::{atomic, file, worker};

/// No file with a failure in it is larger, except a record with the ledger of very many mounts.
const MAX_BYTES: u64 = 64 << 20;

/// Deserializes a record. Where release 0.5 has noted that a node may have booted ahead of the trigger,
/// it has kept what a finished update had left undone from being owed.
pub fn record<'de, D: Deserializer<'de>>(stored: D) -> Result<Value, D::Error> {
    let mut record = Value::deserialize(stored)?;
    if record["attempt"].is_null()
        && !record["mounts"]["ahead_of"].is_null()
        && let Some(changing) = record
            .pointer_mut("/mounts/changing")
            .and_then(Value::as_array_mut)
    {
        let changing = std::mem::take(changing);
        if let Some(owed) = record
            .pointer_mut("/mounts/owed")
            .and_then(Value::as_array_mut)
        {
            owed.extend(changing);
        }
    }
    Ok(record)
}

/// Deserializes the ledger of mounts, which release 0.2 kept in other lists.
pub fn ledger<'de, D: Deserializer<'de>, T: DeserializeOwned + Default>(
    stored: D,
) -> Result<T, D::Error> {
    let mut ledger = Value::deserialize(stored)?;
    let old_keys = ["seen", "in_play", "missing", "left_behind"];
    if old_keys.iter().any(|key| ledger.get(key).is_some()) {
        let list = |key: &str| ledger[key].as_array().cloned().unwrap_or_default();
        let directory = |entry: &Value| entry["fields"]["mount_dir"].as_str().map(paths::absolute);
        let (missing, mut left_behind) = (list("missing"), list("left_behind"));
        // That release promised to leave the others mounted.
        left_behind.retain(|old| missing.iter().any(|new| directory(new) == directory(old)));
        let others = ledger.get("other_sections").cloned().unwrap_or(json!({}));
        let mapping = list("seen")
            .pop()
            .map(|seen| json!({"entries": seen["entries"], "other_sections": others}));
        let owed = [missing, left_behind].concat();
        ledger = json!({"mapping": mapping, "changing": list("in_play"), "owed": owed});
    }
    Option::deserialize(ledger)
        .map(Option::unwrap_or_default)
        .map_err(D::Error::custom)
}

/// Deserializes failures or a report, and makes the texts private that lie open in them.
pub fn with_texts_hidden<'de, D: Deserializer<'de>, T: DeserializeOwned>(
    stored: D,
) -> Result<T, D::Error> {
    let mut value = Value::deserialize(stored)?;
    sensitive::keep_both(|| hide_texts(&mut value));
    T::deserialize(value).map_err(D::Error::custom)
}

/// Replaces each open text of a failure with a serialized [`Sensitive`].
fn hide_texts(value: &mut Value) {
    let is_old_report = value.get("state").is_some() && value["heartbeat_seconds"].is_null();
    let has_failed = value["failure_kind"].is_string()
        || value["state"] == "failed"
        || value["attempts"].as_u64() > Some(0);
    let is_failure = value["last_output"].is_array() || value["first_failed_at"].is_string();
    match value {
        Value::Object(members) => {
            for (key, member) in members {
                match key.as_str() {
                    "reason" | "cause" if is_failure || (is_old_report && has_failed) => {
                        hide(member, "the update did not succeed")
                    }
                    "activity" if is_old_report => hide(member, "the action is running"),
                    "last_output" => {
                        for line in member.as_array_mut().into_iter().flatten() {
                            hide(line, "output");
                        }
                    }
                    _ => hide_texts(member),
                }
            }
        }
        Value::Array(items) => items.iter_mut().for_each(hide_texts),
        _ => {}
    }
}

fn hide(text: &mut Value, own_words: &str) {
    if let Some(open) = text.as_str()
        && !sensitive::is_redacted(open.as_bytes())
    {
        *text = json!(Sensitive::new(own_words, open));
    }
}

/// A document that is serialized with its open texts hidden.
struct Hidden<'a>(&'a Value);

impl Serialize for Hidden<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut value = self.0.clone();
        hide_texts(&mut value);
        value.serialize(serializer)
    }
}

/// Moves the open texts of a JSON file into root's copy. The file keeps its time, which says when
/// a node was last heard of, and its owner, so that a forged file does not become root's.
fn close_file(path: &Path) -> io::Result<()> {
    let read = || root_copy::read::<Value>(path, MAX_BYTES, file::read_unless_link);
    let Some((public, whole)) = read()? else {
        return Ok(());
    };
    let stored: Value = parse_object(&public.bytes).unwrap_or_default();
    if whole?.is_some() || json!(Hidden(&stored)) == stored {
        return Ok(());
    }
    let writer = atomic::CONTENDED
        .like(path)
        .dated(public.metadata.modified()?);
    let text = root_copy::write(writer, path, MAX_BYTES, &Hidden(&stored))?;
    let staged = writer.stage(path, text.as_bytes())?;
    // The file's node may have replaced it meanwhile.
    match read()? {
        Some((now, _)) if now.bytes == public.bytes => staged.commit(),
        _ => Ok(()),
    }
}

/// Closes reports and histories, in a `directory` on shared storage.
pub fn close_shared(cx: &Context, directory: &Path, files: &[PathBuf]) -> Result<()> {
    let close = |path: &PathBuf| match path.symlink_metadata() {
        Ok(found) if found.is_file() && found.len() <= MAX_BYTES => close_file(path),
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
        _ => Ok(()),
    };
    let closed = worker::map(cx.limit(directory), files, close);
    closed
        .map(drop)
        .map_err(Error::shared("close the files in", directory))
}

/// Runs `tick`, and closes this node's files around it until that has once succeeded. Its `shared`
/// files come last, so that they hold up no update. The caller holds the lock.
pub fn closing_once<T>(
    cx: &Context,
    shared: impl FnOnce() -> [PathBuf; 2],
    tick: impl FnOnce() -> T,
) -> T {
    let marker = cx.path(paths::RECORDS).join("old-files-closed");
    if marker.exists() {
        return tick();
    }
    let local = close_local(cx).inspect_err(|error| cx.log.warning(error));
    let result = tick();
    // The tick has said what is wrong with shared storage. Without a trigger, it may not be mounted.
    let trigger = &cx.settings.trigger_file;
    let look = || trigger.symlink_metadata().map(drop);
    let is_reached = !worker::has_timed_out() && worker::run(cx.limit(trigger), look).is_ok();
    if is_reached
        && close_shared(cx, file::directory_of(trigger), &shared()).is_ok()
        && local.is_ok()
    {
        let _ = atomic::create_parents(&marker).and_then(|()| fs::write(&marker, ""));
    }
    result
}

/// One file that fails keeps no other open.
fn close_local(cx: &Context) -> Result<()> {
    let (records, log) = (cx.path(paths::RECORDS), &cx.settings.log_file);
    let mut result = log_file::close_with_rotated(log).map_err(Error::local("close", log));
    let mut apply = |path: PathBuf, change: fn(&Path) -> io::Result<()>| {
        if path.is_file()
            && let Err(error) = change(&path)
        {
            result = Err(Error::local("close", &path)(error));
        }
    };
    apply(records.join("state.json"), close_file);
    apply(records.join("failures.json"), close_file);
    apply(records.join("last-report.json"), log_file::close);
    // These can hold private text, and nothing needs them.
    let remove = |path: &Path| fs::remove_file(path);
    apply(cx.path("/run/pcluster-check-update.activity.json"), remove);
    for name in ["activity.json", "last-report.root", "mend-dna.json"] {
        apply(records.join(name), remove);
    }
    result
}
