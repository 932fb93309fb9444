//! `update_status/`: each node's report.

use std::fs;
use std::io;
use std::path::PathBuf;

use super::rules::Status;
use crate::base::node_name::NodeName;
use crate::config::Settings;
use crate::error::{Error, Result};
use crate::fleet::rules::reading;
use crate::shared::folder::{self, NodeFile, NodeFiles, Stamp, path};
use crate::sys::file;
use crate::sys::worker::{Sender, Worker};

pub type Reports = NodeFiles<Status>;

impl NodeFile for Status {
    const MAX_BYTES: u64 = 64 << 10;

    fn parse(node: &NodeName, bytes: &[u8]) -> Result<Self, String> {
        reading::report(node, bytes)
    }
}

pub fn directory(settings: &Settings) -> PathBuf {
    settings.shared("update_status")
}

pub fn write_in_worker(settings: &Settings, report: &Status) -> io::Result<()> {
    folder::write_in_worker(&directory(settings), &report.node, report)?;
    // If the mount has just gone, the report lies in the bare mount point, where nobody reads it.
    match report.trigger_modified_at {
        Some(_) => settings.trigger_file.metadata().map(drop),
        None => Ok(()),
    }
}

pub fn read(
    settings: &Settings,
    wanted: impl Fn(&NodeName) -> bool,
    known: Reports,
) -> Result<Reports> {
    let directory = directory(settings);
    folder::read(settings, &directory, wanted, known)
        .map_err(Error::shared("read the reports in", &directory))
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
