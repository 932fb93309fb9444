//! What a node remembers of its attempts.
//!
//! ```text
//! (none) -> Running -> (none)        the action succeeded
//!              |-----> Failed        it did not, and the checkpoint is empty
//!              '-----> Interrupted   a later tick found the run dead, and has cleaned up after it
//! ```

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::backoff;
use crate::base::format::Format;
use crate::base::process::ProcessIdentity;
use crate::base::text::shorten;
use crate::base::time::Timestamp;
use crate::base::version::Version;
use crate::chef::rules::LogMark;
use crate::mounts::rules::ledger::Ledger;
use crate::report::rules::{FailureKind, MAX_REASON_BYTES};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    pub format: Format,
    /// The last version that succeeded. The checkpoint forgets it when an attempt starts.
    pub applied_version: Option<Version>,
    /// The latest attempt, unless it succeeded.
    pub attempt: Option<Attempt>,
    /// The leader of an action's process group that may still be alive.
    pub action_group: Option<ProcessIdentity>,
    /// That action's other processes, once some have been seen.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub action_processes: Vec<ProcessIdentity>,
    /// Whether the latest attempt needs proof from Chef and the mount table.
    #[serde(default)]
    pub action_runs_chef: bool,
    /// That action's Chef run was complete, so the daemons that it started live on.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_chef_completed: bool,
    /// The systemd service in whose cgroup that action ran.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub action_service: Option<String>,
    #[serde(default, skip_serializing_if = "Ledger::is_empty")]
    pub mounts: Ledger,
    /// The latest mend, until nothing is owed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mend: Option<Attempt>,
    /// The node booted with `applied_version`, and has run no action.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_adopted: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attempt {
    pub version: Version,
    pub number: u32,
    pub first_started_at: Timestamp,
    /// The gap that follows the latest failure of this version.
    pub retry_gap_seconds: u64,
    /// The latest failure of this version. It outlasts the start of a retry, for `status` to show.
    pub last_failure: Option<Failure>,
    pub phase: Phase,
    /// Another version, which failed just before this one was first tried.
    pub after_failure_of: Option<Version>,
    /// The node booted with this version, and has tried no other.
    #[serde(default)]
    pub is_at_boot_version: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Running(Run),
    Interrupted,
    Failed,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    pub started_at: Timestamp,
    pub deadline: Timestamp,
    /// The `check` that watches the action.
    pub supervisor: ProcessIdentity,
    pub chef_log: Option<LogMark>,
    /// A gate may yet hold it back, and nothing shows that its action has started.
    #[serde(default)]
    pub is_at_gate: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    pub at: Timestamp,
    /// `None` in a record from release 0.1.
    pub kind: Option<FailureKind>,
    /// How the action ended, and then the cause.
    pub reason: String,
    /// The part of `reason` that tells this fault from others.
    pub cause: Option<String>,
    pub last_output: Vec<String>,
}

/// What a running action is doing, for `status`.
#[derive(Serialize, Deserialize)]
pub struct Activity {
    pub format: Format,
    pub action: ProcessIdentity,
    pub text: Option<String>,
}

/// The node's own trouble that stopped the last tick, for `status` and the prolog.
#[derive(Serialize, Deserialize)]
pub struct Fault {
    pub format: Format,
    pub cause: String,
}

impl Record {
    pub fn succeeded(version: Version) -> Self {
        Self {
            applied_version: Some(version),
            ..Self::default()
        }
    }

    pub fn forget_action(&mut self) {
        self.action_group = None;
        self.action_processes.clear();
        (self.has_chef_completed, self.action_service) = (false, None);
    }

    pub fn running(&self) -> Option<(&Attempt, &Run)> {
        let attempt = self.attempt.as_ref()?;
        Some((attempt, attempt.run()?))
    }
}

impl Failure {
    pub fn of_mend(cause: &str, at: Timestamp) -> Self {
        let reason = shorten(cause, MAX_REASON_BYTES / 2);
        Self {
            at,
            kind: Some(FailureKind::Mounts),
            cause: Some(reason.clone()),
            reason,
            last_output: Vec::new(),
        }
    }
}

impl Attempt {
    /// `earlier` is the unsuccessful attempt at the same version that this one follows.
    pub fn begin(version: Version, earlier: Option<&Self>, run: Run) -> Self {
        Self {
            version,
            number: Self::number_after(earlier),
            first_started_at: earlier.map_or(run.started_at, |it| it.first_started_at),
            retry_gap_seconds: earlier.map_or(0, |it| it.retry_gap_seconds),
            last_failure: earlier.and_then(|it| it.last_failure.clone()),
            phase: Phase::Running(run),
            after_failure_of: None,
            is_at_boot_version: false,
        }
    }

    pub fn run(&self) -> Option<&Run> {
        match &self.phase {
            Phase::Running(run) => Some(run),
            _ => None,
        }
    }

    pub fn number_after(earlier: Option<&Self>) -> u32 {
        earlier.map_or(1, |it| it.number.saturating_add(1))
    }

    pub fn fail(&mut self, failure: Failure) {
        let failing_for = failure.at.since(self.first_started_at);
        let previous_gap = Duration::from_secs(self.retry_gap_seconds);
        self.retry_gap_seconds =
            backoff::next_gap(previous_gap, self.number, failing_for).as_secs();
        self.last_failure = Some(failure);
        self.phase = Phase::Failed;
    }

    /// It counts toward the backoff, or an action that reboots the node would do so every minute.
    pub fn interrupt(&mut self, failure: Failure) {
        self.fail(failure);
        self.phase = Phase::Interrupted;
    }

    pub fn retry_at(&self) -> Option<Timestamp> {
        let ended_at = self.last_failure.as_ref()?.at;
        match self.phase {
            Phase::Failed | Phase::Interrupted => {
                Some(ended_at.plus(Duration::from_secs(self.retry_gap_seconds)))
            }
            Phase::Running(_) => None,
        }
    }

    /// When the backoff ends, if it holds now. A clock that stepped back past the failure ends it.
    pub fn held_until(&self, now: Timestamp) -> Option<Timestamp> {
        let (ended_at, retry_at) = (self.last_failure.as_ref()?.at, self.retry_at()?);
        (ended_at <= now && now < retry_at).then_some(retry_at)
    }
}
