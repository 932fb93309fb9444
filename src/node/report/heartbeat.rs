//! The first tick in each half hour asks the filesystems whether they answer, and rewrites the report.

use crate::cluster::status::HEARTBEAT_EVERY;
use crate::common::context::Context;
use crate::jobs;
use crate::mounts::probe;
use crate::node::report::snapshot::Snapshot;
use crate::sys::{self, failpoint};

/// The number of the wall clock's present half hour.
pub fn half_hour() -> i64 {
    // With this, a test decides when the heartbeat is due.
    let given = failpoint::variable("PCLUSTER_HALF_HOUR").and_then(|text| text.parse().ok());
    given.unwrap_or_else(|| sys::now().utc().timestamp() / HEARTBEAT_EVERY.as_secs() as i64)
}

/// At the half hour's first tick, asks each wanted filesystem whether it answers. It leaves that out
/// if the tick has not been idle, or if a job would feel it.
pub fn probe_if_due(cx: &Context, node: &Snapshot, is_idle: bool) {
    let Some(mounts) = node.mount_state() else {
        return;
    };
    // Unless the half hour is on record, every tick would ask.
    if probe::note_half_hour(cx, half_hour()) && is_idle && !jobs::have_steps(cx, &[]) {
        probe::ask_and_store_mounted(cx, mounts.compare());
    }
}
