//! A node's own view of itself, for `status`, its metrics and its report.

use std::fmt;

use serde::Serialize;

use super::decision::{Decision, Facts, decide};
use super::hold::Hold;
use super::outcome::Ending;
use super::record::Phase;
use crate::base::node_name::NodeName;
use crate::base::text::shorten;
use crate::base::time::Timestamp;
use crate::base::version::Trigger;
use crate::policy::status::{MAX_REASON_BYTES, Report, State, Status};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum OwnState {
    /// The node cannot tell what is published.
    Unknown,
    #[serde(untagged)]
    Known(State),
}

pub type View = Status<OwnState>;

impl View {
    /// `trigger` is `None` if it cannot be read. `supervised` says that the process which runs the
    /// record's attempt is alive.
    pub fn of(
        node: NodeName,
        trigger: Option<&Trigger>,
        facts: &Facts,
        supervised: bool,
        now: Timestamp,
    ) -> Self {
        let target = trigger.and_then(|trigger| trigger.version.as_ref());
        let running = facts.record.running().filter(|_| supervised);
        let attempt = match (trigger, target) {
            (None, _) => facts.record.attempt.as_ref(),
            (_, target) => target.and_then(|target| facts.attempt_at(target)),
        };
        let has_target = trigger.is_some()
            && running.is_none()
            && (target.is_none() || target == facts.finished_version());
        let pause = facts.pause_at(now);
        let state = match decide(target, facts, false, now) {
            _ if trigger.is_none() => OwnState::Unknown,
            _ if running.is_some() => OwnState::Known(State::Applying),
            Decision::Held(hold) => OwnState::Known(hold.state()),
            _ if has_target => OwnState::Known(State::UpToDate),
            _ if attempt.is_some() => OwnState::Known(State::Failed),
            _ => OwnState::Known(State::Pending),
        };
        let reason = match attempt {
            _ if state == OwnState::Known(State::Paused) => {
                pause.map(|it| Hold::Pause(it).to_string())
            }
            Some(attempt) if matches!(attempt.phase, Phase::Running(_)) && !supervised => {
                Some(Ending::NeverFinished.to_string())
            }
            _ => attempt.and_then(|it| Some(it.last_failure.as_ref()?.reason.clone())),
        };
        Self {
            target_version: target.cloned(),
            applied_version: facts.applied_version().cloned(),
            attempts: attempt.map_or(0, |attempt| attempt.number),
            reason,
            updated_at: Some(now),
            trigger_modified_at: trigger.and_then(|trigger| trigger.modified_at),
            has_target,
            applying_version: running.map(|(attempt, _)| attempt.version.clone()),
            deadline: running.map(|(_, run)| run.deadline),
            next_retry_at: attempt
                .filter(|_| pause.is_none())
                .and_then(|it| it.retry_at()),
            pause: pause.cloned(),
            ..Self::bare(node, state)
        }
    }

    /// The same node, stopped by a fault that its records do not hold.
    pub fn stopped_by(mut self, fault: &impl fmt::Display) -> Self {
        if self.state != OwnState::Unknown {
            self.state = OwnState::Known(State::Failed);
        }
        self.reason = Some(shorten(&fault.to_string(), MAX_REASON_BYTES));
        self.has_target = false;
        // The report does not change while the fault lasts. A retry time in it would pass, and the
        // head node would then call this node silent.
        self.next_retry_at = None;
        self
    }

    /// A node that cannot tell what is published has nothing to report.
    pub fn into_report(self) -> Option<Report> {
        match self.state {
            OwnState::Known(state) => Some(self.with_state(state)),
            OwnState::Unknown => None,
        }
    }
}

impl fmt::Display for OwnState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
