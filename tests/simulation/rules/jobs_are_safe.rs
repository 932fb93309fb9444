//! No mend runs under a job, and the prolog keeps a job off a node that is unfit, and off no other.

use super::Moment;
use crate::cluster::{Cluster, MINUTE, name};
use crate::machine::Ran;
use crate::stand_ins::Deed;
use crate::truth::{Cause, top_of};

pub const MAX_REFUSALS: usize = 2;

checks! {
    MEND = "a mend runs under a job";
    ADMITS = "the prolog admits a job on a node that lacks the version or a mount";
    ADMITS_BEHIND_GATE = "the prolog admits a job on a node that has failed, because a rollout holds the fix";
    ADMITS_RETRYING = "the prolog admits a job on a node that is retrying after a failure";
    NO_TICK = "the prolog does not have a due update or retry run";
    SILENT = "the prolog lets a job start on an unfit node without a warning";
    WARNS = "the prolog warns on a node that has everything, or is held";
    REFUSES = "the prolog refuses a job without cause";
}

pub fn judge(cluster: &Cluster, moment: &Moment) {
    match *moment {
        Moment::Deed {
            node: index,
            cause,
            deed: Deed::Mending(directory),
            ..
        } => {
            let node = &cluster.nodes[index];
            // Without the hooks, only a `slurmstepd` would show a job that comes during the mend.
            let can_know =
                cluster.does_slurm_answer() && (cluster.shape.has_hooks || cause != Cause::Earlier);
            MEND.on_node(cluster, index, can_know, || {
                node.jobs.is_empty() || node.truth.mending == Some(top_of(directory))
            });
        }
        Moment::Prolog {
            node: index,
            ran,
            run,
        } => {
            judge_prolog(cluster, index, ran);
            let (node, others) = (
                &cluster.nodes[index],
                cluster.refusals.len() - usize::from(ran.code != 0),
            );
            // It waits for a failed node only if it could then refuse.
            let may_have_failed =
                node.truth.is_attempt_open || !cluster.lacking(node, &node.truth.mapped).is_empty();
            let may_wait = cluster.does_slurm_answer()
                && (others < MAX_REFUSALS || !may_have_failed)
                && node.truth.boot_version != cluster.published().map(name);
            if let Some(run) = run {
                NO_TICK.on_node(cluster, index, run.was_due && may_wait, || run.has_started);
            }
        }
        _ => {}
    }
}

fn judge_prolog(cluster: &Cluster, index: usize, ran: &Ran) {
    let code = ran.code;
    let (node, published) = (&cluster.nodes[index], cluster.published().map(name));
    let (truth, has_other_job) = (&node.truth, cluster.may_have_job(node));
    let is_behind_gate = cluster.has_gate() && truth.tried != published;
    let has_failed =
        truth.is_attempt_open && truth.boot_version.is_none() && node.checkpoint().is_empty();
    let is_held = node.is_paused
        || (is_behind_gate
            && !has_failed
            && (has_other_job || !cluster.lacks_mendable_mount(node)))
        || cluster.awaits_publish(node, 2 * MINUTE as i64)
        || (has_other_job && (node.settings.waits_for_jobs || cluster.has_version(node)));
    let is_retrying = node.is_in_attempt()
        && node.works_at == cluster.published()
        && truth.tries.first_failed_at.is_some()
        && !truth.was_killed;
    let is_powerless = (node.tick.is_some() && !is_retrying)
        || !cluster.does_slurm_answer()
        || (cluster.refusals.len() >= MAX_REFUSALS && code == 0);
    let is_fit = cluster.is_complete(node) || truth.boot_version == published;
    let check = if is_retrying {
        ADMITS_RETRYING
    } else if is_behind_gate && has_failed {
        ADMITS_BEHIND_GATE
    } else {
        ADMITS
    };
    check.on_node(cluster, index, !is_fit && !is_held && !is_powerless, || {
        code != 0
    });
    SILENT.on_node(cluster, index, !is_fit && !is_held && code == 0, || {
        ran.text.contains("warning")
    });

    let is_troubled = truth.is_attempt_open
        || truth.was_killed
        || !cluster.lacking(node, &truth.mapped).is_empty();
    let is_only_a_refresh = truth.boot_version == published && !truth.was_killed;
    let may_refuse = !node.is_paused
        && is_troubled
        && !is_only_a_refresh
        && cluster.refusals.len() <= MAX_REFUSALS;
    REFUSES.on_node(cluster, index, !may_refuse, || code == 0);
    let is_at_rest = node.tick.is_none() && !is_troubled && cluster.has_exact_mounts(node);
    let has_nothing_to_do = node.is_paused || is_behind_gate || cluster.has_finished(node);
    WARNS.on_node(
        cluster,
        index,
        is_at_rest && has_nothing_to_do && !truth.has_been_run_by_hand,
        || !ran.text.contains("warning"),
    );
}
