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
    /// It has applied the version, and lacks a mount whose mend has not begun.
    Owing,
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

impl Stage {
    /// The questions are in order of precedence.
    pub fn of(node: &Member, version: Option<&Version>) -> Self {
        let (status, answer) = (&node.status, node.answer);
        let is_present = matches!(node.absence, None | Some(Absence::NotListed));
        let has_vanished = !is_present || answer != Some(status.state);
        if status.has_version_and_mounts() {
            return if status.is_adopted {
                Self::Adopted
            } else {
                Self::Done
            };
        }
        if answer == Some(State::UpToDate) && !is_present {
            return if status.is_adopted {
                Self::Gone
            } else {
                Self::Done
            };
        }
        // A valid update can leave a mount out, and such a node can do nothing about it.
        let cannot_mend = status.failure_kind == Some(FailureKind::Mounts)
            && !status.mends_mounts
            && status.attempts == 0;
        if node.has_reported_failure {
            return if cannot_mend {
                Self::Done
            } else {
                Self::Failed
            };
        }
        if matches!(answer, Some(State::Pending | State::Paused)) && status.owes_mounts {
            let lacks_mount = status
                .mounts
                .iter()
                .flatten()
                .any(|mount| mount.status.is_serious());
            return if lacks_mount { Self::Owing } else { Self::Done };
        }
        if answer == Some(State::Applying) && has_vanished {
            let is_scaled_down = matches!(
                node.absence,
                Some(Absence::PoweredDown | Absence::NotInSlurm)
            ) && node.in_slurm.fault_reason.is_none();
            return if is_scaled_down {
                Self::Gone
            } else {
                Self::Failed
            };
        }
        // A report from a moment when the trigger was empty answers no publish, but names the version.
        let is_at_version = answer.is_some() || status.applying_version.as_ref() == version;
        if is_present && node.is(State::Applying) && is_at_version {
            return Self::Working;
        }
        if node.absence.is_some() || node.is_long_silent {
            return if may_yet_start(node) {
                Self::Straggling
            } else {
                Self::Gone
            };
        }
        if !has_vanished && status.held_by == Some(HeldBy::Rollout) {
            return Self::Waiting;
        }
        if node.is(State::Paused) || (node.is(State::Pending) && status.held_by.is_some()) {
            return Self::Held;
        }
        Self::Awaited
    }
}

/// Whether a node that is absent or long silent could start the moment that the gate lifts.
fn may_yet_start(node: &Member) -> bool {
    let was_behind = node.answer.is_some_and(|state| state != State::UpToDate);
    match node.absence {
        None => node.is_named || was_behind,
        Some(Absence::Down) => true,
        Some(Absence::Silent | Absence::Booting) => was_behind,
        Some(
            Absence::PoweredDown
            | Absence::NotInSlurm
            | Absence::NotListed
            | Absence::Unmanaged
            | Absence::Replaced,
        ) => false,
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
    let is_any_at_it =
        nodes.any(|node| is_busy(node) || (is_behind(node) && fleet.publish.age < UPDATE_LASTS));
    version.is_some() && (is_any_at_it || fleet.awaits_pool())
}
