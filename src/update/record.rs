//! What a node remembers of its attempts.
//!
//! ```text
//! (none) -> Running -> (none)        the action succeeded
//!              |-----> Failed        it did not, and the checkpoint is empty
//!              '-----> Interrupted   a later tick found the run dead, and has cleaned up after it
//! ```

use std::time::Duration;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::common::failure::Failure;
use crate::common::json::Format;
use crate::common::old_data;
use crate::common::version::Version;
use crate::sys::file::LogMark;
use crate::sys::process::ProcessIdentity;
use crate::sys::time::Timestamp;
use crate::update::ledger::Ledger;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(remote = "Self")]
pub struct Record {
    pub format: Format,
    /// The last version that succeeded. The checkpoint forgets it when an attempt starts.
    pub applied_version: Option<Version>,
    /// The one that succeeded before that.
    pub previous_version: Option<Version>,
    /// The dna says so only until something runs the update recipe.
    pub boot_version: Option<BootVersion>,
    /// When a new node's dna was written. With `boot_version`, it says whether the node booted ahead of the trigger.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub launched_at: Option<Timestamp>,
    /// An earlier record could not be read, and may have hidden an unfinished attempt. Only a success clears this.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub was_damaged: bool,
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
    pub action_service: Option<String>,
    #[serde(default, skip_serializing_if = "Ledger::is_empty")]
    #[serde(deserialize_with = "old_data::ledger")]
    pub mounts: Ledger,
    /// The latest mend, until nothing is owed.
    pub mend: Option<MendAttempt>,
    /// The node booted with `applied_version`, and has run no action.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_adopted: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BootVersion {
    Known(Version),
    /// Something else had run the update recipe before this program looked.
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attempt {
    pub version: Version,
    #[serde(flatten)]
    pub tries: Tries,
    /// Another version, which failed just before this one was first tried.
    pub after_failure_of: Option<Version>,
    /// The node booted with this version, and has tried no other.
    #[serde(default)]
    pub is_at_boot_version: bool,
    /// Set if this is a login node whose `OnNodeUpdated` must succeed at this version.
    pub owed_script: Option<OwedScript>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MendAttempt {
    /// The version that the node had applied.
    pub version: Option<Version>,
    #[serde(flatten)]
    pub tries: Tries,
}

/// How often some work has been tried in a row, and how its latest try stands.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tries {
    pub number: u32,
    pub first_started_at: Timestamp,
    /// The gap that follows the latest failure.
    pub retry_gap_seconds: u64,
    /// It outlasts the start of a retry, for `status` to show.
    #[serde(default, deserialize_with = "old_data::with_texts_hidden")]
    pub last_failure: Option<Box<Failure>>,
    pub phase: Phase,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct OwedScript {
    /// How often this program has run it, because ParallelCluster's hook no longer would.
    pub late_runs: u32,
    pub was_interrupted: bool,
    /// The hook has skipped it in this attempt, and no late run has begun. So nothing can have interrupted it.
    #[serde(default)]
    pub was_skipped: bool,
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
}

impl Serialize for Record {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Self::serialize(self, serializer)
    }
}

impl<'de> Deserialize<'de> for Record {
    fn deserialize<D: Deserializer<'de>>(stored: D) -> Result<Self, D::Error> {
        Self::deserialize(old_data::record(stored)?).map_err(D::Error::custom)
    }
}

impl Record {
    /// What is left of the record once `version` is applied. The ledger is not.
    pub fn after_success(self, version: Version) -> Self {
        let replaced = self.applied_version.filter(|applied| *applied != version);
        Self {
            applied_version: Some(version),
            previous_version: replaced.or(self.previous_version),
            boot_version: self.boot_version,
            ..Self::default()
        }
    }

    pub fn forget_action(&mut self) {
        self.action_group = None;
        self.action_processes.clear();
        (self.has_chef_completed, self.action_service) = (false, None);
    }

    /// The attempt, if its tick has not closed it.
    pub fn running(&self) -> Option<(&Attempt, &Run)> {
        let attempt = self.attempt.as_ref()?;
        Some((attempt, attempt.tries.run()?))
    }

    pub fn owed_script(&mut self) -> Option<&mut OwedScript> {
        self.attempt.as_mut()?.owed_script.as_mut()
    }

    pub fn mend_tries(&self) -> Option<&Tries> {
        Some(&self.mend.as_ref()?.tries)
    }

    /// The attempt's or the mend's run, if its tick has not closed it.
    pub fn open_run(&self) -> Option<&Run> {
        let attempt = self.running().map(|(_, run)| run);
        attempt.or(self.mend_tries().and_then(Tries::run))
    }
}

impl Run {
    pub fn new(supervisor: ProcessIdentity, started_at: Timestamp, limit: Duration) -> Self {
        Self {
            started_at,
            deadline: started_at.plus(limit),
            supervisor,
            chef_log: None,
        }
    }
}

impl Tries {
    /// `earlier` are the unsuccessful tries that this one follows.
    pub fn begin(earlier: Option<&Self>, run: Run) -> Self {
        Self {
            number: earlier.map_or(1, |earlier| earlier.number.saturating_add(1)),
            first_started_at: earlier.map_or(run.started_at, |earlier| earlier.first_started_at),
            retry_gap_seconds: earlier.map_or(0, |earlier| earlier.retry_gap_seconds),
            last_failure: earlier.and_then(|earlier| earlier.last_failure.clone()),
            phase: Phase::Running(run),
        }
    }

    pub fn run(&self) -> Option<&Run> {
        match &self.phase {
            Phase::Running(run) => Some(run),
            _ => None,
        }
    }

    /// Ends the attempt, and sets the gap before its retry. An interrupted one counts toward the
    /// backoff too, or an action that reboots the node would do so every minute.
    pub fn fail(&mut self, failure: Failure, phase: Phase) {
        let failing_for = failure.at.since(self.first_started_at);
        let previous_gap = Duration::from_secs(self.retry_gap_seconds);
        self.retry_gap_seconds = next_gap(previous_gap, self.number, failing_for).as_secs();
        self.last_failure = Some(Box::new(failure));
        self.phase = phase;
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

// The head node waits about 15 minutes for its nodes, so until then every tick is worth a try.
const EAGER_ATTEMPTS: u32 = 15;
const EAGER_PERIOD: Duration = Duration::from_mins(15);
const FIRST_GAP: Duration = Duration::from_mins(2);
const LONGEST_GAP: Duration = Duration::from_mins(30);

/// The gap after a failure, given the one that came before the attempt.
fn next_gap(previous: Duration, attempts: u32, failing_for: Duration) -> Duration {
    if previous.is_zero() && attempts < EAGER_ATTEMPTS && failing_for < EAGER_PERIOD {
        Duration::ZERO
    } else {
        previous.saturating_mul(2).clamp(FIRST_GAP, LONGEST_GAP)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_gap_doubles_from_2_to_30_minutes_after_15_attempts() {
        let mut gap = Duration::ZERO;
        let minutes: Vec<u64> = (1..=21)
            .map(|attempts| {
                gap = next_gap(gap, attempts, Duration::ZERO);
                gap.as_secs() / 60
            })
            .collect();
        assert_eq!(minutes[..14], [0; 14]);
        assert_eq!(minutes[14..], [2, 4, 8, 16, 30, 30, 30]);
    }

    #[test]
    fn fifteen_minutes_end_the_eager_retries_too() {
        let gap = |seconds| next_gap(Duration::ZERO, 2, Duration::from_secs(seconds));
        assert_eq!(gap(899), Duration::ZERO);
        assert_eq!(gap(900), Duration::from_mins(2));
    }
}
