//! Where one node stands in a rollout, by its report and by Slurm's word alone.

use std::time::Duration;

use crate::base::version::Version;
use crate::fleet::rules::Fleet;
use crate::fleet::rules::verdict::{Absence, Node};
use crate::report::rules::{FailureKind, HeldBy, State};

/// ParallelCluster gives up on an update, and publishes the rollback, within this time.
const UPDATE_LASTS: Duration = Duration::from_mins(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Done,
    /// It booted with the version, and so has not tried the update.
    Adopted,
    Failed,
    Working,
    /// It reports that this gate holds it.
    Waiting,
    /// It has not yet spoken of this version.
    Awaited,
    /// By a job or a pause. The rollout does not wait for it.
    Held,
    /// It ought to start and does not, so it could do so the moment that the gate lifts.
    Straggling,
    Gone,
}

/// A retry does not end a failure.
pub fn reports_failure(node: &Node) -> bool {
    node.answer == Some(State::Failed)
        || (node.answer == Some(State::Applying) && node.verdict.attempts > 1)
}

impl Stage {
    pub fn of(node: &Node, version: Option<&Version>) -> Self {
        let verdict = &node.verdict;
        let is_present = matches!(node.absence, None | Some(Absence::NotListed));
        let is_scaled_down = matches!(
            node.absence,
            Some(Absence::PoweredDown | Absence::NotInSlurm)
        ) && node.in_slurm.complaint.is_none();
        let has_vanished = !is_present || !node.answer.is_some_and(|state| node.is(state));
        // A valid update can leave a mount out, and such a node can do nothing about it. One retry is ordinary, too.
        let cannot_mend = verdict.failure_kind == Some(FailureKind::Mounts)
            && !verdict.mends_mounts
            && verdict.attempts <= 2;
        match node.answer {
            Some(State::UpToDate | State::Paused) if node.is_done() && verdict.is_adopted => {
                Self::Adopted
            }
            Some(State::UpToDate) if !is_present && verdict.is_adopted => Self::Gone,
            Some(State::UpToDate) if !is_present => Self::Done,
            Some(_) if node.is_done() => Self::Done,
            Some(State::Pending | State::Paused)
                if verdict.owes_mounts && verdict.attempts == 0 =>
            {
                Self::Done
            }
            Some(State::Failed) if cannot_mend && verdict.next_retry_at.is_none() => Self::Done,
            Some(State::Applying) if verdict.attempts <= 1 && is_scaled_down => Self::Gone,
            Some(State::Applying | State::Failed) if has_vanished => Self::Failed,
            Some(State::Applying) if verdict.attempts <= 1 => Self::Working,
            Some(State::Applying | State::Failed) if cannot_mend => Self::Working,
            Some(State::Applying | State::Failed) => Self::Failed,
            Some(_) if verdict.attempts > 0 => Self::Failed,
            // Its report is from a moment when the trigger was empty.
            None if is_present
                && node.is(State::Applying)
                && verdict.applying_version.as_ref() == version =>
            {
                Self::Working
            }
            _ if node.absence.is_some() || node.is_long_silent => match node.absence {
                Some(Absence::Down) => Self::Straggling,
                None if node.is_named => Self::Straggling,
                None | Some(Absence::Silent | Absence::Booting)
                    if node.answer.is_some_and(|it| it != State::UpToDate) =>
                {
                    Self::Straggling
                }
                _ => Self::Gone,
            },
            Some(_) if !has_vanished && verdict.held_by == Some(HeldBy::Rollout) => Self::Waiting,
            _ if node.is(State::Paused)
                || (node.is(State::Pending) && verdict.held_by.is_some()) =>
            {
                Self::Held
            }
            _ => Self::Awaited,
        }
    }
}

/// Whether the next publish could be a rollback, which `--next` must not gate.
pub fn is_under_way(fleet: &Fleet) -> bool {
    let version = fleet.publish.trigger.version.as_ref();
    let is_busy = |node: &Node| {
        node.is(State::Applying) || (node.is(State::Failed) && node.verdict.attempts > 0)
    };
    let is_behind = |node: &Node| {
        !matches!(
            Stage::of(node, version),
            Stage::Done | Stage::Adopted | Stage::Held
        ) && !node.is_gone()
    };
    let mut nodes = fleet.expected().filter(|it| !it.verdict.owes_mounts);
    version.is_some()
        && nodes.any(|it| is_busy(it) || (is_behind(it) && fleet.publish.age < UPDATE_LASTS))
}
