//! Nothing starts past a gate, a halt, a pause or a job that it must wait for, and nothing runs without need.

use super::Moment;
use crate::cluster::{Cluster, MINUTE, name};
use crate::stand_ins::Deed;
use crate::truth::{Cause, Standing};

checks! {
    PAUSE = "work starts on a paused node";
    JOB = "an update starts under a job that it must wait for";
    TAKEN_BACK = "a new node is taken back to an old publish";
    HALTED_VERSION = "a halted version starts again";
    HALT = "a node starts past a halt";
    GATE = "a node starts past a gate";
    AGAIN = "the action runs again on a node that has the version";
    NO_BACKOFF = "a node that has failed for a quarter of an hour still retries at every tick";
    DRIFT = "a tick mends a node that had all its mounts at this publish";
    NOT_ADOPTED = "a compute node that booted with the version runs the action";
}

pub fn judge(cluster: &Cluster, moment: &Moment) {
    match *moment {
        Moment::Start { node, cause } => judge_start(cluster, node, cause),
        Moment::Deed {
            node: index,
            cause,
            deed: Deed::Mending(_),
            ..
        } if cause != Cause::Earlier => {
            PAUSE.on_node(cluster, index, true, || !cluster.nodes[index].is_paused);
            let is_unasked = cause != Cause::Mend
                && cause != Cause::Force
                && !cluster.nodes[index].truth.has_been_run_by_hand;
            DRIFT.on_node(cluster, index, is_unasked, || {
                cluster.standing_of(index) != Some(Standing::Has)
            });
        }
        _ => {}
    }
}

fn judge_start(cluster: &Cluster, index: usize, cause: Cause) {
    let (node, version) = (&cluster.nodes[index], cluster.published().unwrap());
    let (truth, is_first) = (
        &node.truth,
        cause != Cause::Force && !cluster.may_retry(node, &name(version)),
    );
    PAUSE.on_node(cluster, index, true, || !node.is_paused);
    JOB.on_node(
        cluster,
        index,
        node.settings.waits_for_jobs && cluster.does_slurm_answer(),
        || node.jobs.is_empty(),
    );
    let is_new = is_first
        && truth.tried.is_none()
        && truth.may_have_tried.is_empty()
        && truth.boot_version.is_some();
    TAKEN_BACK.on_node(cluster, index, is_new, || {
        !cluster.awaits_publish(node, -(MINUTE as i64))
    });
    let could_adopt =
        is_new && !node.is_login() && !node.settings.never_adopts && !truth.has_been_mended;
    NOT_ADOPTED.on_node(cluster, index, could_adopt, || {
        truth.boot_version != Some(name(version))
    });
    let standing = cluster.standing_of(index);
    let is_undisturbed = cause != Cause::Force && !truth.has_been_run_by_hand;
    AGAIN.on_node(cluster, index, is_undisturbed, || {
        standing != Some(Standing::Has)
    });
    let tries = &truth.tries;
    let has_long_failed = standing == Some(Standing::Failed)
        && tries
            .first_failed_at
            .is_some_and(|it| tries.last_began_at > it + 16 * MINUTE);
    NO_BACKOFF.on_node(
        cluster,
        index,
        is_undisturbed && has_long_failed && !truth.was_killed,
        || cluster.now() + 10 > tries.last_began_at + 2 * MINUTE,
    );
    if let Some(rollout) = cluster.rollout.as_ref().filter(|_| is_first) {
        HALTED_VERSION.on_node(cluster, index, true, || !rollout.halted.contains(&version));
    }
    if let Some(rollout) = cluster
        .gated_start(index, cause)
        .filter(|it| it.lifted_for.is_none())
    {
        let is_canary = rollout.canary.as_ref().is_none_or(|it| *it == node.name);
        HALT.on_node(cluster, index, true, || !rollout.is_halted);
        GATE.on_node(cluster, index, true, || {
            rollout.has_had_a_pass && (is_canary || rollout.has_canary_passed)
        });
    }
}
