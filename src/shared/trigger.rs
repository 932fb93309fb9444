//! The trigger file.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use chrono::DateTime;

use crate::base::version::{MAX_FILE_BYTES, Trigger, Version};
use crate::config::Settings;
use crate::error::{Error, Result};
use crate::sys::worker::{self, Sender, Worker};
use crate::sys::{atomic, file};

pub fn read(settings: &Settings) -> Result<Trigger> {
    let (trigger, worker) = read_and_continue(settings, |_| {})?;
    worker.finish();
    Ok(trigger)
}

/// Reads the trigger. If that succeeds, the same worker goes on with `next`, to save a fork.
pub fn read_and_continue(
    settings: &Settings,
    next: impl FnOnce(&mut Sender),
) -> Result<(Trigger, Worker)> {
    let path = &settings.trigger_file;
    let job = |sender: &mut Sender| {
        let trigger = read_in_worker(path);
        let was_read = trigger.is_ok();
        sender.send(trigger);
        if was_read {
            next(sender);
        }
    };
    Worker::start(settings.limit(path), job)
        .and_then(|mut worker| Ok((worker.receive()?, worker)))
        .map_err(Error::shared("read the trigger", path))
}

pub fn read_in_worker(path: &Path) -> io::Result<Trigger> {
    let Some(content) = file::read(path, MAX_FILE_BYTES)? else {
        if path.is_symlink() {
            return Err(io::Error::other("it is a symbolic link to nothing"));
        }
        return Ok(Trigger::default());
    };
    let version = Version::from_file(&content.bytes)
        .map_err(|cause| io::Error::other(format!("not a version: {cause}")))?;
    Ok(Trigger {
        version,
        modified_at: Some(file::modified_at(&content.metadata)),
        changed_at: DateTime::from_timestamp(
            content.metadata.ctime(),
            content.metadata.ctime_nsec().try_into().unwrap_or(0),
        ),
    })
}

/// Returns the version that it replaced. A trigger that holds no version is replaced all the same.
pub fn replace(settings: &Settings, version: &Version) -> Result<Option<Version>> {
    let path = &settings.trigger_file;
    let job = || {
        let replaced = read_in_worker(path)
            .ok()
            .and_then(|trigger| trigger.version);
        atomic::CONTENDED.replace(path, version.as_str().as_bytes())?;
        Ok(replaced)
    };
    worker::run(settings.limit(path), job).map_err(Error::shared("replace the trigger", path))
}
