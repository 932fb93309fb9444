//! The checkpoint, in the form that the stock script reads and writes too.

use std::io::{self, ErrorKind};
use std::path::Path;

use derive_more::Display;
use serde::{Deserialize, Serialize};

use crate::common::context::Context;
use crate::common::error::{Error, Result};
use crate::common::version::{MAX_FILE_BYTES, Version};
use crate::sys::atomic;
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

/// Writes `version` beside the checkpoint, so that a full or read-only disk is found before `prepare`
/// changes anything. It becomes the checkpoint afterwards.
pub fn write_after<T>(
    cx: &Context,
    version: &Version,
    prepare: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let path = &cx.settings.checkpoint_file;
    let failed = || Error::local("write the checkpoint", path);
    let stage = |()| atomic::PUBLIC.stage(path, format!("{version}\n").as_bytes());
    let staged = atomic::create_parents(path)
        .and_then(stage)
        .map_err(failed())?;
    let prepared = prepare()?;
    staged.commit().map(|()| prepared).map_err(failed())
}

/// Empties the checkpoint. It then differs from every version, so both a retry and a rollback will run.
pub fn empty(cx: &Context) -> Result<()> {
    let path = &cx.settings.checkpoint_file;
    atomic::create_parents(path)
        .and_then(|()| atomic::PUBLIC.replace(path, b""))
        .map_err(Error::local("empty the checkpoint", path))
}
