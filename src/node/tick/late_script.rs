//! A login node's `OnNodeUpdated`. Once the stack's update has completed, ParallelCluster's hook
//! skips that script and exits 0, so the attempt runs it itself.

use crate::chef::{builtin, on_node_updated};
use crate::common::context::Context;
use crate::common::error::{Error, Result};
use crate::node::tick::closing;
use crate::node::tick::plan::Plan;
use crate::node::tick::watch::Watch;
use crate::sys;
use crate::update::attempt;
use crate::update::child::{Child, Ending};
use crate::update::decision::Why;
use crate::update::facts::Facts;
use crate::update::record::OwedScript;

/// If the action has succeeded without its owed script, runs that in a second child. Returns the
/// last child and its ending.
pub fn run_if_skipped(
    cx: &Context,
    facts: &mut Facts,
    plan: &Plan,
    (mut child, ending): (Child, Ending),
    watch: &mut Watch,
) -> Result<(Child, Ending)> {
    let (Plan::Update(update), Some((attempt, run)), Ending::Exited(0)) =
        (plan, facts.record.running(), &ending)
    else {
        return Ok((child, ending));
    };
    let Some(script) = attempt.owed_script else {
        return Ok((child, ending));
    };
    child.finish(&cx.log);
    let was_skipped = on_node_updated::skipped_in_state(&child.transcript)
        .is_some_and(|state| state.starts_with("UPDATE_COMPLETE"));
    if !was_skipped
        || !closing::gather_evidence(cx, facts, &attempt.version, &ending, &watch.read_chef_log())
            .is_success()
    {
        return Ok((child, ending));
    }
    if update.why != Why::Forced
        && let Some(why) = on_node_updated::why_withheld(script)
    {
        return Ok((child, Ending::ScriptWithheld(why)));
    }

    let time_left = run.deadline.since(sys::now()).min(plan.limit());
    let variables = update.variables.clone();
    let mut child = Child::fork_waiting(cx, move |cx| builtin::run_script_late(cx, &variables))
        .map_err(Error::NoProcess)?;
    if let Some(attempt) = &mut facts.record.attempt {
        attempt.owed_script = Some(OwedScript {
            late_runs: script.late_runs.saturating_add(1),
            ..script
        });
    }
    facts.record = attempt::record_start(cx, facts.record.clone(), &child)?;
    match child.run(&cx.log, time_left, |output| watch.poll(output)) {
        Ending::TimedOut(_) => Ok((child, Ending::TimedOut(plan.limit()))),
        ending => Ok((child, ending)),
    }
}
