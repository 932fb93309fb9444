//! The decision of a prolog.

use crate::cluster::status::{State, Status};
use crate::update::decision::Decision;
use crate::update::facts::Facts;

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
    /// `decision` is what a tick would do now. With `has_failed_behind_gate`, all three take the version
    /// that has failed for the published one, but no tick will retry it.
    pub fn of(
        status: &Status,
        decision: &Decision,
        facts: &Facts,
        has_failed_behind_gate: bool,
    ) -> Self {
        let (target, booted_with) = (
            status.target_version.as_ref(),
            facts.boot_version_in_force(),
        );
        let is_held = status.held_by.is_some() || status.pause.is_some() || facts.is_held_by_job;
        let is_retried = matches!(decision, Decision::Start(_)) && !has_failed_behind_gate;
        if status.state == State::Unknown {
            return Self::Unknown;
        }
        // A new node's first update only refreshes a record, so a job need not wait for that, or suffer for it.
        if is_held || status.has_version_and_mounts() || target.is_none() || booted_with == target {
            return Self::Ready;
        }
        match (status.has_failed(), status.state == State::Applying) {
            (true, true) => Self::Retrying,
            (true, false) if is_retried => Self::RetryDue,
            (true, false) => Self::Failed,
            (false, true) => Self::Applying,
            (false, false) => Self::Behind,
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
    /// No other prolog on this node is waiting ahead of this one.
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
pub fn judge(situation: Situation) -> PrologStep {
    use Readiness::{Applying, Behind, Failed, Ready, RetryDue, Retrying, Unknown};
    match situation.readiness {
        Ready => PrologStep::Start,
        Unknown => PrologStep::StartWithWarning,
        _ if situation.is_powerless => PrologStep::StartWithWarning,
        Failed => PrologStep::Refuse,
        RetryDue if situation.ticks > 0 || situation.has_seen_a_failure || situation.is_late => {
            PrologStep::Refuse
        }
        // It waits only for a retry that it, or the prolog ahead of it, has asked for.
        Retrying if situation.is_late || (situation.has_turn && situation.ticks == 0) => {
            PrologStep::Refuse
        }
        _ if situation.is_late => PrologStep::StartWithWarning,
        _ if !situation.has_turn => PrologStep::AwaitTurn,
        Applying | Retrying => PrologStep::AwaitWork,
        Behind | RetryDue if situation.ticks < MOST_TICKS => PrologStep::HaveTickRun,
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
                let situation = Situation {
                    readiness,
                    is_powerless: bit(0),
                    has_turn: bit(1),
                    has_seen_a_failure: bit(2),
                    is_late: bit(3),
                    ticks: bits >> 4,
                };
                let step = judge(situation);
                let starts = matches!(step, PrologStep::Start | PrologStep::StartWithWarning);
                let may_refuse = readiness.has_failed() && !situation.is_powerless;
                assert!(step != PrologStep::Refuse || may_refuse, "{situation:?}");
                assert!(!(starts && may_refuse), "{situation:?}");
                assert!(starts || !situation.is_powerless, "{situation:?}");
                assert!(
                    starts || step == PrologStep::Refuse || !situation.is_late,
                    "{situation:?}"
                );
            }
        }
    }
}
