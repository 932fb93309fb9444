//! `update_history/`: each node name's failures, which outlast its reports and its instances.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use crate::cluster::folder::{self, NodeFile, NodeFiles};
use crate::cluster::incident::{self, History, KEPT_FOR};
use crate::cluster::reports;
use crate::common::context::Context;
use crate::common::error::{Error, Result};
use crate::common::failure::MAX_REASON_BYTES;
use crate::common::node_name::NodeName;
use crate::sys::time::Timestamp;
use crate::sys::{self, atomic, worker};

const SWEEP_EVERY: Duration = Duration::from_hours(24);

impl NodeFile for History {
    const MAX_BYTES: u64 = incident::MAX_BYTES;

    fn parse(node: &NodeName, bytes: &[u8]) -> Result<Self, String> {
        let mut history: Self = folder::parse(bytes)?;
        history.failures.retain(|incident| incident.node == *node);
        for incident in &mut history.failures {
            for text in incident.cause.iter_mut().chain([&mut incident.reason]) {
                *text = text.shortened(MAX_REASON_BYTES);
            }
        }
        Ok(history)
    }
}

pub fn directory(cx: &Context) -> PathBuf {
    cx.shared("update_history")
}

/// Adds `own` to what earlier instances of this name have left.
pub fn write_in_worker(cx: &Context, node: &NodeName, own: &History) -> io::Result<()> {
    let directory = directory(cx);
    let path = folder::path(&directory, node);
    let stored = match folder::read_in_worker::<History>(&path) {
        // A corrupt file is replaced. One that only cannot be read just now may hold failures, and must stay.
        Err(error) if error.raw_os_error().is_some() => return Err(error),
        Ok(Some((_, Err(error)))) => return Err(error),
        stored => stored.ok().flatten(),
    };
    let mut all = stored
        .and_then(|pair| folder::parse_whole(node, pair).ok())
        .unwrap_or_default();
    for entry in own
        .failures
        .iter()
        .filter(|incident| incident.node == *node)
    {
        all.add(entry.clone(), sys::now());
    }

    // Two instances can have one name for a while.
    folder::write_in_worker(&directory, node, &all, atomic::CONTENDED)
}

/// Removes the files of names that have not failed for 30 days, and what kills have left. One node a day
/// does this, just after it has written its own file, whose time is therefore the file server's present.
pub fn sweep_in_worker(cx: &Context, node: &NodeName) -> io::Result<()> {
    let directory = directory(cx);
    let now = folder::modified_at(&folder::path(&directory, node))?;
    let marker = directory.join(".swept");
    if folder::modified_at(&marker).is_ok_and(|swept| now.since(swept) < SWEEP_EVERY) {
        return Ok(());
    }
    atomic::CONTENDED.replace(&marker, b"")?;
    for (name, _) in folder::list(&directory, || {})? {
        let path = folder::path(&directory, &name);
        if folder::modified_at(&path).is_ok_and(|time| now.since(time) > KEPT_FOR) {
            folder::remove_in_worker(&path)?;
        }
    }
    folder::sweep_in_worker(&directory, now)?;
    folder::sweep_in_worker(&reports::directory(cx), now)
}

pub fn read(cx: &Context) -> Result<NodeFiles<History>> {
    let directory = directory(cx);
    folder::read(cx, &directory, |_| true, NodeFiles::new())
        .map_err(Error::shared("read the failures in", &directory))
}

/// How many nodes have failed lately. It opens no file, so that plain `fleet` stays quick.
pub fn count_recent(cx: &Context, now: Timestamp) -> io::Result<usize> {
    let directory = directory(cx);
    worker::run(cx.limit(&directory), || {
        let is_recent = |node: &NodeName| {
            folder::modified_at(&folder::path(&directory, node))
                .is_ok_and(|time| now.since(time) < incident::RECENT)
        };
        let files = folder::list(&directory, || {})?;
        Ok(files.iter().filter(|(node, _)| is_recent(node)).count())
    })
}
