//! Reads `update_gate.json`. Only `gatekeeper` writes it.

use std::io;
use std::path::{Path, PathBuf};

use super::rules::gate::{Found, Gate, MAX_BYTES};
use crate::base::format::parse_object;
use crate::base::time::Timestamp;
use crate::config::{Settings, paths};
use crate::dna;
use crate::error::{Error, Result};
use crate::node::lock;
use crate::shared::trigger;
use crate::sys::{file, worker};

pub fn path(settings: &Settings) -> PathBuf {
    settings.shared("update_gate.json")
}

pub fn read(settings: &Settings) -> Result<Found> {
    let path = path(settings);
    let job = || {
        let file = read_in_worker(&path).map_err(|error| error.to_string());
        Ok(Found {
            file,
            trigger: trigger::read_in_worker(&settings.trigger_file).ok(),
        })
    };
    worker::run(settings.limit(&path), job).map_err(unreadable(&path))
}

pub fn usable(settings: &Settings, found: &Found) -> Result<()> {
    let cause = found.file.as_ref().err();
    cause.map_or(Ok(()), |it| {
        Err(unreadable(&path(settings))(io::Error::other(it.clone())))
    })
}

pub fn read_usable(settings: &Settings) -> Result<Found> {
    let found = read(settings)?;
    usable(settings, &found).map(|()| found)
}

/// Whether a driver is running. `None` on a machine where none would run.
pub fn has_driver(settings: &Settings) -> Option<bool> {
    let lock = settings.root.join(paths::DRIVER_LOCK);
    let drives_here = lock.exists() || dna::own::read_or_empty(settings).is_head_node();
    drives_here.then(|| lock::holder(&lock).is_some())
}

fn unreadable(path: &Path) -> impl FnOnce(io::Error) -> Error {
    Error::shared("read the rollout's gate", path)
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
