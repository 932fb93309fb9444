//! Saves and restores the `restore_before_retry` files. `rules::retry_safety` chooses the copy.

use std::io;
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde::{Deserialize, Serialize};

use super::rules::retry_safety::{Copies, SavedFiles};
use crate::base::version::Version;
use crate::config::{Settings, paths};
use crate::error::{Error, Result};
use crate::node::log::Log;
use crate::node::records::RecordFile;
use crate::sys::atomic::{self, Ownership, Writer};
use crate::sys::{file, worker};
use crate::tick::rules::decision::Facts;

const MAX_BYTES: u64 = 4 << 20;

#[derive(Clone, Serialize, Deserialize)]
struct SavedCopy {
    ownership: Ownership,
    #[serde(
        rename = "base64",
        serialize_with = "to_base64",
        deserialize_with = "from_base64"
    )]
    bytes: Vec<u8>,
}

/// The cookbook reads only the content, so only that makes two copies differ.
impl PartialEq for SavedCopy {
    fn eq(&self, other: &Self) -> bool {
        self.bytes == other.bytes
    }
}

fn record(settings: &Settings) -> RecordFile<SavedFiles<SavedCopy>> {
    RecordFile::new(settings, "saved-files.json", atomic::PRIVATE)
}

/// Puts the files as an attempt at `target` must find them. `booted_with` is the version that a
/// node's files describe before its first update. With `runs_chef`, the storage mapping is left to
/// the ledger of mounts.
pub fn prepare(
    settings: &Settings,
    facts: &Facts,
    target: &Version,
    booted_with: Option<&Version>,
    runs_chef: bool,
    log: &mut Log,
) -> Result<()> {
    let stored = record(settings).load().unwrap_or_else(|error| {
        log.warning(format_args!("{error}; the files are taken as they are now"));
        None
    });
    let mut saved = SavedFiles::resume(stored, facts, booted_with);
    let mut current = Copies::new();
    let mapping = runs_chef.then(|| settings.root.join(paths::STORAGE_MAPPING));
    // An admin may name a file on a mount that hangs, so only a worker touches these.
    for path in
        (settings.restore_before_retry.iter()).filter(|path| Some(*path) != mapping.as_ref())
    {
        let copy = worker::run(settings.limit(path), || copy(path));
        current.insert(
            path.clone(),
            copy.map_err(Error::local("save a copy of", path))?,
        );
    }
    let to_restore = saved.prepare(target, current);
    record(settings).store(&saved)?;
    for (path, copy) in to_restore {
        worker::run(settings.limit(&path), || restore(&path, copy))
            .map_err(Error::local("restore", &path))?;
        log.info(format_args!(
            "Restored {}, which an unsuccessful attempt had changed",
            path.display()
        ));
    }
    Ok(())
}

/// Drops the copies: replaying a difference would force-unmount filesystems under running jobs.
pub fn settle(settings: &Settings, version: &Version) -> Result<()> {
    record(settings).store(&SavedFiles::settled(Some(version.clone())))
}

pub fn copies_of(settings: &Settings, path: &Path) -> Vec<Vec<u8>> {
    let saved = record(settings).load().ok().flatten().into_iter();
    saved
        .flat_map(|it| it.copies_of(path))
        .map(|copy| copy.bytes)
        .collect()
}

fn copy(path: &Path) -> io::Result<Option<SavedCopy>> {
    Ok(file::read(path, MAX_BYTES)?.map(|it| SavedCopy {
        ownership: (&it.metadata).into(),
        bytes: it.bytes,
    }))
}

fn restore(path: &Path, copy: Option<SavedCopy>) -> io::Result<()> {
    let Some(copy) = copy else {
        return atomic::remove(path).map(drop);
    };
    Writer::keeping(copy.ownership).replace_through_links(path, &copy.bytes)
}

fn to_base64<S: serde::Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&BASE64.encode(bytes))
}

fn from_base64<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
    BASE64
        .decode(String::deserialize(deserializer)?)
        .map_err(serde::de::Error::custom)
}
