//! How a tick came out.

use std::fmt::Display;

use crate::common::context::Context;
use crate::common::error::Exit;
use crate::common::hold::Hold;
use crate::node::report::snapshot::Snapshot;
use crate::sys::sensitive::Sensitive;
use crate::update::decision::{Goal, Rest};

/// How a tick came out. An `Err` is something else: a fault of the node that stopped it.
#[must_use]
pub enum Outcome {
    Success,
    Failure(Exit, Sensitive),
}

impl Outcome {
    pub fn failed(cause: impl Display) -> Self {
        Self::Failure(Exit::Failed, Sensitive::of(cause))
    }

    /// Keeps the first failure.
    pub fn then(self, next: Self) -> Self {
        match self {
            Self::Success => next,
            failure => failure,
        }
    }

    /// The outcome of a pass that starts nothing. A hold never hides a failed mend.
    pub fn of_rest(cx: &Context, node: &Snapshot, goal: &Goal, why: &Rest) -> Self {
        const RESUME: &str = "run `pcluster-check-update resume` first";
        let is_asked_to_mend = matches!(goal, Goal::Mend { .. });
        if let Some(fault) = &node.fault {
            if goal.is_first() || (is_asked_to_mend && *why == Rest::Unreadable) {
                return Self::Failure(fault.exit(), Sensitive::of(fault));
            }
            cx.log.warning(fault);
        }
        let (facts, is_forced) = (&node.facts, *goal == Goal::Forced);
        let by_mounts = || facts.mounts_failure().map_or(Self::Success, Self::failed);
        match why {
            Rest::Held(Hold::UnreadableGate(cause)) => {
                Self::Failure(Exit::SharedStorage, Sensitive::of(cause))
            }
            Rest::Held(Hold::Job) if is_forced => {
                Self::failed("--force does not override a running job; wait for its end")
            }
            Rest::Held(_) if is_forced => {
                Self::failed(format_args!("--force does not override a pause; {RESUME}"))
            }
            Rest::MendHeld(Hold::Job) if is_asked_to_mend => {
                Self::failed("a job runs on this node; wait for its end, or use --force")
            }
            Rest::MendHeld(pause) if is_asked_to_mend => {
                Self::failed(format_args!("updates are {pause}; {RESUME}"))
            }
            Rest::MendHeld(_) | Rest::MountsWrong => by_mounts(),
            Rest::Postponed if is_forced => Self::failed("the action has not run; try again"),
            Rest::Held(_) | Rest::Postponed if facts.version_behind_gate().is_some() => by_mounts(),
            Rest::Postponed if facts.is_settled() => by_mounts(),
            Rest::RetryNotDue(_) => {
                let failure = facts
                    .open_attempt()
                    .and_then(|attempt| attempt.tries.last_failure.as_ref());
                failure.map_or(Self::Success, |failure| {
                    Self::failed(format_args!(
                        "the update is still failing: {}",
                        failure.reason
                    ))
                })
            }
            Rest::Unreadable
            | Rest::NothingPublished
            | Rest::UpToDate(_)
            | Rest::Held(_)
            | Rest::Postponed => Self::Success,
        }
    }
}
