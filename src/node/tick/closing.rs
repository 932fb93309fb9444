//! How an attempt or a mend ends, whether its own tick closes it or a later one.

use crate::chef::chef_log::ChefLog;
use crate::chef::evidence::Evidence;
use crate::chef::log_reader::LogReader;
use crate::chef::{late_script, on_node_updated};
use crate::common::context::Context;
use crate::common::error::{Error, Result};
use crate::common::failure::Failure;
use crate::mounts::{state, storage_recipe};
use crate::node::report::failures;
use crate::node::tick::examination::{
    end_leftovers, examine_action, gather_evidence, note_origins,
};
use crate::node::tick::follow_up;
use crate::node::tick::outcome::Outcome;
use crate::node::tick::plan::Plan;
use crate::node::tick::watch::Watch;
use crate::sys::sensitive::Sensitive;
use crate::sys::{self, failpoint};
use crate::update::child::{Child, Ending};
use crate::update::decision::Goal;
use crate::update::facts::Facts;
use crate::update::record::{Phase, Record, Run, Tries};
use crate::update::{attempt, leftovers, saved_files};

/// Judges the child, does what an action has left, and records the result. Returns that, and the next pass's goal.
pub fn close(
    cx: &Context,
    mut facts: Facts,
    goal: &Goal,
    plan: &Plan,
    (mut child, ending): (Child, Ending),
    watch: &mut Watch,
) -> Result<(Outcome, Goal)> {
    let Plan::Update(update) = plan else {
        let _ = failpoint::reach("end", "mend".as_ref());
        if ending == Ending::Exited(0) {
            facts.record.forget_action();
        } else {
            end_leftovers(cx, &mut facts.record, &mut child);
        }
        child.finish(&cx.log);
        return Ok((close_mend(cx, facts.record, goal, &ending)?, Goal::Report));
    };
    let _ = failpoint::reach("end", "action".as_ref());
    let mut evidence = examine_action(
        cx,
        &mut facts,
        &update.version,
        (&mut child, &ending),
        watch,
    );
    note_origins(cx, &facts, &evidence);
    follow_up::run(
        cx,
        &mut facts,
        update,
        &child.transcript,
        &mut evidence,
        watch,
    );
    let next_goal = if evidence.work_is_done() {
        Goal::MendAfter(update.version.clone())
    } else {
        Goal::Report
    };
    Ok((close_attempt(cx, facts, &evidence)?, next_goal))
}

/// Cleans up after a tick that was killed. The caller holds the lock, so that tick is dead. This
/// reads no shared storage, so a survivor is ended even while that hangs.
pub fn close_killed_work(cx: &Context) -> Result<()> {
    let (mut facts, _damage) = attempt::read_facts(cx)?;
    let stored = facts.record.clone();
    let read_chef_log = |run: &Run| match &run.chef_log {
        Some(mark) => ChefLog::resume(cx, mark.clone()).read(),
        None => LogReader::default(),
    };
    if let Some((_, run)) = stored.running() {
        // Release 0.1 did not record whether its attempt runs Chef.
        facts.record.action_runs_chef |= run.chef_log.is_some() && cx.settings.runs_chef();
        facts.record.has_chef_completed = read_chef_log(run)
            .own_run()
            .is_some_and(|run| run.completed);
    }
    let mut unannounced = stored.action_group.as_ref();
    let ended = leftovers::end(cx, &mut facts.record, |time| {
        if let Some(leader) = unannounced.take() {
            cx.log.warning(format_args!(
                "Ending process group {}, and all else that is left from an earlier action",
                leader.pid
            ));
            cx.log.flush();
        }
        std::thread::sleep(time);
    });
    if stored.mend_tries().and_then(Tries::run).is_some() {
        let _ = close_mend(cx, facts.record, &Goal::Due, &Ending::NeverFinished)?;
    } else if ended.is_ok()
        && let Some((attempt, run)) = stored.running()
    {
        cx.log.warning(format_args!(
            "Attempt {} at {} never finished",
            attempt.tries.number, attempt.version
        ));
        let evidence = gather_evidence(
            cx,
            &facts,
            &attempt.version,
            &Ending::NeverFinished,
            &read_chef_log(run),
        );

        note_origins(cx, &facts, &evidence);
        if evidence.work_is_done() {
            cx.log
                .info("Its Chef run had completed, so its changes to the mounts stand");
        }
        let _ = close_attempt(cx, facts, &evidence)?;
    } else if facts.record != stored {
        attempt::record_file(cx).store(&facts.record)?;
    }
    ended
}

fn close_attempt(cx: &Context, mut facts: Facts, evidence: &Evidence) -> Result<Outcome> {
    storage_recipe::remove_files(cx);
    late_script::remove_configuration(cx);
    let (version, failure) = (&evidence.target, evidence.failure(sys::now()));
    if evidence.needs_proof {
        facts.record.mounts = state::ledger_after(cx, &facts, evidence).0;
    }
    let mut summary = Sensitive::of("the action succeeded");
    if let (Some(attempt), Some(failure)) = (&mut facts.record.attempt, &failure) {
        if let Some(script) = &mut attempt.owed_script {
            script.was_interrupted |= on_node_updated::may_have_been_interrupted(*script, evidence);
        }
        summary = Sensitive::of(format_args!(
            "attempt {} at {version} failed: {}",
            attempt.tries.number, failure.reason
        ));
        failures::add(cx, failures::incident(cx, attempt, failure));
    }
    let is_success = failure.is_none();
    let settled = if evidence.work_is_done() {
        saved_files::settle(cx, version)
    } else {
        Ok(())
    };
    if let Err(error) =
        settled.and_then(|()| attempt::record_end(cx, facts.record, &evidence.ending, failure))
    {
        let cause = format_args!(
            "{summary}, but that could not be recorded, so it will run again: {error}"
        );
        return Err(Error::Unsuccessful(Sensitive::of(cause)));
    }
    if !is_success {
        return Ok(Outcome::failed(summary));
    }
    cx.log
        .info(format_args!("The action succeeded; {version} is applied"));
    Ok(Outcome::Success)
}

/// A failed mend fails the tick only if it was asked for. Otherwise the next pass judges by what is still owed.
fn close_mend(cx: &Context, mut record: Record, goal: &Goal, ending: &Ending) -> Result<Outcome> {
    storage_recipe::remove_files(cx);
    let cause = match ending {
        Ending::Exited(0) => None,
        Ending::Superseded(_) => {
            cx.log.info(format_args!("The mend {ending}"));
            None
        }
        Ending::StepFailed { cause, .. } => Some(cause.clone()),
        _ => Some(format!("it {ending}")),
    };
    let failure = cause.map(|cause| Failure::of_mend(&cause, sys::now()));
    match (&failure, &mut record.mend) {
        (Some(failure), Some(mend)) => mend.tries.fail(failure.clone(), Phase::Failed),
        _ => record.mend = None,
    }
    attempt::record_file(cx).store(&record)?;
    let Some(Failure { reason, .. }) = failure else {
        return Ok(Outcome::Success);
    };
    cx.log.warning(format_args!("The mend failed: {reason}"));
    if matches!(goal, Goal::Mend { .. }) {
        return Ok(Outcome::failed(format_args!("the mend failed: {reason}")));
    }
    Ok(Outcome::Success)
}
