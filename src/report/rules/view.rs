//! A node's own view of itself, for `status`, its metrics and its report.

use std::fmt;

use super::{FailureKind, MAX_REASON_BYTES, State, Status};
use crate::action::rules::outcome::Ending;
use crate::base::node_name::NodeName;
use crate::base::text::shorten;
use crate::base::time::Timestamp;
use crate::base::version::Trigger;
use crate::tick::rules::decision::{Decision, Facts, decide};
use crate::tick::rules::hold::Hold;
use crate::tick::rules::record::Phase;

pub const TRIGGER_IS_GONE: &str =
    "the trigger file is gone, so the shared directory is probably not mounted";

impl Status {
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
        let is_settled = target.map_or(facts.open_attempt().is_none(), |it| {
            Some(it) == facts.finished_version()
        });
        let owes = is_settled && facts.debt.serious.is_some();
        let mounts_failure = facts.mounts_failure().filter(|_| owes);
        // A mend shows as an attempt does, but only while a mount is missing or wrong.
        let mend = facts
            .record
            .mend
            .as_ref()
            .filter(|_| owes && facts.debt.is_mendable);
        let running = facts
            .record
            .running()
            .or(mend.and_then(|it| Some((it, it.run()?))))
            .filter(|_| supervised);
        // Emptying the trigger mends no failure.
        let attempt = target.map_or(facts.open_attempt(), |target| facts.attempt_at(target));
        let decision = decide(target, facts, false, now);
        let is_blind = trigger.is_none_or(|trigger| facts.has_lost(trigger));
        let has_target = !is_blind && running.is_none() && is_settled && !owes;
        let hold = match decision {
            Decision::Held(hold) if running.is_none() => Some(hold),
            _ => None,
        };
        let state = match hold {
            _ if is_blind => State::Unknown,
            Some(hold) => hold.state(),
            None if running.is_some() => State::Applying,
            None if has_target => State::UpToDate,
            None if attempt.is_some() || mounts_failure.is_some() => State::Failed,
            None => State::Pending,
        };
        let is_mend_held = owes && (facts.jobs_running || facts.pause_at(now).is_some());
        let will_retry =
            target.is_some() && !matches!(decision, Decision::Held(_)) && !is_mend_held;
        let mut view = Self {
            target_version: target.cloned(),
            applied_version: facts.applied_version().cloned(),
            attempts: attempt.or(mend).map_or(0, |attempt| attempt.number),
            updated_at: Some(now),
            trigger_modified_at: trigger.and_then(|trigger| trigger.modified_at),
            has_target,
            applying_version: running.map(|(attempt, _)| attempt.version.clone()),
            deadline: running.map(|(_, run)| run.deadline),
            next_retry_at: attempt
                .or(mend)
                .filter(|_| will_retry)
                .and_then(|it| it.retry_at()),
            pause: facts.pause_at(now).cloned(),
            held_by: hold.map(Hold::held_by),
            during_jobs: Some(facts.during_jobs),
            owes_mounts: owes,
            is_adopted: facts.record.is_adopted
                && facts.finished_version() == facts.record.applied_version.as_ref(),
            ..Self::bare(node, state)
        };
        match attempt.map(|it| (&it.phase, &it.last_failure)) {
            _ if is_blind && trigger.is_some() => view.explain(None, TRIGGER_IS_GONE),
            _ if decision == Decision::AwaitFinalize => {
                view.explain(None, "the boot's finalize is still running")
            }
            _ if hold.is_some() => hold.into_iter().for_each(|it| view.explain(None, it)),
            Some((Phase::Running(_), _)) if !supervised => {
                view.explain(Some(FailureKind::Interrupted), Ending::NeverFinished)
            }
            Some((_, Some(failure))) => {
                view.explain(failure.kind.clone(), &failure.reason);
                view.cause.clone_from(&failure.cause);
            }
            _ => match (mounts_failure, &facts.debt.serious) {
                (Some(failure), _) => view.explain(Some(FailureKind::Mounts), failure),
                (None, Some(owed)) if owes => view.explain(None, owed),
                _ => {}
            },
        }
        view
    }

    fn explain(&mut self, kind: Option<FailureKind>, reason: impl fmt::Display) {
        self.reason = Some(shorten(&reason.to_string(), MAX_REASON_BYTES));
        self.cause = self.reason.clone().filter(|_| kind.is_some());
        self.failure_kind = kind;
    }

    /// The same node, stopped by a fault that its records do not hold.
    pub fn stopped_by(mut self, kind: Option<FailureKind>, fault: &impl fmt::Display) -> Self {
        if self.state != State::Unknown {
            self.state = State::Failed;
        }
        self.explain(kind, fault);
        self.held_by = None;
        (self.applying_version, self.deadline) = (None, None);
        self.has_target = false;
        // The report does not change while the fault lasts. A retry time in it would pass, and the
        // head node would then call this node silent.
        self.next_retry_at = None;
        self
    }
}
