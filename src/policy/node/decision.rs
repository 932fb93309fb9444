//! The decision of a tick.

use std::fmt;

use super::hold::Hold;
use super::record::{Attempt, Phase, Record};
use crate::base::time::Timestamp;
use crate::base::version::{Checkpoint, Version};
use crate::policy::pause::Pause;

/// All that a node knows about itself.
#[derive(Clone, Debug, Default)]
pub struct Facts {
    pub checkpoint: Checkpoint,
    pub record: Record,
    /// The record exists but cannot be read, so it may have been hiding an unfinished attempt.
    pub record_damaged: bool,
    pub pause: Option<Pause>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision<'a> {
    NothingPublished,
    UpToDate(&'a Version),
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
    if let Some(pause) = facts.pause_at(now) {
        return Decision::Held(Hold::Pause(pause));
    }
    let Some(target) = target else {
        return Decision::NothingPublished;
    };
    if force {
        return Decision::Run(target, Why::Forced);
    }
    if facts.finished_version() == Some(target) {
        return Decision::UpToDate(target);
    }
    if facts.checkpoint.version() == Some(target) {
        return Decision::Run(target, Why::Unfinished);
    }
    match facts.attempt_at(target) {
        None => Decision::Run(target, Why::Differs),
        Some(attempt) => match attempt.held_until(now) {
            Some(due) => Decision::RetryNotDue(attempt, due),
            None => Decision::Run(target, Why::Retry),
        },
    }
}

impl Facts {
    pub fn pause_at(&self, now: Timestamp) -> Option<&Pause> {
        self.pause.as_ref().filter(|pause| pause.holds_at(now))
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

    /// The unsuccessful attempt at `version`, unless something has succeeded since.
    pub fn attempt_at(&self, version: &Version) -> Option<&Attempt> {
        let attempt = self.record.attempt.as_ref()?;
        (attempt.version == *version && self.finished_version().is_none()).then_some(attempt)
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
