//! This node's own list of its failures. Nothing here can fail an update.

use serde::{Deserialize, Serialize};

use crate::cluster::incident::{History, Incident};
use crate::cluster::status::{State, Status};
use crate::cluster::{history, identity};
use crate::common::context::Context;
use crate::common::failure::{Failure, FailureKind};
use crate::common::records::RecordFile;
use crate::sys::{self, atomic};
use crate::update::record::Attempt;

#[derive(Default, Serialize, Deserialize)]
pub struct OwnFailures {
    #[serde(flatten)]
    pub history: History,
    /// Shared storage lacks some of them, so each tick tries to bring them there.
    pub is_unshared: bool,
}

fn record(cx: &Context) -> RecordFile<OwnFailures> {
    RecordFile::new(cx, "failures.json", atomic::PUBLIC)
}

pub fn load(cx: &Context) -> OwnFailures {
    record(cx).load_if_usable().unwrap_or_default()
}

pub fn add(cx: &Context, entry: Incident) {
    let mut failures = load(cx);
    failures.history.add(entry, sys::now());
    failures.is_unshared = true;
    // The disk may be too full, and shared storage then has the only record.
    if record(cx).store(&failures).is_err() {
        share_these(cx, &failures.history);
    }
}

/// A failed attempt is added as it closes. This adds a fault of the mounts, the node or the config.
pub fn add_fault_without_attempt(cx: &Context, report: &Status) {
    let is_fault = match report.failure_kind {
        Some(FailureKind::Mounts) => report.owes_mounts,
        ref kind => matches!(kind, Some(FailureKind::Local | FailureKind::Config)),
    };
    if is_fault
        && report.state == State::Failed
        && let Some(incident) = Incident::of_report(report)
    {
        add(cx, incident);
    }
}

/// Brings the failures to shared storage, if that lacks some. The caller holds the lock.
pub fn share(cx: &Context) {
    let mut failures = load(cx);
    if std::mem::take(&mut failures.is_unshared) && share_these(cx, &failures.history) {
        let _ = record(cx).store(&failures);
        let sweep = || history::sweep_in_worker(cx, &identity::name(cx));
        let _ = cx.on_shared("sweep", &history::directory(cx), sweep);
    }
}

/// Returns whether it could.
fn share_these(cx: &Context, own: &History) -> bool {
    let write = || history::write_in_worker(cx, &identity::name(cx), own);
    let warn = |error| {
        cx.log
            .warning(format_args!("{error}; the next tick will try again"))
    };
    cx.settings.report
        && cx
            .on_shared("record the failure in", &history::directory(cx), write)
            .map_err(warn)
            .is_ok()
}

pub fn incident(cx: &Context, attempt: &Attempt, failure: &Failure) -> Incident {
    Incident {
        node: identity::name(cx),
        version: attempt.version.clone(),
        attempts: attempt.tries.number,
        first_failed_at: failure.at,
        last_failed_at: failure.at,
        failure_kind: failure.kind.clone(),
        reason: failure.reason.clone(),
        cause: failure.cause.clone(),
        started_at: Some(attempt.tries.first_started_at),
    }
}
