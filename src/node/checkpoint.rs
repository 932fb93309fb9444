//! The checkpoint, in the form that the stock script reads and writes too.

use std::io::{self, ErrorKind};
use std::path::Path;

use crate::base::version::{Checkpoint, MAX_FILE_BYTES, Version};
use crate::config::Settings;
use crate::error::{Error, Result};
use crate::sys::atomic::{self, Staged};
use crate::sys::{file, worker};

pub fn read(settings: &Settings) -> Result<Checkpoint> {
    let path = &settings.checkpoint_file;
    worker::run(settings.limit(path), || read_in_worker(path)).map_err(unreadable(path))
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

pub fn unwritable(path: &Path) -> impl FnOnce(io::Error) -> Error {
    Error::local("write the checkpoint", path)
}

pub fn stage<'a>(path: &'a Path, version: &Version) -> Result<Staged<'a>> {
    atomic::create_parents(path)
        .and_then(|()| atomic::PUBLIC.stage(path, format!("{version}\n").as_bytes()))
        .map_err(unwritable(path))
}

/// An empty checkpoint differs from every version, so both a retry and a rollback will run.
pub fn empty(path: &Path) -> Result<()> {
    atomic::create_parents(path)
        .and_then(|()| atomic::PUBLIC.replace(path, b""))
        .map_err(Error::local("empty the checkpoint", path))
}
