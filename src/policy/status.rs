//! A node's state as others see it: in `status`, in its report and in its metrics.

use std::fmt;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::node::decision::Facts;
use super::node::record::Phase;
use super::pause::Pause;
use crate::base::format::Format;
use crate::base::node_name::NodeName;
use crate::base::text::shorten;
use crate::base::time::Timestamp;
use crate::base::version::{Trigger, Version};

pub const MAX_REASON_BYTES: usize = 1024;
pub const NEVER_FINISHED: &str = "the attempt was interrupted and never finished";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    UpToDate,
    Applying,
    Pending,
    Paused,
    Failed,
    /// Only in `status` and metrics.
    Unknown,
    /// Only in `fleet`.
    Silent,
    /// Only in `fleet`.
    Unreadable,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    pub format: Format,
    pub node: NodeName,
    pub node_type: Option<String>,
    pub state: State,
    pub target_version: Option<Version>,
    pub applied_version: Option<Version>,
    /// At the target version, since the last success.
    pub attempts: u32,
    pub reason: Option<String>,
    pub updated_at: Option<Timestamp>,
    pub trigger_modified_at: Option<DateTime<Utc>>,
    /// Nothing is left to apply. Unlike `state`, this also speaks for a paused node.
    #[serde(default)]
    pub has_target: bool,
    pub applying_version: Option<Version>,
    pub deadline: Option<Timestamp>,
    pub next_retry_at: Option<Timestamp>,
    pub pause: Option<Pause>,
}

impl Status {
    /// A node of which nothing is known but its state.
    pub fn bare(node: NodeName, state: State) -> Self {
        Self {
            format: Format,
            node,
            node_type: None,
            state,
            target_version: None,
            applied_version: None,
            attempts: 0,
            reason: None,
            updated_at: None,
            trigger_modified_at: None,
            has_target: false,
            applying_version: None,
            deadline: None,
            next_retry_at: None,
            pause: None,
        }
    }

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
        let state = match () {
            () if trigger.is_none() => State::Unknown,
            () if running.is_some() => State::Applying,
            () if pause.is_some() => State::Paused,
            () if has_target => State::UpToDate,
            () if attempt.is_some() => State::Failed,
            () => State::Pending,
        };
        let reason = match (state, attempt) {
            (State::Paused, _) => pause.map(Pause::to_string),
            (_, Some(attempt)) if matches!(attempt.phase, Phase::Running(_)) && !supervised => {
                Some(NEVER_FINISHED.to_owned())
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
        if self.state != State::Unknown {
            self.state = State::Failed;
        }
        self.reason = Some(shorten(&fault.to_string(), MAX_REASON_BYTES));
        self.has_target = false;
        // The node tries again on every tick and its report stays the same, so no time holds.
        self.next_retry_at = None;
        self
    }

    /// Whether a report of `self` would tell nothing that `reported` has not. The node's type is left
    /// out, because an idle tick does not read the file that holds it.
    pub fn repeats(&self, reported: &Self) -> bool {
        let comparable = Self {
            node_type: reported.node_type.clone(),
            updated_at: reported.updated_at,
            ..self.clone()
        };
        comparable == *reported
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
