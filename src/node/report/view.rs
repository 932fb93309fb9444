//! A node's own view of itself, for `status`, its metrics and its report.

use crate::cluster::status::{HeldBy, State, Status};
use crate::common::failure::FailureKind;
use crate::common::hold::{GateAnswer, Hold};
use crate::common::node_name::NodeName;
use crate::sys::sensitive::Sensitive;
use crate::sys::time::Timestamp;
use crate::update::child::Ending;
use crate::update::decision::{Decision, Rest};
use crate::update::facts::Facts;
use crate::update::record::Tries;

pub const TRIGGER_IS_GONE: &str =
    "the trigger file is gone, so the shared directory is probably not mounted";

/// `is_supervised` says that the process which runs the record's attempt or mend is alive.
pub fn status(
    node: NodeName,
    facts: &Facts,
    decision: &Decision,
    is_supervised: bool,
    now: Timestamp,
) -> Status {
    let target = facts.target();
    let owes = facts.is_settled() && facts.owed_mounts.any();
    let extra_mount_hold = if owes { facts.extra_mount_hold() } else { None };
    let mounts_failure = if owes { facts.mounts_failure() } else { None };
    // A mend shows as an attempt does, but only while a mount is missing or wrong.
    let mend = if owes && extra_mount_hold.is_none() && facts.owed_mounts.is_mendable {
        facts.record.mend_tries()
    } else {
        None
    };
    let attempt = match target {
        Some(target) => facts.attempt_at(target),
        None => facts.open_attempt(),
    };
    let attempt = attempt.map(|attempt| &attempt.tries);
    let running = match facts.record.running() {
        _ if !is_supervised => None,
        Some((attempt, run)) => Some((Some(&attempt.version), run)),
        None => mend
            .and_then(Tries::run)
            .map(|run| (facts.applied_version(), run)),
    };
    let hold = match decision {
        Decision::Rest(Rest::Held(hold) | Rest::MendHeld(hold @ Hold::Pause(_))) => Some(hold),
        Decision::Rest(Rest::MendHeld(hold)) if owes => Some(hold),
        // A rollout must not notice a mend behind its gate.
        _ => match &facts.gate {
            GateAnswer::Shut(hold) => Some(hold),
            _ => extra_mount_hold.as_ref(),
        },
    };
    let will_retry = target.is_some() && hold.is_none();
    // Running work and a failed mend both outrank a hold.
    let hold = if running.is_some() || mounts_failure.is_some() {
        None
    } else {
        hold
    };
    let is_blind = facts.trigger.is_none() || facts.is_trigger_gone();
    let has_target = !is_blind && running.is_none() && facts.is_settled() && !owes;
    let state = match hold {
        _ if is_blind => State::Unknown,
        Some(Hold::Pause(_)) => State::Paused,
        Some(_) => State::Pending,
        None if running.is_some() => State::Applying,
        None if has_target => State::UpToDate,
        None if attempt.is_some() || mounts_failure.is_some() => State::Failed,
        None => State::Pending,
    };
    let latest = attempt.or(mend);
    let mut status = Status {
        target_version: target.cloned(),
        applied_version: facts.applied_version().cloned(),
        attempts: latest.map_or(0, |attempt| attempt.number),
        updated_at: Some(now),
        trigger_modified_at: facts.published_at(),
        has_target,
        applying_version: running.and_then(|(version, _)| version.cloned()),
        deadline: running.map(|(_, run)| run.deadline),
        next_retry_at: latest.filter(|_| will_retry).and_then(Tries::retry_at),
        pause: facts.pause_at(now).cloned(),
        held_by: hold.and_then(HeldBy::of),
        owes_mounts: owes,
        is_adopted: facts.has_only_its_boot_version(),
        ..Status::bare(node, state)
    };

    if facts.is_trigger_gone() {
        status.explain(None, TRIGGER_IS_GONE);
    } else if let Some(hold) = hold {
        let owed = facts.owed_mounts.describe().map(Sensitive::of);
        match facts.mounts_failure().or(owed) {
            Some(trouble) if !matches!(hold, Hold::Mount(_)) => {
                status.explain(None, format_args!("{hold}; {trouble}"))
            }
            _ => status.explain(None, hold),
        }
    } else if !is_supervised && attempt.is_some_and(|attempt| attempt.run().is_some()) {
        status.explain(
            Some(FailureKind::Interrupted),
            Ending::NeverFinished.of_action(),
        );
    } else if let Some(failure) = attempt.and_then(|attempt| attempt.last_failure.as_ref()) {
        status.explain(failure.kind.clone(), &failure.reason);
        status.cause.clone_from(&failure.cause);
    } else if let Some(failure) = mounts_failure {
        status.explain(Some(FailureKind::Mounts), failure);
    } else if owes && let Some(owed) = &facts.owed_mounts.serious {
        status.explain(None, owed);
    }
    status
}
