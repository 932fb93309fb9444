//! The first tick in each half hour asks the filesystems whether they answer, and rewrites the report.

use serde::{Deserialize, Serialize};

use crate::cluster::status::HEARTBEAT_EVERY;
use crate::common::context::Context;
use crate::common::json::Format;
use crate::common::records::RecordFile;
use crate::jobs;
use crate::mounts::probe;
use crate::node::report::snapshot::Snapshot;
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

/// Returns whether this is the half hour's first tick.
pub fn begin(cx: &Context) -> bool {
    let (last, half_hour) = (
        RecordFile::<LastBeat>::volatile(cx, "heartbeat.json"),
        half_hour(),
    );
    if last
        .load_if_usable()
        .is_some_and(|last| last.half_hour == half_hour)
    {
        return false;
    }

    // Without this record, every tick would ask the filesystems.
    last.store(&LastBeat {
        format: Format,
        half_hour,
    })
    .is_ok()
}

/// Asks each wanted filesystem whether it answers, unless a job would feel that.
pub fn probe_unless_job(cx: &Context, node: &Snapshot) {
    if let Some(mounts) = node.mount_state()
        && !jobs::are_noted(cx)
        && !jobs::have_steps(cx, &[])
    {
        probe::ask_and_store(cx, mounts.compare());
    }
}
