//! Saves and restores the `restore_before_retry` files. `saved_copies` chooses the copy.

use std::io;
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde::{Deserialize, Serialize};

use crate::common::context::Context;
use crate::common::error::{Error, Result};
use crate::common::paths;
use crate::common::records::RecordFile;
use crate::common::version::Version;
use crate::sys::atomic::{self, Ownership, Writer};
use crate::sys::{file, worker};
use crate::update::facts::Facts;
use crate::update::saved_copies::{Copies, SavedFiles};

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

fn record(cx: &Context) -> RecordFile<SavedFiles<SavedCopy>> {
    RecordFile::new(cx, "saved-files.json", atomic::PRIVATE)
}

/// The copies as they must be stored, and the files that must then be put back.
pub struct Restoration {
    saved: SavedFiles<SavedCopy>,
    files: Copies<SavedCopy>,
}

impl Restoration {
    /// Works out how an attempt at `target` must find the files, and writes nothing. `booted_with` is
    /// the version that a node's files describe before its first update. With `runs_chef`, the storage
    /// mapping is left to the ledger of mounts.
    pub fn read(
        cx: &Context,
        facts: &Facts,
        target: &Version,
        booted_with: Option<&Version>,
        runs_chef: bool,
    ) -> Result<Self> {
        let stored = record(cx).load().unwrap_or_else(|error| {
            cx.log
                .warning(format_args!("{error}; the files are taken as they are now"));
            None
        });
        let mut saved = SavedFiles::resume(stored, facts, booted_with);
        let mut current = Copies::new();
        for path in &cx.settings.restore_before_retry {
            if runs_chef && *path == cx.path(paths::STORAGE_MAPPING) {
                continue;
            }
            // An admin may name a file on a mount that hangs, so only a worker touches these.
            let copy = worker::run(cx.limit(path), || copy(path));
            current.insert(
                path.clone(),
                copy.map_err(Error::local("save a copy of", path))?,
            );
        }
        let files = saved.prepare(target, current);
        Ok(Self { saved, files })
    }

    pub fn write(&self, cx: &Context) -> Result<()> {
        record(cx).store(&self.saved)?;
        for (path, copy) in &self.files {
            worker::run(cx.limit(path), || restore(path, copy.as_ref()))
                .map_err(Error::local("restore", path))?;
            cx.log.info(format_args!(
                "Restored {}, which an unsuccessful attempt had changed",
                path.display()
            ));
        }
        Ok(())
    }
}

/// Drops the copies: replaying a difference would force-unmount filesystems under running jobs.
pub fn settle(cx: &Context, version: &Version) -> Result<()> {
    record(cx).store(&SavedFiles::settled(Some(version.clone())))
}

/// The saved contents of one file, the older first.
pub fn copies_of(cx: &Context, path: &Path) -> Vec<Vec<u8>> {
    match record(cx).load_if_usable() {
        Some(saved) => saved.copies_of(path).map(|copy| copy.bytes).collect(),
        None => Vec::new(),
    }
}

fn copy(path: &Path) -> io::Result<Option<SavedCopy>> {
    Ok(file::read(path, MAX_BYTES)?.map(|content| SavedCopy {
        ownership: (&content.metadata).into(),
        bytes: content.bytes,
    }))
}

fn restore(path: &Path, copy: Option<&SavedCopy>) -> io::Result<()> {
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
