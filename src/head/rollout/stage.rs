//! Where one node stands in a rollout, by its report and by Slurm's word alone.

use std::time::Duration;

use crate::cluster::status::{HeldBy, State, Status};
use crate::common::failure::FailureKind;
use crate::common::version::Version;
use crate::head::fleet::Fleet;
use crate::head::fleet::member::{Known, Member};
use crate::head::fleet::slurm_nodes::Absence;

/// ParallelCluster gives up on an update, and publishes the rollback, within this time.
const UPDATE_LASTS: Duration = Duration::from_mins(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Done,
    /// It has applied the version, and has not been seen to have its mounts.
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

pub type Staged<'a> = (&'a Member, Stage);

impl Stage {
    /// The questions are in order of precedence.
    pub fn of(node: &Member, version: Option<&Version>) -> Self {
        let is_present = matches!(node.absence, None | Some(Absence::NotListed));
        if let Some(stage) = node
            .answer()
            .and_then(|answer| Self::of_result(node, answer, is_present))
        {
            return stage;
        }
        // A report from a moment when the trigger was empty answers no publish, but names the version.
        let is_at_version = |report: &Status| {
            node.answer().is_some() || report.applying_version.as_ref() == version
        };
        if is_present && node.is(State::Applying) && node.live().is_some_and(is_at_version) {
            return Self::Working;
        }
        if node.absence.is_some() || node.is_long_silent {
            return if may_yet_start(node) {
                Self::Straggling
            } else {
                Self::Gone
            };
        }
        match &node.known {
            Known::Live(report) if report.held_by == Some(HeldBy::Rollout) => Self::Waiting,
            Known::Live(report) if report.state == State::Paused || report.held_by.is_some() => {
                Self::Held
            }
            Known::InJob(_) => Self::Held,
            Known::Live(_) | Known::NoReport | Known::Unreadable(_) | Known::Silent(..) => {
                Self::Awaited
            }
        }
    }

    /// `None` unless the node's `answer` shows how its update has ended.
    fn of_result(node: &Member, answer: &Status, is_present: bool) -> Option<Self> {
        let succeeded = if answer.is_adopted {
            Self::Adopted
        } else {
            Self::Done
        };
        if node.has_version_and_mounts() {
            return Some(succeeded);
        }
        if answer.state == State::UpToDate && !is_present {
            return Some(if answer.is_adopted {
                Self::Gone
            } else {
                Self::Done
            });
        }
        // A valid update can leave a mount out, and such a node can do nothing about it.
        let cannot_mend = answer.failure_kind == Some(FailureKind::Mounts)
            && !answer.mends_mounts
            && answer.attempts == 0;
        if answer.has_failed() && cannot_mend {
            return Some(node.live().map_or(Self::Owing, |_| succeeded));
        }
        if answer.has_failed() {
            return Some(Self::Failed);
        }
        if answer.state != State::Applying && answer.owes_mounts {
            let mounts = node.live().and_then(|report| report.mounts.as_ref());
            let lacks_none =
                mounts.is_some_and(|all| !all.iter().any(|mount| mount.status.is_serious()));
            return Some(if lacks_none { succeeded } else { Self::Owing });
        }
        if answer.state == State::Applying && (!is_present || node.live().is_none()) {
            let is_scaled_down = matches!(
                node.absence,
                Some(Absence::PoweredDown | Absence::NotInSlurm)
            ) && node.in_slurm.fault_reason.is_none();
            return Some(if is_scaled_down {
                Self::Gone
            } else {
                Self::Failed
            });
        }
        None
    }
}

/// Whether a node that owes a mount last said that a job is in the way.
pub fn is_held_by_job(node: &Member) -> bool {
    node.answer()
        .is_some_and(|answer| answer.held_by == Some(HeldBy::Job))
}

pub fn has_booted_with_version(node: &Member) -> bool {
    let has_no_other = |answer: &Status| {
        answer.applied_version.is_none() || answer.applied_version == answer.target_version
    };
    node.answer()
        .is_some_and(|answer| answer.is_adopted && has_no_other(answer))
}

/// Whether a node that is absent or long silent could start the moment that the gate lifts.
fn may_yet_start(node: &Member) -> bool {
    let was_behind = node
        .answer()
        .is_some_and(|answer| answer.state != State::UpToDate);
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
    // A fault that has let no attempt begin is not the update's.
    let is_busy = |node: &Member| {
        node.live().is_some_and(|report| {
            report.state == State::Applying || (report.has_failed() && report.attempts > 0)
        })
    };
    let is_behind = |node: &Member| {
        !matches!(
            Stage::of(node, version),
            Stage::Done | Stage::Adopted | Stage::Held
        ) && !node.is_lost()
    };
    let is_there = |node: &&Member| {
        node.absence.is_none()
            || (node.absence == Some(Absence::Down) && node.has_failed() && node.live().is_some())
    };
    let owes_mounts = |node: &Member| node.last_report().is_some_and(|report| report.owes_mounts);
    let mut nodes = fleet
        .nodes
        .iter()
        .filter(is_there)
        .filter(|node| !owes_mounts(node));
    let is_any_at_it =
        nodes.any(|node| is_busy(node) || (is_behind(node) && fleet.publish.age < UPDATE_LASTS));
    version.is_some() && (is_any_at_it || fleet.awaits_pool())
}
