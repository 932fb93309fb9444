//! `update_history/`: each node name's failures, which outlast its reports and its instances.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::rules::{History, KEPT_FOR};
use crate::base::node_name::NodeName;
use crate::base::time::Timestamp;
use crate::config::Settings;
use crate::error::{Error, Result};
use crate::fleet::rules::reading;
use crate::history;
use crate::shared::folder::{self, NodeFile, NodeFiles};
use crate::sys::{self, atomic, file, worker};

const SWEEP_EVERY: Duration = Duration::from_hours(24);

impl NodeFile for History {
    const MAX_BYTES: u64 = history::rules::MAX_BYTES;

    fn parse(node: &NodeName, bytes: &[u8]) -> Result<Self, String> {
        reading::history(node, bytes)
    }
}

pub fn directory(settings: &Settings) -> PathBuf {
    settings.shared("update_history")
}

/// Adds `own` to what earlier instances of this name have left.
pub fn write_in_worker(settings: &Settings, node: &NodeName, own: &History) -> io::Result<()> {
    let directory = directory(settings);
    let stored =
        match file::read_unless_link(&folder::path(&directory, node), history::rules::MAX_BYTES) {
            // A corrupt file is replaced. One that only cannot be read just now may hold failures, and must stay.
            Err(error) if error.raw_os_error().is_some() => return Err(error),
            stored => stored.ok().flatten(),
        };
    let mut all = stored
        .and_then(|it| History::parse(node, &it.bytes).ok())
        .unwrap_or_default();
    for entry in own.failures.iter().filter(|it| it.node == *node) {
        all.add(entry.clone(), sys::now());
    }
    folder::write_in_worker(&directory, node, &all)
}

/// Removes the files of names that have not failed for 30 days. One node a day does this, just
/// after it has written its own file, whose time is therefore the file server's present.
pub fn sweep_in_worker(settings: &Settings, node: &NodeName) -> io::Result<()> {
    let directory = directory(settings);
    let now = modified_at(&folder::path(&directory, node))?;
    let marker = directory.join(".swept");
    if modified_at(&marker).is_ok_and(|swept| now.since(swept) < SWEEP_EVERY) {
        return Ok(());
    }
    atomic::CONTENDED.replace(&marker, b"")?;
    for (name, _) in folder::list(&directory, |_| true, || {})? {
        let path = folder::path(&directory, &name);
        if modified_at(&path).is_ok_and(|time| now.since(time) > KEPT_FOR) {
            file::if_present(fs::remove_file(path))?;
        }
    }
    Ok(())
}

pub fn read(settings: &Settings) -> Result<NodeFiles<History>> {
    let directory = directory(settings);
    folder::read(settings, &directory, |_| true, NodeFiles::new())
        .map_err(Error::shared("read the failures in", &directory))
}

/// How many nodes have failed lately. It opens no file, so that plain `fleet` stays quick.
pub fn count_recent(settings: &Settings, now: Timestamp) -> io::Result<usize> {
    let directory = directory(settings);
    worker::run(settings.limit(&directory), || {
        let is_recent = |node: &NodeName| {
            modified_at(&folder::path(&directory, node))
                .is_ok_and(|it| now.since(it) < history::rules::RECENT)
        };
        Ok(folder::list(&directory, is_recent, || {})?.len())
    })
}

fn modified_at(path: &Path) -> io::Result<Timestamp> {
    Ok(file::modified_at(&path.symlink_metadata()?).into())
}
