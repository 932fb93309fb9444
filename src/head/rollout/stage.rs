//! Where one node stands in a rollout, by its report and by Slurm's word alone.

use std::time::Duration;

use crate::cluster::status::{HeldBy, State};
use crate::common::failure::FailureKind;
use crate::common::version::Version;
use crate::head::fleet::Fleet;
use crate::head::fleet::member::Member;
use crate::head::fleet::slurm_nodes::Absence;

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

/// Whether the node says that it has failed at this publish. A retry does not end a failure.
pub fn reports_failure(node: &Member) -> bool {
    node.answer == Some(State::Failed)
        || (node.answer == Some(State::Applying) && node.status.attempts > 1)
}

impl Stage {
    pub fn of(node: &Member, version: Option<&Version>) -> Self {
        let status = &node.status;
        let is_present = matches!(node.absence, None | Some(Absence::NotListed));
        let is_scaled_down = matches!(
            node.absence,
            Some(Absence::PoweredDown | Absence::NotInSlurm)
        ) && node.in_slurm.fault_reason.is_none();
        let has_vanished = !is_present || !node.answer.is_some_and(|state| node.is(state));
        // A valid update can leave a mount out, and such a node can do nothing about it.
        let cannot_mend = status.failure_kind == Some(FailureKind::Mounts)
            && !status.mends_mounts
            && status.attempts == 0;
        match node.answer {
            Some(State::UpToDate | State::Paused) if node.is_done() && status.is_adopted => {
                Self::Adopted
            }
            Some(State::UpToDate) if !is_present && status.is_adopted => Self::Gone,
            Some(State::UpToDate) if !is_present => Self::Done,
            Some(_) if node.is_done() => Self::Done,
            Some(State::Pending | State::Paused) if status.owes_mounts && status.attempts == 0 => {
                Self::Done
            }
            Some(State::Failed) if cannot_mend => Self::Done,
            Some(State::Applying) if status.attempts <= 1 && is_scaled_down => Self::Gone,
            Some(State::Applying | State::Failed) if has_vanished => Self::Failed,
            Some(State::Applying) if status.attempts <= 1 => Self::Working,

            Some(State::Applying | State::Failed) => Self::Failed,
            Some(_) if status.attempts > 0 => Self::Failed,
            // Its report is from a moment when the trigger was empty.
            None if is_present
                && node.is(State::Applying)
                && status.applying_version.as_ref() == version =>
            {
                Self::Working
            }
            _ if node.absence.is_some() || node.is_long_silent => match node.absence {
                Some(Absence::Down) => Self::Straggling,
                None if node.is_named => Self::Straggling,
                None | Some(Absence::Silent | Absence::Booting)
                    if node.answer.is_some_and(|state| state != State::UpToDate) =>
                {
                    Self::Straggling
                }
                _ => Self::Gone,
            },
            Some(_) if !has_vanished && status.held_by == Some(HeldBy::Rollout) => Self::Waiting,
            _ if node.is(State::Paused)
                || (node.is(State::Pending) && status.held_by.is_some()) =>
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
    let is_busy = |node: &Member| {
        node.is(State::Applying) || (node.is(State::Failed) && node.status.attempts > 0)
    };
    let is_behind = |node: &Member| {
        !matches!(
            Stage::of(node, version),
            Stage::Done | Stage::Adopted | Stage::Held
        ) && !node.is_gone()
    };
    let mut nodes = fleet.expected().filter(|node| !node.status.owes_mounts);
    version.is_some()
        && nodes.any(|node| is_busy(node) || (is_behind(node) && fleet.publish.age < UPDATE_LASTS))
}
