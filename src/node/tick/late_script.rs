//! A login node's `OnNodeUpdated`. Once the stack's update has completed, ParallelCluster's hook
//! skips that script and exits 0, so the attempt runs it itself.

use crate::chef::{builtin, on_node_updated};
use crate::common::context::Context;
use crate::common::error::{Error, Result};
use crate::node::tick::closing;
use crate::node::tick::plan::{Plan, Program};
use crate::node::tick::watch::Watch;
use crate::sys;
use crate::update::attempt;
use crate::update::child::{Child, Ending};
use crate::update::decision::{Why, Work};
use crate::update::facts::Facts;
use crate::update::record::OwedScript;

/// A script may always fail, or do harm each time.
const MOST_LATE_RUNS: u32 = 3;

/// If the action has succeeded without its owed script, runs that in a second child, which takes the first one's place.
pub fn run_if_skipped(
    cx: &Context,
    facts: &mut Facts,
    plan: &Plan,
    child: &mut Child,
    ending: Ending,
    watch: &mut Watch,
) -> Result<Ending> {
    let (Some((attempt, run)), Program::Action { variables, .. }) =
        (facts.record.running(), &plan.program)
    else {
        return Ok(ending);
    };
    let (Some(script), Ending::Exited(0)) = (attempt.owed_script, &ending) else {
        return Ok(ending);
    };
    child.finish(&cx.log);
    let was_skipped = on_node_updated::skipped_in_state(&child.transcript)
        .is_some_and(|state| state.starts_with("UPDATE_COMPLETE"));
    if !was_skipped
        || !closing::gather_evidence(cx, facts, &attempt.version, &ending, &watch.read_chef_log())
            .is_success()
    {
        return Ok(ending);
    }
    if !matches!(plan.work, Work::Update(_, Why::Forced)) {
        if script.was_interrupted {
            return Ok(Ending::ScriptWithheld(
                "a run of it was interrupted, and it may reboot the node".to_owned(),
            ));
        }
        if script.late_runs >= MOST_LATE_RUNS {
            return Ok(Ending::ScriptWithheld(format!(
                "it has failed in {MOST_LATE_RUNS} late runs"
            )));
        }
    }
    let time_left = run.deadline.since(sys::now()).min(plan.limit);
    let (settings, variables) = (cx.settings.clone(), variables.clone());
    let body = move || builtin::run_script_late(&Context::new(settings.clone()), &variables);
    *child = Child::fork_waiting(body).map_err(Error::NoProcess)?;
    if let Some(attempt) = &mut facts.record.attempt {
        attempt.owed_script = Some(OwedScript {
            late_runs: script.late_runs.saturating_add(1),
            ..script
        });
    }
    facts.record = attempt::record_start(cx, facts.record.clone(), child)?;
    Ok(
        match child.run(&cx.log, time_left, |output| watch.poll(output)) {
            Ending::TimedOut(_) => Ending::TimedOut(plan.limit),
            ending => ending,
        },
    )
}
