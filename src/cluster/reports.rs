//! `update_status/`: each node's report.

use std::io;
use std::path::PathBuf;

use serde::Serialize;
use serde_json::Value;

use crate::cluster::folder::{self, NodeFile, NodeFiles, Stamp};
use crate::cluster::status::Status;
use crate::common::context::Context;
use crate::common::error::{Error, Result};
use crate::common::failure::MAX_REASON_BYTES;
use crate::common::node_name::NodeName;
use crate::common::old_data;
use crate::sys::{atomic, worker};

pub type Reports = NodeFiles<Status>;

impl NodeFile for Status {
    const MAX_BYTES: u64 = 64 << 10;
    fn parse(node: &NodeName, bytes: &[u8]) -> Result<Self, String> {
        let mut report: Status = folder::parse(bytes)?;
        if report.heartbeat_seconds.is_none() {
            let stored: Value = folder::parse(bytes)?;
            report = old_data::with_texts_hidden(stored).map_err(|error| error.to_string())?;
        }
        if report.node != *node {
            return Err(format!("it is the report of {}", report.node));
        }
        for text in [&mut report.reason, &mut report.cause, &mut report.activity]
            .into_iter()
            .flatten()
        {
            *text = text.shortened(MAX_REASON_BYTES);
        }
        let optional = [
            &mut report.node_type,
            &mut report.pool,
            &mut report.program_version,
            &mut report.boot_id,
        ];
        let mut texts: Vec<&mut String> = optional.into_iter().flatten().collect();
        if let Some(pause) = &mut report.pause {
            texts.push(&mut pause.by);
            texts.extend(&mut pause.reason);
        }
        for mount in report.mounts.iter_mut().flatten() {
            texts.extend([&mut mount.directory, &mut mount.filesystem]);
            texts.extend(&mut mount.detail);
        }
        texts.into_iter().for_each(folder::cut);
        Ok(report)
    }
}

pub fn directory(cx: &Context) -> PathBuf {
    cx.shared("update_status")
}

pub fn write_in_worker(cx: &Context, report: &Status) -> io::Result<()> {
    folder::write_in_worker(
        &directory(cx),
        &report.node,
        &cut_to_size(report.clone()),
        atomic::PUBLIC,
    )?;
    // If the mount has just gone, the report lies in the bare mount point, where nobody reads it.
    if report.trigger_modified_at.is_some() {
        cx.settings.trigger_file.metadata()?;
    }
    Ok(())
}

/// Leaves out as many mounts as it must for the head node to accept the report.
fn cut_to_size(mut report: Status) -> Status {
    let Some(mut mounts) = report.mounts.take() else {
        return report;
    };
    fn size(value: &impl Serialize) -> u64 {
        serde_json::to_vec(value).map_or(0, |text| text.len() as u64 + 1)
    }
    let mut room = Status::MAX_BYTES.saturating_sub(size(&report) + 100);
    if size(&mounts) > room {
        let count = mounts.len();
        mounts.sort_by_key(|mount| mount.status.is_fine());
        mounts.retain(|mount| {
            room = room.saturating_sub(size(mount));
            room > 0
        });
        report.mounts_omitted = count - mounts.len();
    }
    Status {
        mounts: Some(mounts),
        ..report
    }
}

pub fn read(cx: &Context, wanted: impl Fn(&NodeName) -> bool, known: Reports) -> Result<Reports> {
    let directory = directory(cx);
    folder::read(cx, &directory, wanted, known)
        .map_err(Error::shared("read the reports in", &directory))
}

/// Removes the reports that are still as stamped, and returns their nodes.
pub fn remove(cx: &Context, reports: Vec<(NodeName, Stamp)>) -> Result<Vec<NodeName>> {
    let directory = directory(cx);
    let remove_one = |(node, stamp): &(NodeName, Stamp)| {
        let path = folder::path(&directory, node);
        // A node that has just come back has written a new report, which must stay.
        Ok((stamp.matches(&path) && folder::remove_in_worker(&path)?).then(|| node.clone()))
    };
    let removed = worker::map(cx.limit(&directory), &reports, remove_one)
        .map_err(Error::shared("remove reports from", &directory))?;
    Ok(removed.into_iter().flatten().collect())
}
