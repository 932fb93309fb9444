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
        if let Some(fault) = &node.fault {
            if goal.is_first() {
                return Self::Failure(fault.exit(), Sensitive::of(fault));
            }
            cx.log.warning(fault);
        }
        match (why, goal) {
            (Rest::Held(Hold::UnreadableGate(cause)), _) => {
                Self::Failure(Exit::SharedStorage, Sensitive::of(cause))
            }
            (Rest::Held(Hold::Job), Goal::Forced) => {
                Self::failed("--force does not override a running job; wait for its end")
            }
            (Rest::Held(_), Goal::Forced) => {
                Self::failed(format_args!("--force does not override a pause; {RESUME}"))
            }
            (Rest::MendHeld(Hold::Job), Goal::Mend { .. }) => {
                Self::failed("a job runs on this node; wait for its end, or use --force")
            }
            (Rest::MendHeld(pause), Goal::Mend { .. }) => {
                Self::failed(format_args!("updates are {pause}; {RESUME}"))
            }
            (Rest::MendHeld(_) | Rest::MountsWrong, _) => node
                .facts
                .mounts_failure()
                .map_or(Self::Success, Self::failed),
            (Rest::Postponed, _) if node.facts.is_settled() => node
                .facts
                .mounts_failure()
                .map_or(Self::Success, Self::failed),
            (Rest::RetryNotDue(_), _) => {
                let failure = node
                    .facts
                    .open_attempt()
                    .and_then(|attempt| attempt.tries.last_failure.as_ref());
                failure.map_or(Self::Success, |failure| {
                    Self::failed(format_args!(
                        "the update is still failing: {}",
                        failure.reason
                    ))
                })
            }
            _ => Self::Success,
        }
    }
}
