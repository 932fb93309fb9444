//! `update_status/<node>.json`: each node writes its own, and the head node reads them all.

use std::collections::HashMap;
use std::fs::{self, FileType, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::thread;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::base::node_name::NodeName;
use crate::config::Settings;
use crate::error::{Error, Result};
use crate::policy::fleet::{MAX_REPORT_BYTES, Reading};
use crate::policy::status::Report;
use crate::sys::worker::{Sender, Worker};
use crate::sys::{atomic, file};

/// On NFS every file costs a round trip, so the readers mostly wait.
const READERS: usize = 16;

pub fn directory(settings: &Settings) -> PathBuf {
    settings.shared("update_status")
}

pub fn path(directory: &Path, node: &NodeName) -> PathBuf {
    directory.join(format!("{node}.json"))
}

/// Starts to write a report, so that the action need not wait for it. Its one result is `()`.
pub fn start_writing(settings: &Settings, status: &Report) -> io::Result<Worker> {
    let write = || {
        // The parent may be busy with the action when the time is up.
        nix::unistd::alarm::set(
            (settings.read_timeout.as_secs() + 2)
                .try_into()
                .unwrap_or(0),
        );
        let directory = directory(settings);
        // Not its parents: the shared directory may be a mount that is missing.
        match fs::create_dir(&directory) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
            _ => {}
        }
        let mut text = serde_json::to_vec(status)?;
        text.push(b'\n');
        atomic::PUBLIC.replace(&path(&directory, &status.node), &text)?;
        // If the mount has just gone, the report lies in the bare mount point, where nobody reads it.
        match status.trigger_modified_at {
            Some(_) => settings.trigger_file.metadata().map(drop),
            None => Ok(()),
        }
    };
    Worker::start(settings.limit(&directory(settings)), |sender| {
        sender.send(write())
    })
}

/// Changes whenever a file does.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub modified_at: DateTime<Utc>,
    changed_at: (i64, i64),
    inode: u64,
    size: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Stored {
    /// `None` if the file could not be read, so that it is tried again.
    pub stamp: Option<Stamp>,
    pub report: Reading,
}

pub type Reports = HashMap<NodeName, Stored>;

#[derive(Serialize, Deserialize)]
enum Progress {
    Working,
    Unchanged(NodeName),
    Read(NodeName, Stored),
    Done,
}

/// Reads the reports of the `wanted` nodes, except those unchanged since `known`.
/// The timeout is for each step, not for the whole listing.
pub fn read(
    settings: &Settings,
    wanted: impl Fn(&NodeName) -> bool,
    mut known: Reports,
) -> Result<Reports> {
    let directory = directory(settings);
    let job = |sender: &mut Sender| {
        let listed = list(&directory, wanted, sender);
        let done = listed.and_then(|files| read_all(&directory, files, &known, sender));
        sender.send(done.map(|()| Progress::Done));
    };
    let started = Worker::start(settings.limit(&directory), job);
    let collect = |mut worker: Worker| {
        let mut reports = Reports::with_capacity(known.len());
        loop {
            match worker.receive()? {
                Progress::Working => {}
                Progress::Unchanged(node) => reports.extend(known.remove_entry(&node)),
                Progress::Read(node, stored) => reports.extend([(node, stored)]),
                Progress::Done => break,
            }
        }
        worker.finish();
        Ok(reports)
    };
    started
        .and_then(collect)
        .map_err(Error::shared("read the reports in", &directory))
}

fn list(
    directory: &Path,
    wanted: impl Fn(&NodeName) -> bool,
    sender: &mut Sender,
) -> io::Result<Vec<(NodeName, FileType)>> {
    let mut files = Vec::new();
    for (count, entry) in file::if_present(fs::read_dir(directory))?
        .into_iter()
        .flatten()
        .enumerate()
    {
        let entry = entry?;
        let name = entry.file_name();
        let node = name
            .to_str()
            .and_then(|name| name.strip_suffix(".json")?.parse().ok());
        if let Some(node) = node.filter(&wanted) {
            files.extend(file::if_present(entry.file_type())?.map(|kind| (node, kind)));
        }
        if count % 100 == 0 {
            sender.send(Ok(Progress::Working));
        }
    }
    Ok(files)
}

fn read_all(
    directory: &Path,
    files: Vec<(NodeName, FileType)>,
    known: &Reports,
    sender: &mut Sender,
) -> io::Result<()> {
    let readers = READERS.min(files.len());
    let (queue, sender) = (Mutex::new(files.into_iter()), Mutex::new(sender));
    let next = || queue.lock().ok()?.next();
    let reader = || {
        while let Some((node, kind)) = next() {
            let progress = read_one(directory, node, kind, known);
            if let Ok(mut sender) = sender.lock() {
                sender.send(Ok(progress));
            }
        }
    };
    thread::scope(|scope| {
        (0..readers).try_for_each(|_| thread::Builder::new().spawn_scoped(scope, reader).map(drop))
    })
}

fn read_one(directory: &Path, node: NodeName, kind: FileType, known: &Reports) -> Progress {
    let path = path(directory, &node);
    if known
        .get(&node)
        .and_then(|stored| stored.stamp)
        .is_some_and(|stamp| stamp.matches(&path))
    {
        return Progress::Unchanged(node);
    }
    // Opening a device can have effects of its own.
    let content = if kind.is_file() {
        file::read_unless_link(&path, MAX_REPORT_BYTES)
    } else {
        Err(file::not_regular())
    };
    let (stamp, report) = match content {
        Ok(Some(content)) => (
            Some(Stamp::of(&content.metadata)),
            Reading::parse(&node, &content.bytes),
        ),
        Ok(None) => return Progress::Working,
        Err(error) => (None, Reading::unreadable(&error.to_string())),
    };
    Progress::Read(node, Stored { stamp, report })
}

/// Removes the reports that are still as stamped, and returns their nodes.
pub fn remove(settings: &Settings, reports: Vec<(NodeName, Stamp)>) -> Result<Vec<NodeName>> {
    let directory = directory(settings);
    let job = |sender: &mut Sender| {
        for (node, stamp) in &reports {
            let path = path(&directory, node);
            // A node that has just come back reports only once, so its new report must stay.
            let removed = stamp
                .matches(&path)
                .then(|| file::if_present(fs::remove_file(&path)));
            sender.send(
                removed
                    .transpose()
                    .map(|removed| removed.flatten().is_some()),
            );
        }
    };
    let started = Worker::start(settings.limit(&directory), job);
    let collect = |mut worker: Worker| {
        let mut removed = Vec::new();
        for (node, _) in reports {
            removed.extend(worker.receive::<bool>()?.then_some(node));
        }
        worker.finish();
        Ok(removed)
    };
    started
        .and_then(collect)
        .map_err(Error::shared("remove reports from", &directory))
}

impl Stamp {
    fn of(metadata: &Metadata) -> Self {
        Self {
            modified_at: file::modified_at(metadata),
            changed_at: (metadata.ctime(), metadata.ctime_nsec()),
            inode: metadata.ino(),
            size: metadata.len(),
        }
    }

    fn matches(self, path: &Path) -> bool {
        path.symlink_metadata()
            .is_ok_and(|metadata| Self::of(&metadata) == self)
    }
}
