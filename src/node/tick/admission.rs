//! The one way to start work. An update and a mend pass the same checks, and a start that is held has changed nothing.

use std::sync::Arc;

use crate::cluster::status::Status;
use crate::cluster::{dna, gate_file};
use crate::common::context::Context;
use crate::common::error::{Error, Result};
use crate::common::hold::{GateAnswer, Hold};
use crate::common::lock::Claim;
use crate::common::trigger;
use crate::common::values::DuringJobs;
use crate::common::version::or_empty;
use crate::jobs;
use crate::jobs::sinfo::JobId;
use crate::node::report::outlets;
use crate::node::report::snapshot::Snapshot;
use crate::node::tick::plan::Plan;
use crate::sys::{self, signals};
use crate::update::attempt;
use crate::update::decision::{Decision, Goal, Rest, Work, decide};
use crate::update::facts::Facts;

pub enum Admission {
    Go(Arc<Plan>, Claim),
    Held(Rest),
}

/// Does all that can block, and then makes the last check. Only local writes follow that check.
pub fn admit(cx: &Context, node: &mut Snapshot, goal: &Goal, work: &Work) -> Result<Admission> {
    let dna = dna::read_unless_head_node(cx)?;
    if yields_to_jobs(cx, goal, work) && jobs::ask_slurm_and_drop_ended_notes(cx)? {
        return Ok(Admission::Held(work.held(Hold::Job)));
    }
    if let Some(problem) = dna::problem(cx) {
        cx.log.warning(problem);
    }
    let plan = Plan::read(cx, node, goal, work, &dna)?;
    let is_through_gate =
        node.facts.gate == GateAnswer::Admitted && *goal != Goal::Forced && *work != Work::Mend;
    let stopped_by = if is_through_gate {
        report_and_reread_gate(cx, node, work, &plan)
    } else {
        reread_trigger(cx, node)
    };
    match stopped_by {
        Ok(None) => {}
        Ok(Some(why)) => return Ok(Admission::Held(why)),
        Err(error @ Error::Shared { .. }) => {
            node.note_unreadable_trigger(error);
            return Ok(Admission::Held(Rest::Unreadable));
        }
        Err(error) => return Err(error),
    }

    signals::catch_stop_requests().map_err(Error::Signals)?;
    let claim = Claim::take(cx)?;
    if let Some(why) = last_check(cx, goal, work)? {
        return Ok(Admission::Held(why));
    }
    cx.log.stop_holding_back();
    cx.log.info(format_args!("Decision: {work}"));
    Ok(Admission::Go(Arc::new(plan), claim))
}

/// What a tick with this goal would do now, for `status`, a dry run and the prolog. This neither
/// asks Slurm nor claims. A prolog gives its `own_job`.
pub fn foresee(
    cx: &Context,
    node: &Snapshot,
    goal: &Goal,
    own_job: Option<JobId>,
) -> Result<Decision> {
    let decision = decide(&node.facts, goal, sys::now());
    if let Decision::Start(work) = &decision
        && !attempt::is_supervised(&node.facts.record)
        && yields_to_jobs(cx, goal, work)
        && jobs::known(cx, own_job)?
    {
        return Ok(Decision::Rest(work.held(Hold::Job)));
    }
    Ok(decision)
}

/// The status that `status` and `doctor` show.
pub fn foresee_status(cx: &Context, node: &Snapshot) -> Result<Status> {
    let decision = foresee(cx, node, &Goal::Due, None)?;
    Ok(node.with_stored_fault(cx, node.status(cx, &decision)))
}

/// Jobs hold every mend that is not forced, but an update only under `"wait"`.
fn yields_to_jobs(cx: &Context, goal: &Goal, work: &Work) -> bool {
    match work {
        Work::Update(..) => cx.settings.during_jobs == DuringJobs::Wait,
        Work::Mend => *goal != Goal::Mend { ignores_jobs: true },
    }
}

/// The driver shuts the gate and then reads the reports. This is the reverse order, so either the
/// shut gate is seen here, or the start is seen there. Returns why the node may not start.
fn report_and_reread_gate(
    cx: &Context,
    node: &Snapshot,
    work: &Work,
    plan: &Plan,
) -> Result<Option<Rest>> {
    let started = Facts {
        record: plan.record(cx, &node.facts)?,
        ..node.facts.clone()
    };
    let status = node.status_with(cx, &started, &Decision::Start(work.clone()));
    let is_reported = outlets::start(cx, status)?.is_some_and(|reporting| reporting.finish(cx));
    let answer = match &started.trigger {
        Some(trigger) if is_reported => gate_file::ask(cx, trigger)?,
        _ => GateAnswer::Shut(Hold::Rollout),
    };
    let why = match answer {
        GateAnswer::Open | GateAnswer::Admitted => return Ok(None),
        GateAnswer::Shut(hold) => Rest::Held(hold),
        GateAnswer::Unsure => Rest::Postponed,
    };
    let version = or_empty(started.target());
    cx.log.info(format_args!(
        "{version} does not start after all: the gate has shut, or the start could not be reported"
    ));
    Ok(Some(why))
}

/// Returns why the work may not start, if its version is no longer published.
fn reread_trigger(cx: &Context, node: &Snapshot) -> Result<Option<Rest>> {
    // Only `mounts mend` gets here without a trigger, and it must work on hung storage.
    if let Some(before) = &node.facts.trigger
        && trigger::read(cx)?.version != before.version
    {
        cx.log.warning("The trigger has changed since it was read");
        return Ok(Some(Rest::Postponed));
    }
    Ok(None)
}

/// Reads the holds that can begin at any moment. The caller has the claim.
fn last_check(cx: &Context, goal: &Goal, work: &Work) -> Result<Option<Rest>> {
    if let Some(pause) = attempt::read_pause(cx)? {
        return Ok(Some(work.held(Hold::Pause(pause))));
    }
    if yields_to_jobs(cx, goal, work) && jobs::are_noted(cx) {
        return Ok(Some(work.held(Hold::Job)));
    }
    Ok(signals::stop_request().is_some().then_some(Rest::Postponed))
}
