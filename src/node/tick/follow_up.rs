//! What an attempt does after its action: the mounts that Chef must not make, and a login node's
//! `OnNodeUpdated` that ParallelCluster's hook has skipped. Each runs in a child of its own.

use crate::chef::evidence::Evidence;
use crate::chef::{late_script, on_node_updated};
use crate::common::context::Context;
use crate::common::error::{Error, Result};
use crate::mounts::by_line::ByLine;
use crate::node::tick::examination::end_leftovers;
use crate::node::tick::plan::UpdatePlan;
use crate::node::tick::watch::Watch;
use crate::sys::{self, process, signals};
use crate::update::attempt;
use crate::update::child::{Child, Ending};
use crate::update::decision::Why;
use crate::update::facts::Facts;
use crate::update::record::Record;
use crate::update::transcript::Transcript;

/// `output` is the action's. An owed script that does not succeed makes the `evidence` a failure's.
pub fn run(
    cx: &Context,
    facts: &mut Facts,
    update: &UpdatePlan,
    output: &Transcript,
    evidence: &mut Evidence,
    watch: &mut Watch,
) {
    let stack = on_node_updated::skipped_in_state(output);
    if let Some(script) = facts.record.owed_script() {
        script.was_skipped = stack.is_some();
    }
    // What is left of a failed action must be gone before anything else runs.
    let has_survivor = !evidence.is_success() && facts.record.action_group.is_some();
    let mut cut_off = None;
    if !has_survivor
        && let Some(mounts) = ByLine::put_lines_back(cx, facts, evidence)
        && !evidence.ending.is_cut_off()
    {
        facts.record.has_chef_completed = evidence.chef.completed;
        cut_off = mount(cx, &mut facts.record, update, mounts, watch);
    }
    if !evidence.is_success() {
        return;
    }
    if let (Some(script), Some(stack)) = (facts.record.owed_script().copied(), stack) {
        let withheld = on_node_updated::why_withheld(script, stack, update.why == Why::Forced);
        match cut_off.or(withheld.map(Ending::ScriptWithheld)) {
            Some(ending) => evidence.end_with(ending, output),
            None => run_script(cx, &mut facts.record, update, evidence, watch),
        }
    } else if let Some(ending) = cut_off.filter(|_| facts.record.action_group.is_some()) {
        // A `mount` that cannot be killed stays on record only with a failure.
        evidence.end_with(ending, output);
    }
}

/// Returns the child's ending if it was cut off. A mount that is not made stays owed.
fn mount(
    cx: &Context,
    record: &mut Record,
    update: &UpdatePlan,
    mounts: ByLine,
    watch: &mut Watch,
) -> Option<Ending> {
    let variables = update.variables.clone();
    let body = move |cx: &Context| {
        mounts.mount(cx, &variables);
        Ok(())
    };
    watch.is_mounting = true;
    let ran = run_child(cx, record, update, body, watch);
    watch.is_mounting = false;
    let (_, ending) = ran.inspect_err(|error| cx.log.warning(error)).ok()?;
    if ending == Ending::Exited(0) {
        record.forget_action();
    }
    ending.is_cut_off().then_some(ending)
}

/// Only a script that has really started counts as a late run, or can be interrupted.
fn run_script(
    cx: &Context,
    record: &mut Record,
    update: &UpdatePlan,
    evidence: &mut Evidence,
    watch: &mut Watch,
) {
    let no_output = Transcript::default();
    if let Err(cause) = late_script::write_configuration(cx) {
        return evidence.end_with(late_script::not_started(cause), &no_output);
    }
    if let Some(signal) = signals::stop_request() {
        return evidence.end_with(
            Ending::Interrupted(process::signal_name(signal)),
            &no_output,
        );
    }
    let unstarted = record.owed_script().copied().unwrap_or_default();
    if let Some(script) = record.owed_script() {
        (script.late_runs, script.was_skipped) = (script.late_runs.saturating_add(1), false);
    }
    record.has_chef_completed = evidence.needs_proof;
    let variables = update.variables.clone();
    let ran = run_child(
        cx,
        record,
        update,
        move |cx| late_script::run(cx, &variables),
        watch,
    );
    let (output, ending) = ran.unwrap_or_else(|error| (no_output, late_script::not_started(error)));
    if let (Some(script), Ending::ScriptNotStarted(_)) = (record.owed_script(), &ending) {
        *script = unstarted;
    }
    evidence.end_with(ending, &output);
}

/// Runs `body` until the attempt's deadline, and ends what it leaves unless it succeeds. On an error it has not run.
fn run_child(
    cx: &Context,
    record: &mut Record,
    update: &UpdatePlan,
    body: impl Fn(&Context) -> Result<(), Ending> + Send + Sync + 'static,
    watch: &mut Watch,
) -> Result<(Transcript, Ending)> {
    let time_left = record
        .running()
        .map(|(_, run)| run.deadline.since(sys::now()));
    let mut child = Child::fork_waiting(cx, body).map_err(Error::NoProcess)?;
    *record = attempt::record_start(cx, record.clone(), &child)?;
    let limit = time_left.unwrap_or_default().min(update.limit);
    let ending = match child.run(&cx.log, limit, |output| watch.poll(output)) {
        Ending::TimedOut(_) => Ending::TimedOut(update.limit),
        ending => ending,
    };
    if ending != Ending::Exited(0) {
        end_leftovers(cx, record, &mut child);
    }
    child.finish(&cx.log);
    Ok((child.transcript, ending))
}
