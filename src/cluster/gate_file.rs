//! Reads `update_gate.json`. Only `gatekeeper` writes it.

use std::io;
use std::path::{Path, PathBuf};

use crate::cluster::gate::{Gate, GateRead, MAX_BYTES};
use crate::cluster::{dna, identity};
use crate::common::context::Context;
use crate::common::error::{Error, Result};
use crate::common::hold::{GateAnswer, Hold};
use crate::common::json::parse_object;
use crate::common::trigger::Trigger;
use crate::common::version::Version;
use crate::common::{lock, paths, trigger};
use crate::sys::file;
use crate::sys::time::Timestamp;

const READ: &str = "read the rollout's gate";

pub fn path(cx: &Context) -> PathBuf {
    cx.shared("update_gate.json")
}

pub fn read(cx: &Context) -> Result<GateRead> {
    let path = path(cx);
    let job = || {
        let file = read_in_worker(&path).map_err(|error| error.to_string());
        let trigger = trigger::read_in_worker(&cx.settings.trigger_file).ok();
        let published = trigger
            .as_ref()
            .and_then(|trigger| trigger.version.as_ref());
        let file =
            file.map(|file| file.map(|(gate, written_at)| (gate.under(published), written_at)));
        Ok(GateRead { file, trigger })
    };
    cx.on_shared(READ, &path, job)
}

/// As `read`, but it fails if the gate's file cannot be read or parsed.
pub fn read_usable(cx: &Context) -> Result<GateRead> {
    let read = read(cx)?;
    match &read.file {
        Ok(_) => Ok(read),
        Err(cause) => Err(Error::Shared {
            operation: READ,
            path: path(cx),
            cause: cause.clone(),
        }),
    }
}

/// A gate answers only for a `trigger` that was the same before it was read and after.
pub fn ask(cx: &Context, trigger: &Trigger) -> Result<GateAnswer> {
    let read = match read_usable(cx) {
        Err(error @ Error::Shared { .. }) => {
            return Ok(GateAnswer::Shut(Hold::UnreadableGate(error.to_string())));
        }
        read => read?,
    };
    let Some(after) = &read.trigger else {
        return trigger::read(cx).map(|_| GateAnswer::Unsure);
    };
    Ok(match read.governing() {
        _ if !after.is_same_publish(trigger) => GateAnswer::Unsure,
        None => GateAnswer::Open,
        Some(gate) if gate.lets_start(&identity::name(cx)) => GateAnswer::Admitted,
        Some(_) => GateAnswer::Shut(Hold::Rollout),
    })
}

/// Another version than that of `own`, if it is published and no gate holds this node from it.
pub fn open_rival(cx: &Context, own: &Trigger) -> Option<Version> {
    let published = trigger::read(cx).ok()?;
    let version = published.version_replacing(own)?;
    let answer = ask(cx, &published).ok()?;
    matches!(answer, GateAnswer::Open | GateAnswer::Admitted).then(|| version.clone())
}

/// Whether a driver is running. `None` on a machine where none would run.
pub fn has_driver(cx: &Context) -> Option<bool> {
    let lock = cx.path(paths::DRIVER_LOCK);
    let drives_here = lock.exists() || dna::read_or_empty(cx).is_head_node();
    drives_here.then(|| lock::holder(&lock).is_some())
}

fn read_in_worker(path: &Path) -> io::Result<Option<(Gate, Timestamp)>> {
    file::forget_missing_names(path);
    let Some(content) = file::read(path, MAX_BYTES)? else {
        return Ok(None);
    };
    Ok(Some((
        parse_object(&content.bytes)?,
        file::modified_at(&content.metadata).into(),
    )))
}
