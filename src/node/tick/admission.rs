//! The one way to start work. An update and a mend pass the same checks, and a start that is held has changed nothing.

use std::sync::Arc;

use crate::cluster::status::Status;
use crate::cluster::{dna, gate_file};
use crate::common::context::Context;
use crate::common::error::{Error, Result};
use crate::common::hold::Hold;
use crate::common::lock::Claim;
use crate::common::values::DuringJobs;
use crate::common::version::or_empty;
use crate::common::{identity, trigger};
use crate::jobs;
use crate::jobs::sinfo::JobId;
use crate::node::report::reporter::Reporting;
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

/// What the slow questions, to the gate and about jobs, have come to.
enum Permit {
    Free,
    /// A rollout's gate lets this node through, and must be read again once the node has reported.
    ThroughGate,
    Refused(Rest),
}

/// Does all that can block, and then makes the last check. Only local writes follow that check.
pub fn admit(cx: &Context, node: &Snapshot, goal: &Goal, work: &Work) -> Result<Admission> {
    let dna = dna::read_unless_head_node(cx)?;
    let permit = ask(cx, node, goal, work, || jobs::ask_slurm(cx))?;
    if let Permit::Refused(why) = permit {
        return Ok(Admission::Held(why));
    }
    if let Some(problem) = dna::problem(cx) {
        cx.log.warning(problem);
    }
    let plan = Plan::read(cx, node, goal, work, &dna)?;
    let stopped_by = match permit {
        Permit::ThroughGate => report_and_reread_gate(cx, node, work, &plan)?,
        _ => reread_trigger(cx, node),
    };
    if let Some(why) = stopped_by {
        return Ok(Admission::Held(why));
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
        && let Permit::Refused(why) = ask(cx, node, goal, work, || jobs::known(cx, own_job))?
    {
        return Ok(Decision::Rest(why));
    }
    Ok(decision)
}

/// The status that `status` and `doctor` show.
pub fn foresee_status(cx: &Context, node: &Snapshot) -> Result<Status> {
    let decision = foresee(cx, node, &Goal::Due, None)?;
    Ok(node.with_stored_fault(cx, node.status(cx, &decision)))
}

/// The gate comes first, so that the nodes which it holds cost slurmctld nothing.
fn ask(
    cx: &Context,
    node: &Snapshot,
    goal: &Goal,
    work: &Work,
    has_job: impl FnOnce() -> Result<bool>,
) -> Result<Permit> {
    // A node that has started a version goes on retrying it, even after a halt.
    let is_first_attempt = work
        .version()
        .is_some_and(|version| node.facts.attempt_at(version).is_none());
    let permit = if is_first_attempt && *goal != Goal::Forced {
        read_gate(cx, node)?
    } else {
        Permit::Free
    };
    if !matches!(permit, Permit::Refused(_)) && yields_to_jobs(cx, goal, work) && has_job()? {
        return Ok(Permit::Refused(work.held(Hold::Job)));
    }
    Ok(permit)
}

/// Jobs hold every mend that is not forced, but an update only under `"wait"`.
fn yields_to_jobs(cx: &Context, goal: &Goal, work: &Work) -> bool {
    match work {
        Work::Update(..) => cx.settings.during_jobs == DuringJobs::Wait,
        Work::Mend => *goal != Goal::Mend { ignores_jobs: true },
    }
}

/// A gate answers only for a trigger that was the same before it was read and after.
fn read_gate(cx: &Context, node: &Snapshot) -> Result<Permit> {
    let refused = |hold| Ok(Permit::Refused(Rest::Held(hold)));
    let read = match gate_file::read_usable(cx) {
        Err(error @ Error::Shared { .. }) => {
            return refused(Hold::UnreadableGate(error.to_string()));
        }
        read => read?,
    };
    match (&node.facts.trigger, &read.trigger) {
        (Some(before), Some(after)) if before.is_same_publish(after) => {}
        _ => return Ok(Permit::Refused(Rest::Postponed)),
    }
    if read.holds(&identity::name(cx)) {
        return refused(Hold::Rollout);
    }
    Ok(if read.governing().is_some() {
        Permit::ThroughGate
    } else {
        Permit::Free
    })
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
    let is_reported =
        Reporting::start_if_changed(cx, status)?.is_some_and(|reporting| reporting.finish(cx));
    let permit = if is_reported {
        read_gate(cx, node)?
    } else {
        Permit::Refused(Rest::Held(Hold::Rollout))
    };
    let Permit::Refused(why) = permit else {
        return Ok(None);
    };
    cx.log.info(format_args!(
        "The start of {} is taken back",
        or_empty(work.version())
    ));
    Ok(Some(why))
}

/// Returns why the work may not start, if its version is no longer seen to be published.
fn reread_trigger(cx: &Context, node: &Snapshot) -> Option<Rest> {
    // Only `mounts mend` gets here without a trigger, and it must work on hung storage.
    let before = node.facts.trigger.as_ref()?;
    match trigger::read(cx) {
        Ok(after) if after.version == before.version => return None,
        Ok(_) => cx.log.warning("The trigger has changed since it was read"),
        Err(error) => cx.log.warning(error),
    }
    Some(Rest::Postponed)
}

/// Reads the holds that can begin at any moment. The caller has the claim.
fn last_check(cx: &Context, goal: &Goal, work: &Work) -> Result<Option<Rest>> {
    if let Ok(Some(pause)) = attempt::pause_file(cx).load_unless_damaged()?
        && pause.holds_at(sys::now())
    {
        return Ok(Some(work.held(Hold::Pause(pause))));
    }
    if yields_to_jobs(cx, goal, work) && jobs::are_noted(cx) {
        return Ok(Some(work.held(Hold::Job)));
    }
    Ok(signals::stop_request().is_some().then_some(Rest::Postponed))
}
