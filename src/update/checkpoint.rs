//! The checkpoint, in the form that the stock script reads and writes too.

use std::io::{self, ErrorKind};
use std::path::Path;

use derive_more::Display;
use serde::{Deserialize, Serialize};

use crate::common::context::Context;
use crate::common::error::{Error, Result};
use crate::common::version::{MAX_FILE_BYTES, Version};
use crate::sys::atomic::{self, Staged};
use crate::sys::{file, worker};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Display)]
pub enum Checkpoint {
    #[default]
    #[display("does not exist")]
    Absent,
    #[display("is empty")]
    Empty,
    #[display("holds no version: {_0}")]
    Garbage(String),
    #[display("holds {_0}")]
    Holds(Version),
}

impl Checkpoint {
    pub fn version(&self) -> Option<&Version> {
        match self {
            Self::Holds(version) => Some(version),
            _ => None,
        }
    }
}

pub fn read(cx: &Context) -> Result<Checkpoint> {
    let path = &cx.settings.checkpoint_file;
    worker::run(cx.limit(path), || read_in_worker(path)).map_err(unreadable(path))
}

pub fn read_in_worker(path: &Path) -> io::Result<Checkpoint> {
    match file::read(path, MAX_FILE_BYTES) {
        Ok(None) => Ok(Checkpoint::Absent),
        Ok(Some(content)) => Ok(match Version::from_file(&content.bytes) {
            Ok(version) => version.map_or(Checkpoint::Empty, Checkpoint::Holds),
            Err(cause) => Checkpoint::Garbage(cause.to_string()),
        }),
        Err(error) if error.kind() == ErrorKind::FileTooLarge => {
            Ok(Checkpoint::Garbage(format!("it is {error}")))
        }
        Err(error) => Err(error),
    }
}

pub fn unreadable(path: &Path) -> impl FnOnce(io::Error) -> Error {
    Error::local("read the checkpoint", path)
}

/// A new checkpoint that is on disk, and lacks only its name. Dropping it changes nothing.
pub struct StagedCheckpoint<'a>(Staged<'a>, &'a Path);

/// Writes `version` beside the checkpoint, so that a full or read-only disk is found while nothing
/// has changed.
pub fn stage<'a>(cx: &'a Context, version: &Version) -> Result<StagedCheckpoint<'a>> {
    let path = &cx.settings.checkpoint_file;
    let staged = atomic::create_parents(path)
        .and_then(|()| atomic::PUBLIC.stage(path, format!("{version}\n").as_bytes()))
        .map_err(Error::local("write the checkpoint", path))?;
    Ok(StagedCheckpoint(staged, path))
}

impl StagedCheckpoint<'_> {
    pub fn commit(self) -> Result<()> {
        self.0
            .commit()
            .map_err(Error::local("write the checkpoint", self.1))
    }
}

/// Empties the checkpoint. It then differs from every version, so both a retry and a rollback will run.
pub fn empty(cx: &Context) -> Result<()> {
    let path = &cx.settings.checkpoint_file;
    atomic::create_parents(path)
        .and_then(|()| atomic::PUBLIC.replace(path, b""))
        .map_err(Error::local("empty the checkpoint", path))
}
