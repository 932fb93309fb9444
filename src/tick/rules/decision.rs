//! The decision of a tick.

use std::fmt;

use super::hold::{Gating, Hold};
use super::pause::Pause;
use super::record::{Attempt, Phase, Record};
use crate::adoption::rules::Adoption;
use crate::base::time::Timestamp;
use crate::base::version::{Checkpoint, Trigger, Version};
use crate::mounts::rules::ledger::{Debt, Ledger};
use crate::report::rules::DuringJobs;

/// All that a node knows about itself.
#[derive(Clone, Debug, Default)]
pub struct Facts {
    pub checkpoint: Checkpoint,
    pub record: Record,
    /// The record exists but cannot be read, so it may have been hiding an unfinished attempt.
    pub record_damaged: bool,
    pub pause: Option<Pause>,
    pub gating: Gating,
    pub during_jobs: DuringJobs,
    /// It is looked up only where it matters.
    pub jobs_running: bool,
    pub debt: Debt,
    /// `None` unless the node is new, and something is published.
    pub adoption: Option<Adoption>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision<'a> {
    NothingPublished,
    UpToDate(&'a Version),
    Adopt(&'a Version),
    AwaitFinalize,
    Mend,
    /// A mend cannot start, or has failed and is not yet due again. Running the action would change nothing.
    MountsWrong,
    Held(Hold<'a>),
    RetryNotDue(&'a Attempt, Timestamp),
    Run(&'a Version, Why),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Why {
    Forced,
    Unfinished,
    Retry,
    Differs,
}

pub fn decide<'a>(
    target: Option<&'a Version>,
    facts: &'a Facts,
    force: bool,
    now: Timestamp,
) -> Decision<'a> {
    let is_settled = match target {
        Some(target) => facts.finished_version() == Some(target) && !force,
        None => facts.open_attempt().is_none(),
    };
    if let Some(decision) = is_settled.then(|| decide_mend(facts, now)).flatten() {
        return decision;
    }
    if let Some(pause) = facts.pause_at(now) {
        return Decision::Held(Hold::Pause(pause));
    }
    let Some(target) = target else {
        return Decision::NothingPublished;
    };
    if is_settled {
        return Decision::UpToDate(target);
    }
    // Adopting changes nothing on the node, so no job or gate need hold it.
    match facts.adoption.filter(|_| !force) {
        Some(Adoption::Now) => return Decision::Adopt(target),
        Some(Adoption::AfterFinalize) => return Decision::AwaitFinalize,
        Some(Adoption::Never(_)) | None => {}
    }
    if facts.jobs_running && facts.during_jobs == DuringJobs::Wait {
        return Decision::Held(Hold::Job);
    }
    if force {
        return Decision::Run(target, Why::Forced);
    }
    let attempt = facts.attempt_at(target);
    if let Some((attempt, due)) = attempt.and_then(|it| Some((it, it.held_until(now)?))) {
        return Decision::RetryNotDue(attempt, due);
    }
    // A node that has started goes on retrying.
    if let Some(hold) = facts.gating.hold().filter(|_| attempt.is_none()) {
        return Decision::Held(hold);
    }
    let why = match attempt {
        _ if facts.checkpoint.version() == Some(target) => Why::Unfinished,
        Some(_) => Why::Retry,
        None => Why::Differs,
    };
    Decision::Run(target, why)
}

/// `None` if what is owed changes nothing now.
pub fn decide_mend(facts: &Facts, now: Timestamp) -> Option<Decision<'_>> {
    let hold = (facts.pause_at(now).map(Hold::Pause)).or(facts.jobs_running.then_some(Hold::Job));
    let is_due = (facts.record.mend.as_ref()).is_none_or(|it| it.held_until(now).is_none());
    match hold {
        None if facts.debt.is_mendable && is_due => Some(Decision::Mend),
        _ if facts.mounts_failure().is_some() => Some(Decision::MountsWrong),
        _ => facts.debt.serious.as_ref().and(hold).map(Decision::Held),
    }
}

impl Facts {
    pub fn pause_at(&self, now: Timestamp) -> Option<&Pause> {
        self.pause.as_ref().filter(|pause| pause.holds_at(now))
    }

    pub fn is_new_node(&self) -> bool {
        let has_a_past = self.record_damaged
            || self.record.attempt.is_some()
            || self.record.applied_version.is_some();
        !has_a_past && matches!(self.checkpoint, Checkpoint::Absent | Checkpoint::Empty)
    }

    pub fn unfinished(&self) -> bool {
        let attempt = self.record.attempt.as_ref();
        self.record_damaged || attempt.is_some_and(|it| it.phase != Phase::Failed)
    }

    /// The checkpoint is written before the action, so it counts only once the attempt has finished.
    pub fn finished_version(&self) -> Option<&Version> {
        self.checkpoint.version().filter(|_| !self.unfinished())
    }

    /// The checkpoint outranks the record, because the stock script writes only the checkpoint.
    pub fn applied_version(&self) -> Option<&Version> {
        (self.finished_version()).or(self.record.applied_version.as_ref())
    }

    /// The version that a node booted with, for as long as it has tried no other and applied none.
    /// The action overwrites `in_dna` before Chef runs, so from the first attempt on the record has it.
    pub fn booted_with<'a>(&'a self, in_dna: Option<&'a Version>) -> Option<&'a Version> {
        match &self.record.attempt {
            _ if self.record_damaged || self.applied_version().is_some() => None,
            Some(attempt) => attempt.is_at_boot_version.then_some(&attempt.version),
            None => in_dna,
        }
    }

    /// Only a node that is about to start a version looks at the gate.
    pub fn must_ask_gate(&self, trigger: &Trigger, now: Timestamp) -> bool {
        let decision = decide(trigger.version.as_ref(), self, false, now);
        matches!(decision, Decision::Run(version, _) if self.attempt_at(version).is_none())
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

    /// The latest attempt, unless it or anything since has succeeded.
    pub fn open_attempt(&self) -> Option<&Attempt> {
        self.record
            .attempt
            .as_ref()
            .filter(|_| self.finished_version().is_none())
    }

    pub fn attempt_at(&self, version: &Version) -> Option<&Attempt> {
        self.open_attempt().filter(|it| it.version == *version)
    }

    /// `None` if the stock script has finished a version since the ledger was written.
    pub fn ledger(&self) -> Option<&Ledger> {
        let is_ours = |version| {
            self.record.attempt.is_none() && self.record.applied_version.as_ref() == Some(version)
        };
        self.finished_version()
            .is_none_or(is_ours)
            .then_some(&self.record.mounts)
    }

    /// Why the node has failed, if it owes a mount that no mend has made.
    pub fn mounts_failure(&self) -> Option<String> {
        let serious = self.debt.serious.as_ref()?;
        match self
            .record
            .mend
            .as_ref()
            .and_then(|it| it.last_failure.as_ref())
        {
            Some(failure) if self.debt.is_mendable => {
                Some(format!("{serious}; the mend failed: {}", failure.reason))
            }
            _ => self.debt.is_stuck.then(|| serious.clone()),
        }
    }

    /// A node that has run an attempt has seen a trigger, so a missing one has not just been left unwritten.
    pub fn has_lost(&self, trigger: &Trigger) -> bool {
        trigger.modified_at.is_none()
            && (self.record.attempt.is_some() || self.applied_version().is_some())
    }
}

impl fmt::Display for Why {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Forced => "--force was given",
            Self::Unfinished => "the last attempt never finished",
            Self::Retry => "the last attempt did not succeed, and its retry is due",
            Self::Differs => "the trigger differs from the checkpoint",
        })
    }
}

impl fmt::Display for Decision<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NothingPublished => f.write_str("do nothing, because nothing is published"),
            Self::UpToDate(version) => {
                write!(
                    f,
                    "do nothing, because the node is up to date with {version}"
                )
            }
            Self::Adopt(version) => write!(f, "adopt {version}, because the node booted with it"),
            Self::AwaitFinalize => {
                f.write_str("wait, because the boot's finalize is still running")
            }
            Self::Mend => f.write_str("mend the mounts, because an update has left some undone"),
            Self::MountsWrong => {
                f.write_str("do nothing, because a mount is wrong and no mend can start now")
            }
            Self::Held(hold) => write!(f, "do nothing, because updates are {hold}"),
            Self::RetryNotDue(attempt, due) => write!(
                f,
                "wait, because attempt {} at {} failed and its retry is not due until {due}",
                attempt.number, attempt.version
            ),
            Self::Run(version, why) => write!(f, "run the action for {version}, because {why}"),
        }
    }
}
