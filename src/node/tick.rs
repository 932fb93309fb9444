//! The tick: what `check` and `mounts mend` do, from top to bottom.

use std::fmt::Display;

use crate::common::context::Context;
use crate::common::error::{Error, Exit, Result};
use crate::common::hold::Hold;
use crate::jobs;
use crate::node::admission::{Admission, admit};
use crate::node::snapshot::Snapshot;
use crate::node::watch::Watch;
use crate::node::{closing, heartbeat, late_script, reporter};
use crate::sys;
use crate::sys::sensitive::Sensitive;
use crate::update::child::Child;
use crate::update::decision::{Decision, Goal, Rest, decide};
use crate::update::{attempt, checkpoint};

/// How a tick came out. An `Err` is something else: a fault of the node that stopped it.
#[must_use]
pub enum Outcome {
    Success,
    Failure(Exit, Sensitive),
}

/// Each pass reads the node afresh and decides once. The goal only narrows, so there are at most
/// three passes: update, mend, report. The caller holds the lock.
pub fn tick(cx: &Context, mut goal: Goal) -> Result<Outcome> {
    let is_heartbeat = heartbeat::begin(cx);
    closing::close_killed_work(cx)?;
    jobs::drop_ended_notes(cx)?;
    let mut outcome = Outcome::Success;
    loop {
        let mut node = Snapshot::read(cx)?; // the trigger and the checkpoint: 20 s each
        node.log_inputs(cx);
        node.write_fstab_and_ledger(cx)?;
        let finish = |why| report(cx, &node, &goal, why, is_heartbeat);

        let work = match decide(&node.facts, &goal, sys::now()) {
            Decision::Start(work) => work, // an update or a mend
            Decision::Rest(why) => return Ok(outcome.then(finish(why)?)),
            Decision::Adopt(version) => {
                attempt::adopt(cx, &version)?;
                goal = Goal::Report;
                continue;
            }
        };
        let (plan, _claim) = match admit(cx, &node, &goal, work)? {
            Admission::Go(plan, claim) => (plan, claim),
            Admission::Held(why) => return Ok(outcome.then(finish(why)?)),
        };

        let checkpoint = checkpoint::stage(cx, plan.work.version())?;
        plan.restore_files(cx)?;
        let mut child = Child::fork_waiting(plan.program(cx)).map_err(Error::NoProcess)?;
        node.facts.record = attempt::record_start(cx, plan.record(cx, &node.facts)?, &child)?;
        plan.write_mapping(cx)?;
        checkpoint.commit()?;

        let mut watch = Watch::start(cx, &node, &plan, &child)?;
        let ending = child.run(&cx.log, plan.limit, |output| watch.poll(output));
        let ending = late_script::run_if_skipped(
            cx,
            &mut node.facts,
            &plan,
            &mut child,
            ending,
            &mut watch,
        )?;
        let closed = closing::close(cx, node.facts, &goal, child, ending, &mut watch);
        watch.await_report();

        let (result, next_goal) = closed?;
        (outcome, goal) = (outcome.then(result), next_goal);
    }
}

/// Writes the report and the metrics, and says how the last pass came out.
fn report(
    cx: &Context,
    node: &Snapshot,
    goal: &Goal,
    why: Rest,
    is_heartbeat: bool,
) -> Result<Outcome> {
    if !matches!(why, Rest::NothingPublished | Rest::UpToDate(_)) {
        cx.log.stop_holding_back();
    }
    if why != Rest::Unreadable {
        cx.log.info(format_args!("Decision: {why}"));
    }
    let outcome = Outcome::of_rest(cx, node, goal, &why);
    if is_heartbeat && goal.is_first() {
        heartbeat::probe_unless_job(cx, node);
    }
    reporter::report(cx, node.status(cx, &Decision::Rest(why)))?;
    Ok(outcome)
}

impl Outcome {
    pub fn failed(cause: impl Display) -> Self {
        Self::Failure(Exit::Failed, Sensitive::of(cause))
    }

    /// Keeps the first failure.
    fn then(self, next: Self) -> Self {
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
                    .and_then(|attempt| attempt.last_failure.as_ref());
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
