//! All that a node knows about itself, as plain values.

use chrono::{DateTime, Utc};

use crate::common::failure::Failure;
use crate::common::hold::{GateAnswer, Hold, Pause};
use crate::common::trigger::Trigger;
use crate::common::version::Version;
use crate::sys::sensitive::Sensitive;
use crate::sys::time::Timestamp;
use crate::update::checkpoint::Checkpoint;
use crate::update::record::{
    Attempt, BootVersion, MendAttempt, OwedScript, Phase, Record, Run, Tries,
};

#[derive(Clone, Debug, Default)]
pub struct Facts {
    /// `None` if it cannot be read.
    pub trigger: Option<Trigger>,
    pub checkpoint: Checkpoint,
    /// The trigger cannot be read, or it names a version and the checkpoint cannot be read.
    pub has_unreadable_input: bool,
    /// Why the checkpoint is not believed, although no attempt of this program's is open.
    pub checkpoint_doubt: Option<&'static str>,
    pub record: Record,
    pub pause: Option<Pause>,
    /// `during_jobs` is `wait`, and a prolog has noted a job.
    pub is_held_by_job: bool,
    pub owed_mounts: OwedMounts,
    /// `None` unless the node is new, and something is published.
    pub adoption: Option<Adoption>,
    /// The record's, or on such a node what its dna and Chef's log say.
    pub boot_version: Option<BootVersion>,
    /// The record's, or on a new node the time of its dna.
    pub launched_at: Option<Timestamp>,
    /// It is asked only about a version that the node has not started.
    pub gate: GateAnswer,
}

/// The changes to the mounts that an update should have made, and has not.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct OwedMounts {
    /// Those that are missing or wrong, in words.
    pub serious: Option<String>,
    /// The filesystems that are still mounted where nothing is wanted any more, in words.
    pub extra: Option<String>,
    /// No mend will end all that is serious.
    pub is_stuck: bool,
    /// A mend has something to unmount or to mount.
    pub is_mendable: bool,
    /// Something is wanted in one of the directories. If it is mounted, a mend may move it aside.
    pub has_wanted: bool,
}

/// Whether a new node can take the version that it booted with as applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Adoption {
    Now,
    AfterFinalize,
    /// It booted with a newer version than the trigger has.
    AfterPublish,
    /// With the reason.
    Never(&'static str),
}

impl OwedMounts {
    pub fn any(&self) -> bool {
        self.serious.is_some() || self.extra.is_some()
    }

    /// What is owed, the serious first.
    pub fn describe(&self) -> Option<&String> {
        self.serious.as_ref().or(self.extra.as_ref())
    }
}

impl Facts {
    /// The published version.
    pub fn target(&self) -> Option<&Version> {
        self.trigger.as_ref()?.version.as_ref()
    }

    pub fn published_at(&self) -> Option<DateTime<Utc>> {
        self.trigger.as_ref()?.modified_at
    }

    pub fn pause_at(&self, now: Timestamp) -> Option<&Pause> {
        self.pause.as_ref().filter(|pause| pause.holds_at(now))
    }

    /// Whether the node has never tried or applied a version.
    pub fn is_new_node(&self) -> bool {
        let record = &self.record;
        let has_a_past =
            record.was_damaged || record.attempt.is_some() || record.applied_version.is_some();
        !has_a_past && matches!(self.checkpoint, Checkpoint::Absent | Checkpoint::Empty)
    }

    /// Whether an attempt may have written the checkpoint, and then not have finished.
    pub fn is_unfinished(&self) -> bool {
        let attempt = self.record.attempt.as_ref();
        self.record.was_damaged
            || attempt.is_some_and(|attempt| attempt.tries.phase != Phase::Failed)
    }

    /// The checkpoint's version. It is written before the action, so it counts only once the attempt has finished.
    pub fn finished_version(&self) -> Option<&Version> {
        if self.is_unfinished() || self.checkpoint_doubt.is_some() {
            None
        } else {
            self.checkpoint.version()
        }
    }

    /// The checkpoint's version, if something other than this program has written it.
    pub fn foreign_version(&self) -> Option<&Version> {
        let is_ours = |version| {
            self.record.attempt.is_none() && self.record.applied_version.as_ref() == Some(version)
        };
        self.finished_version().filter(|version| !is_ours(version))
    }

    /// The last version that succeeded. The checkpoint outranks the record, because the stock script writes only the checkpoint.
    pub fn applied_version(&self) -> Option<&Version> {
        self.finished_version()
            .or(self.record.applied_version.as_ref())
    }

    /// Whether no version is left to apply. A node whose last attempt failed stays so when the trigger is emptied.
    pub fn is_settled(&self) -> bool {
        match self.target() {
            Some(target) => self.finished_version() == Some(target),
            None => self.open_attempt().is_none(),
        }
    }

    pub fn booted_with(&self) -> Option<&Version> {
        let attempt = self.record.attempt.as_ref();
        match &self.boot_version {
            Some(BootVersion::Known(version)) => Some(version),
            Some(BootVersion::Unknown) => None,
            None => attempt
                .filter(|attempt| attempt.is_at_boot_version)
                .map(|attempt| &attempt.version),
        }
    }

    /// The version that the node booted with, for as long as it has tried no other and applied none.
    pub fn boot_version_in_force(&self) -> Option<&Version> {
        let has_tried_another = self
            .record
            .attempt
            .as_ref()
            .is_some_and(|attempt| !attempt.is_at_boot_version);
        let has_a_past = self.record.was_damaged
            || self.checkpoint_doubt.is_some()
            || self.applied_version().is_some();
        self.booted_with()
            .filter(|_| !has_a_past && !has_tried_another)
    }

