//! The trigger file.

use std::io;
use std::path::Path;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::common::context::Context;
use crate::common::error::{Error, Result};
use crate::common::version::{MAX_FILE_BYTES, Version};
use crate::sys::worker::{Sender, Worker};
use crate::sys::{atomic, file};

/// What the head node has published.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trigger {
    pub version: Option<Version>,
    /// `None` if there is no file. It tells a rollback from the first publish of the same version.
    pub modified_at: Option<DateTime<Utc>>,
    /// When the file arrived, which `mv` and `cp -p` cannot backdate.
    pub changed_at: Option<DateTime<Utc>>,
}

impl Trigger {
    /// The published version, if it is another than `earlier` had. An empty trigger has no new one:
    /// the head node rewrites the file in place.
    pub fn version_replacing(&self, earlier: &Self) -> Option<&Version> {
        if self.version == earlier.version {
            None
        } else {
            self.version.as_ref()
        }
    }
    pub fn is_same_publish(&self, other: &Self) -> bool {
        (&self.version, self.modified_at) == (&other.version, other.modified_at)
    }
}

pub fn read(cx: &Context) -> Result<Trigger> {
    let (trigger, worker) = read_and_continue(cx, |_| {})?;
    worker.finish();
    Ok(trigger)
}

/// Reads the trigger. If that succeeds, the same worker goes on with `next`, to save a fork.
pub fn read_and_continue(
    cx: &Context,
    next: impl FnOnce(&mut Sender),
) -> Result<(Trigger, Worker)> {
    let path = &cx.settings.trigger_file;
    let job = |sender: &mut Sender| {
        let trigger = read_in_worker(path);
        let was_read = trigger.is_ok();
        sender.send(trigger);
        if was_read {
            next(sender);
        }
    };
    Worker::start(cx.limit(path), job)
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
        changed_at: Some(file::changed_at(&content.metadata)),
    })
}

/// Returns the version that it replaced. A trigger that holds no version is replaced all the same.
pub fn replace(cx: &Context, version: &Version) -> Result<Option<Version>> {
    let path = &cx.settings.trigger_file;
    cx.on_shared("replace the trigger", path, || {
        let replaced = read_in_worker(path).unwrap_or_default();
        atomic::CONTENDED.replace(path, version.as_str().as_bytes())?;
        Ok(replaced.version)
    })
}
