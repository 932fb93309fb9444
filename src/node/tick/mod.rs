//! The tick: what `check` and `mounts mend` do, from top to bottom.

pub mod admission;
pub mod closing;
pub mod examination;
pub mod findings;
pub mod follow_up;
pub mod lines;
pub mod outcome;
pub mod plan;
pub mod watch;

use std::sync::Arc;

use crate::common::context::Context;
use crate::common::error::{Error, Result};
use crate::jobs;
use crate::node::report::snapshot::Snapshot;
use crate::node::report::{heartbeat, outlets};
use crate::node::tick::admission::{Admission, admit};
use crate::node::tick::outcome::Outcome;
use crate::node::tick::watch::Watch;
use crate::sys;
use crate::update::attempt;
use crate::update::child::Child;
use crate::update::decision::{Decision, Goal, Rest, decide};

/// Each pass reads the node afresh and decides once. The goal only narrows, so there are at most
/// three passes: update, mend, report. The caller holds the lock.
pub fn tick(cx: &Context, mut goal: Goal) -> Result<Outcome> {
    closing::close_killed_work(cx)?;
    jobs::drop_ended_notes(cx)?;
    let mut outcome = Outcome::Success;
    loop {
        let mut node = Snapshot::read(cx)?; // the trigger and the checkpoint: 20 s each
        node.log_inputs(cx);
        lines::correct_fstab(cx, &mut node)?;
        findings::store(cx, &mut node)?;

        let work = match decide(&node.facts, &goal, sys::now()) {
            Decision::Start(work) => work, // an update or a mend
            Decision::Rest(why) => return Ok(outcome.then(report(cx, &node, &goal, why)?)),
            Decision::Adopt(version) => {
                attempt::adopt(cx, &version)?;
                goal = Goal::Report;
                continue;
            }
        };
        let (plan, _claim) = match admit(cx, &mut node, &goal, &work)? {
            Admission::Go(plan, claim) => (plan, claim),
            Admission::Held(why) => return Ok(outcome.then(report(cx, &node, &goal, why)?)),
        };

        let body = Arc::clone(&plan);
        let mut child =
            Child::fork_waiting(cx, move |cx| body.run(cx)).map_err(Error::NoProcess)?;
        node.facts.record = plan.write_start(cx, &node.facts, &child)?; // the checkpoint comes last

        let mut watch = Watch::start(cx, &node, work, &plan, &child)?;
        let ending = child.run(&cx.log, plan.limit(), |output| watch.poll(output));
        let closed = closing::close(cx, node.facts, &goal, &plan, (child, ending), &mut watch);
        watch.finish();

        let (result, next_goal) = closed?;
        (outcome, goal) = (outcome.then(result), next_goal);
    }
}

/// Writes the report and the metrics, and says how the last pass came out.
fn report(cx: &Context, node: &Snapshot, goal: &Goal, why: Rest) -> Result<Outcome> {
    if !matches!(why, Rest::NothingPublished | Rest::UpToDate(_)) {
        cx.log.stop_holding_back();
    }
    if why != Rest::Unreadable {
        cx.log.info(format_args!("Decision: {why}"));
    }
    let outcome = Outcome::of_rest(cx, node, goal, &why);
    heartbeat::probe_if_due(cx, node, goal.is_first());
    outlets::write(cx, node.status(cx, &Decision::Rest(why)))?;
    Ok(outcome)
}