    /// Whether the node has adopted the version that it has, or booted with the published one and has applied no other.
    pub fn has_only_its_boot_version(&self) -> bool {
        let (record, target) = (&self.record, self.target());
        if record.is_adopted {
            return self.finished_version() == record.applied_version.as_ref();
        }
        target.is_some()
            && self.booted_with() == target
            && record.previous_version.is_none()
            && self
                .applied_version()
                .is_none_or(|applied| Some(applied) == target)
    }

    /// The version that the node has failed at, if a rollout holds the next.
    pub fn failure_behind_gate(&self) -> Option<&Version> {
        let attempt = self
            .open_attempt()
            .filter(|_| self.gate == GateAnswer::Shut(Hold::Rollout))?;
        Some(&attempt.version)
    }

    /// The version whose mounts an unfinished update is changing, or else the last update has changed.
    pub fn version_being_left(&self) -> Option<&Version> {
        match self.open_attempt() {
            Some(_) => self.applied_version(),
            None => self.record.previous_version.as_ref(),
        }
    }

    /// The version that the node has finished, if a rollout holds the next. For a mend and for the
    /// prolog, that is still the published one.
    pub fn version_behind_gate(&self) -> Option<&Version> {
        self.finished_version()
            .filter(|_| matches!(self.gate, GateAnswer::Shut(_)))
    }

    /// The trigger, with that version in the place of one that the gate holds.
    pub fn trigger_in_force(&self) -> Option<Trigger> {
        let mut trigger = self.trigger.clone()?;
        trigger.version = self.version_behind_gate().or(self.target()).cloned();
        Some(trigger)
    }

    /// While a rollout holds the next version, takes the one that the node has finished or failed at for the published one.
    pub fn look_behind_gate(&mut self) {
        let version = self
            .version_behind_gate()
            .or(self.failure_behind_gate())
            .cloned();
        if let (Some(trigger), Some(_)) = (&mut self.trigger, &version) {
            (trigger.version, self.gate) = (version, GateAnswer::Open);
        }
    }

    /// The latest attempt, unless it or anything since has succeeded.
    pub fn open_attempt(&self) -> Option<&Attempt> {
        match self.finished_version() {
            Some(_) => None,
            None => self.record.attempt.as_ref(),
        }
    }

    pub fn attempt_at(&self, version: &Version) -> Option<&Attempt> {
        self.open_attempt()
            .filter(|attempt| attempt.version == *version)
    }

    /// The other version that has failed here since the last success, which `version` may be undoing.
    pub fn failed_before(&self, version: &Version) -> Option<&Version> {
        let attempt = self.open_attempt()?;
        if attempt.version == *version {
            attempt.after_failure_of.as_ref()
        } else {
            Some(&attempt.version)
        }
    }

    /// The record once an attempt at `version` has begun.
    pub fn with_attempt_begun(&self, version: &Version, owes_script: bool, run: Run) -> Record {
        let earlier = self.attempt_at(version);
        let script = earlier.and_then(|earlier| earlier.owed_script);
        let attempt = Attempt {
            version: version.clone(),
            tries: Tries::begin(earlier.map(|earlier| &earlier.tries), run),
            after_failure_of: self.failed_before(version).cloned(),
            is_at_boot_version: self.boot_version_in_force() == Some(version),
            owed_script: owes_script.then(|| OwedScript {
                was_skipped: false,
                ..script.unwrap_or_default()
            }),
        };
        Record {
            applied_version: self.applied_version().cloned(),
            previous_version: self.record.previous_version.clone(),
            boot_version: self.boot_version.clone(),
            was_damaged: self.record.was_damaged,
            attempt: Some(attempt),
            ..Record::default()
        }
    }

    pub fn with_mend_begun(&self, run: Run) -> Record {
        let mend = MendAttempt {
            version: self.applied_version().cloned(),
            tries: Tries::begin(self.record.mend_tries(), run),
        };
        Record {
            mend: Some(mend),
            action_runs_chef: true,
            ..self.record.clone()
        }
    }

    fn mend_failure(&self) -> Option<&Failure> {
        self.record.mend_tries()?.last_failure.as_deref()
    }

    /// Why the node has failed, if it owes a mount that no mend has made.
    pub fn mounts_failure(&self) -> Option<Sensitive> {
        let owed = &self.owed_mounts;
        let serious = owed.serious.as_ref()?;
        if owed.is_mendable
            && let Some(failure) = self.mend_failure()
        {
            return Some(Sensitive::of(format_args!(
                "{serious}; the mend failed: {}",
                failure.reason
            )));
        }
        owed.is_stuck.then(|| Sensitive::of(serious))
    }

    /// What holds a node that lacks no mount, and only has one too many.
    pub fn extra_mount_hold(&self) -> Option<Hold> {
        let owed = &self.owed_mounts;
        let extra = owed.extra.as_ref().filter(|_| owed.serious.is_none())?;
        Some(Hold::Mount(match self.mend_failure() {
            Some(failure) => Sensitive::of(format_args!("{extra}; {}", failure.reason)),
            None => Sensitive::of(extra),
        }))
    }

    /// Whether the record has a running mend that does more than unmount what is no longer wanted.
    pub fn is_mending_wanted_mounts(&self) -> bool {
        let (mend, owed) = (self.record.mend_tries(), &self.owed_mounts);
        mend.and_then(Tries::run).is_some() && (owed.has_wanted || owed.extra.is_none())
    }

    /// Whether the trigger file is missing although the node has tried or applied a version, and so
    /// has seen one. That usually means that the shared directory is not mounted.
    pub fn is_trigger_gone(&self) -> bool {
        let is_missing = self.trigger.is_some() && self.published_at().is_none();
        is_missing && (self.record.attempt.is_some() || self.applied_version().is_some())
    }
}
