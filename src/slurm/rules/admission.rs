//! The decision of a prolog.

use crate::base::time::Timestamp;
use crate::base::version::Version;
use crate::report::rules::{DuringJobs, State, Status};
use crate::tick::rules::decision::{Decision, Facts, decide};

/// The first tick may be one that was already under way, and the second may finish an older version.
const MOST_TICKS: u8 = 3;

/// What a prolog finds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Readiness {
    /// It has the version, booted with it, or is held from it.
    Ready,
    /// The trigger cannot be read.
    Unknown,
    Behind,
    Applying,
    RetryDue,
    Retrying,
    Failed,
}

impl Readiness {
    /// `in_dna` is the version in this node's dna.json.
    pub fn of(status: &Status, facts: &Facts, in_dna: Option<&Version>, now: Timestamp) -> Self {
        let target = status.target_version.as_ref();
        let is_held = status.held_by.is_some()
            || status.pause.is_some()
            || (facts.jobs_running && facts.during_jobs == DuringJobs::Wait);
        match status.state {
            State::Unknown => Self::Unknown,
            State::UpToDate => Self::Ready,
            // A new node's first update only refreshes a record, so a job need not wait for that, or suffer for it.
            _ if target.is_none() || is_held || facts.booted_with(in_dna) == target => Self::Ready,
            State::Applying if status.attempts > 1 => Self::Retrying,
            State::Applying => Self::Applying,
            State::Failed => match decide(target, facts, false, now) {
                Decision::Run(..) | Decision::Mend => Self::RetryDue,
                _ => Self::Failed,
            },
            _ => Self::Behind,
        }
    }

    pub fn has_failed(self) -> bool {
        matches!(self, Self::RetryDue | Self::Retrying | Self::Failed)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Situation {
    pub readiness: Readiness,
    /// Something forbids this prolog to wait or to refuse.
    pub is_powerless: bool,
    /// No other prolog on this node is waiting ahead of it.
    pub has_turn: bool,
    pub ticks: u8,
    pub has_seen_a_failure: bool,
    pub is_late: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PrologStep {
    Start,
    StartWithWarning,
    Refuse,
    AwaitTurn,
    AwaitWork,
    HaveTickRun,
}

/// The first row that fits decides.
pub fn judge(it: Situation) -> PrologStep {
    use Readiness::{Applying, Behind, Failed, Ready, RetryDue, Retrying, Unknown};
    match it.readiness {
        Ready => PrologStep::Start,
        Unknown => PrologStep::StartWithWarning,
        _ if it.is_powerless => PrologStep::StartWithWarning,
        Failed => PrologStep::Refuse,
        RetryDue if it.ticks > 0 || it.has_seen_a_failure || it.is_late => PrologStep::Refuse,
        // It waits only for a retry that it, or the prolog ahead of it, has asked for.
        Retrying if it.is_late || (it.has_turn && it.ticks == 0) => PrologStep::Refuse,
        _ if it.is_late => PrologStep::StartWithWarning,
        _ if !it.has_turn => PrologStep::AwaitTurn,
        Applying | Retrying => PrologStep::AwaitWork,
        Behind | RetryDue if it.ticks < MOST_TICKS => PrologStep::HaveTickRun,
        Behind | RetryDue => PrologStep::StartWithWarning,
    }
}

#[cfg(test)]
mod tests {
    use super::Readiness::*;
    use super::*;

    #[test]
    fn only_a_failure_refuses_and_nothing_waits_when_late_or_powerless() {
        for readiness in [Ready, Unknown, Behind, Applying, RetryDue, Retrying, Failed] {
            for bits in 0..64 {
                let bit = |number: u8| bits >> number & 1 == 1;
                let it = Situation {
                    readiness,
                    is_powerless: bit(0),
                    has_turn: bit(1),
                    has_seen_a_failure: bit(2),
                    is_late: bit(3),
                    ticks: bits >> 4,
                };
                let step = judge(it);
                let starts = matches!(step, PrologStep::Start | PrologStep::StartWithWarning);
                let may_refuse = readiness.has_failed() && !it.is_powerless;
                assert!(step != PrologStep::Refuse || may_refuse, "{it:?}");
                assert!(!(starts && may_refuse), "{it:?}");
                assert!(starts || !it.is_powerless, "{it:?}");
                assert!(
                    starts || step == PrologStep::Refuse || !it.is_late,
                    "{it:?}"
                );
            }
        }
    }
}
