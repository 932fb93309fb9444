//! What an attempt does after its action has succeeded: the mounts that Chef must not make, and a
//! login node's `OnNodeUpdated` that ParallelCluster's hook has skipped.

use crate::chef::{late_script, on_node_updated};
use crate::common::context::Context;
use crate::common::error::{Error, Result};
use crate::mounts::by_line;
use crate::node::tick::closing;
use crate::node::tick::plan::Plan;
use crate::node::tick::watch::Watch;
use crate::sys;
use crate::update::attempt;
use crate::update::child::{Child, Ending};
use crate::update::decision::Why;
use crate::update::facts::Facts;

/// Does what is left in a second child. Returns the last child, and the attempt's ending.
pub fn run(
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
    let evidence =
        closing::gather_evidence(cx, facts, &attempt.version, &ending, &watch.read_chef_log());
    if !evidence.is_success() {
        return Ok((child, ending));
    }
    child.finish(&cx.log);
    let points = by_line::left_by_chef(cx, facts, &evidence);
    let skipped = attempt
        .owed_script
        .zip(on_node_updated::skipped_in_state(&child.transcript));
    let withheld = skipped.and_then(|(script, stack)| {
        on_node_updated::why_withheld(script, stack, update.why == Why::Forced)
    });
    let runs_script = skipped.is_some() && withheld.is_none();
    let otherwise = withheld.map_or(ending, Ending::ScriptWithheld);
    if points.is_empty() && !runs_script {
        return Ok((child, otherwise));
    }

    let time_left = run.deadline.since(sys::now()).min(plan.limit());
    let variables = update.variables.clone();
    let body = move |cx: &Context| {
        // A mount that fails stays owed.
        let _ = by_line::mount(cx, &points, &variables);
        if runs_script {
            late_script::run(cx, &variables)
        } else {
            Ok(())
        }
    };
    let mut child = Child::fork_waiting(cx, body).map_err(Error::NoProcess)?;
    if let Some(attempt) = &mut facts.record.attempt
        && let Some(script) = &mut attempt.owed_script
    {
        script.late_runs = script.late_runs.saturating_add(runs_script.into());
    }
    facts.record = attempt::record_start(cx, facts.record.clone(), &child)?;
    match child.run(&cx.log, time_left, |output| watch.poll(output)) {
        Ending::TimedOut(_) => Ok((child, Ending::TimedOut(plan.limit()))),
        Ending::Exited(0) => Ok((child, otherwise)),
        ending => Ok((child, ending)),
    }
}
