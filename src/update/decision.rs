//! The decision table: what one pass of a tick does.

use derive_more::Display;

use crate::common::hold::{GateAnswer, Hold};
use crate::common::version::Version;
use crate::sys::time::Timestamp;
use crate::update::facts::{Adoption, Facts};

/// What a pass may start. Within a tick it only narrows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Goal {
    /// Anything that is due.
    Due,
    /// An update, whatever the checkpoint, the backoff and a rollout say.
    Forced,
    /// `mounts mend`: drift too, and whatever the backoff says.
    Mend { ignores_jobs: bool },
    /// The mend of what this version's Chef run has left undone, even if a later step of its action failed.
    MendAfter(Version),
    /// Nothing.
    Report,
}

#[derive(Clone, Debug, PartialEq, Eq, Display)]
pub enum Decision {
    Start(Work),
    #[display("adopt {_0}, because the node booted with it")]
    Adopt(Version),
    Rest(Rest),
}

#[derive(Clone, Debug, PartialEq, Eq, Display)]
pub enum Work {
    #[display("run the action for {_0}, because {_1}")]
    Update(Version, Why),
    #[display("mend the mounts")]
    Mend,
}

/// Why an update runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display)]
pub enum Why {
    #[display("--force was given")]
    Forced,
    Unproven(&'static str),
    #[display("the last attempt never finished")]
    Unfinished,
    #[display("the last attempt did not succeed, and its retry is due")]
    Retry,
    #[display("the trigger differs from the checkpoint")]
    Differs,
}

/// Why a pass starts nothing.
#[derive(Clone, Debug, PartialEq, Eq, Display)]
pub enum Rest {
    #[display("do nothing, because the trigger or the checkpoint cannot be read")]
    Unreadable,
    #[display("do nothing, because nothing is published")]
    NothingPublished,
    #[display("do nothing, because the node is up to date with {_0}")]
    UpToDate(Version),
    #[display("do nothing, because updates are {_0}")]
    Held(Hold),
    #[display("do nothing, because the mend is {_0}")]
    MendHeld(Hold),
    /// A mend cannot start, or has failed and is not yet due again. Running the action would change nothing.
    #[display("do nothing, because a mount is wrong and no mend can start now")]
    MountsWrong,
    #[display("wait, because the last attempt failed and its retry is not due until {_0}")]
    RetryNotDue(Timestamp),
    /// Work may be due, but not in this tick.
    #[display("leave the rest to the next tick")]
    Postponed,
}

pub fn decide(facts: &Facts, goal: &Goal, now: Timestamp) -> Decision {
    if let Goal::Mend { .. } = goal {
        return match facts.pause_at(now) {
            Some(pause) => Decision::Rest(Rest::MendHeld(Hold::Pause(pause.clone()))),
            None => Decision::Start(Work::Mend),
        };
    }
    if facts.has_unreadable_input {
        return Decision::Rest(Rest::Unreadable);
    }
    if let Goal::MendAfter(version) = goal
        && facts.target() == Some(version)
        && let Some(decision) = decide_mend(facts, now)
    {
        return decision;
    }
    match decide_what_is_due(facts, *goal == Goal::Forced, now) {
        decision if goal.is_first() => decision,
        Decision::Start(_) | Decision::Adopt(_) | Decision::Rest(Rest::RetryNotDue(_)) => {
            Decision::Rest(Rest::Postponed)
        }
        rest => rest,
    }
}

/// The first row that fits decides.
fn decide_what_is_due(facts: &Facts, is_forced: bool, now: Timestamp) -> Decision {
    let is_settled = facts.is_settled() && !(is_forced && facts.target().is_some());
    if is_settled && let Some(decision) = decide_mend(facts, now) {
        return decision;
    }
    if let Some(pause) = facts.pause_at(now) {
        return Decision::Rest(Rest::Held(Hold::Pause(pause.clone())));
    }
    let Some(target) = facts.target().cloned() else {
        return Decision::Rest(Rest::NothingPublished);
    };
    if is_settled {
        return Decision::Rest(Rest::UpToDate(target));
    }
    // Adopting changes nothing on the node, so no job or gate need hold it.
    match facts.adoption.filter(|_| !is_forced) {
        Some(Adoption::Now) => return Decision::Adopt(target),
        Some(Adoption::AfterFinalize) => return Decision::Rest(Rest::Held(Hold::Finalize)),
        Some(Adoption::AfterPublish) => return Decision::Rest(Rest::Held(Hold::Publish)),
        Some(Adoption::Never(_)) | None => {}
    }
    if facts.is_held_by_job {
        return Decision::Rest(Rest::Held(Hold::Job));
    }
    if is_forced {
        return Decision::Start(Work::Update(target, Why::Forced));
    }
    if facts.version_behind_gate().is_some() && is_mend_due(facts, now) {
        return Decision::Start(Work::Mend);
    }
    match &facts.gate {
        GateAnswer::Shut(hold) => return Decision::Rest(Rest::Held(hold.clone())),
        GateAnswer::Unsure => return Decision::Rest(Rest::Postponed),
        GateAnswer::Open | GateAnswer::Admitted => {}
    }
    let attempt = facts.attempt_at(&target);
    if let Some(due) = attempt.and_then(|attempt| attempt.tries.held_until(now)) {
        return Decision::Rest(Rest::RetryNotDue(due));
    }
    let why = if let Some(doubt) = facts.checkpoint_doubt {
        Why::Unproven(doubt)
    } else if facts.checkpoint.version() == Some(&target) {
        Why::Unfinished
    } else if attempt.is_some() {
        Why::Retry
    } else {
        Why::Differs
    };
    Decision::Start(Work::Update(target, why))
}

/// `None` if the owed mounts make no difference now.
fn decide_mend(facts: &Facts, now: Timestamp) -> Option<Decision> {
    let owed = &facts.owed_mounts;
    let hold = match facts.pause_at(now) {
        Some(pause) => Some(Hold::Pause(pause.clone())),
        None => facts.is_held_by_job.then_some(Hold::Job),
    };
    if let Some(hold) = hold {
        return owed.any().then_some(Decision::Rest(Rest::MendHeld(hold)));
    }
    if is_mend_due(facts, now) {
        return Some(Decision::Start(Work::Mend));
    }
    if facts.mounts_failure().is_some() {
        return Some(Decision::Rest(Rest::MountsWrong));
    }
    facts
        .extra_mount_hold()
        .map(|hold| Decision::Rest(Rest::MendHeld(hold)))
}

fn is_mend_due(facts: &Facts, now: Timestamp) -> bool {
    let last = facts.record.mend_tries();
    facts.owed_mounts.is_mendable && last.is_none_or(|mend| mend.held_until(now).is_none())
}

impl Goal {
    /// Whether `check` begins with this goal.
    pub fn is_first(&self) -> bool {
        matches!(self, Self::Due | Self::Forced)
    }
}

impl Work {
    pub fn held(&self, hold: Hold) -> Rest {
        match self {
            Self::Update(..) => Rest::Held(hold),
            Self::Mend => Rest::MendHeld(hold),
        }
    }
}
