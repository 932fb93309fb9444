//! The first tick in each half hour asks the filesystems whether they answer, and rewrites the report.

use serde::{Deserialize, Serialize};

use crate::cluster::status::HEARTBEAT_EVERY;
use crate::common::context::Context;
use crate::common::json::Format;
use crate::common::records::RecordFile;
use crate::jobs;
use crate::mounts::probe;
use crate::node::snapshot::Snapshot;
use crate::sys::{self, failpoint};

/// The number of the wall clock's present half hour.
pub fn half_hour() -> i64 {
    failpoint::half_hour()
        .unwrap_or_else(|| sys::now().utc().timestamp() / HEARTBEAT_EVERY.as_secs() as i64)
}

#[derive(Serialize, Deserialize)]
struct LastBeat {
    format: Format,
    half_hour: i64,
}

/// Asks each wanted filesystem, if this is the half hour's first tick, it has started nothing, and no job would feel it.
pub fn probe_if_due(cx: &Context, node: &Snapshot, has_started_nothing: bool) {
    let (Some(mounts), half_hour) = (node.mount_state(), half_hour()) else {
        return;
    };
    let last = RecordFile::<LastBeat>::volatile(cx, "heartbeat.json");
    if last
        .load_if_usable()
        .is_some_and(|last| last.half_hour == half_hour)
    {
        return;
    }
    // Without this record, every tick would ask.
    let is_noted = last
        .store(&LastBeat {
            format: Format,
            half_hour,
        })
        .is_ok();
    if is_noted && has_started_nothing && !jobs::are_noted(cx) && !jobs::have_steps(cx, &[]) {
        probe::ask_and_store(cx, mounts.compare());
    }
}
