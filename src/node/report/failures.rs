//! This node's own list of its failures. Nothing here can fail an update.

use serde::{Deserialize, Serialize};

use crate::cluster::identity;
use crate::cluster::incident::{History, Incident};
use crate::common::context::Context;
use crate::common::failure::Failure;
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

/// The result has `entry` even if the disk is too full to store it.
pub fn add(cx: &Context, entry: Incident) -> OwnFailures {
    let mut failures = load(cx);
    failures.history.add(entry, sys::now());
    failures.is_unshared = true;
    let _ = record(cx).store(&failures);
    failures
}

/// Notes that shared storage has `history`, unless the node has failed again since that was read.
pub fn mark_shared(cx: &Context, history: History) {
    if record(cx)
        .load_if_usable()
        .is_none_or(|stored| stored.history == history)
    {
        let _ = record(cx).store(&OwnFailures {
            history,
            is_unshared: false,
        });
    }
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
