//! A rollout spends one node: one compute node, and one of each login pool, at a time until one of
//! their own has succeeded, and none after a failure.

use super::Moment;
use crate::cluster::{Cluster, name};
use crate::node::Node;
use crate::rollout::Rollout;
use crate::truth::Standing;

checks! {
    SECOND_COMPUTE = "a second compute node starts before one has succeeded";
    SECOND_LOGIN = "a second node of a pool starts before one has succeeded";
    AFTER_FAILURE = "a node is admitted after a failure";
    BATCH = "more nodes update at once than the batch allows";
    POOR_CANARY = "a dynamic or login node is the canary although a static one is idle";
    FALSE_CANARY = "a canary has succeeded without the version or its mounts";
}

pub fn judge(cluster: &Cluster, moment: &Moment) {
    match *moment {
        Moment::Start { node, cause } => {
            if let Some(rollout) = cluster.gated_start(node, cause) {
                judge_start(cluster, rollout, node);
            }
        }
        Moment::Pass { said } => {
            if let Some(rollout) = &cluster.rollout {
                judge_pass(cluster, rollout, said);
            }
        }
        _ => {}
    }
}

/// It has tried the version, and has it. With `mend_mounts` off, that is all that it can do.
pub fn has_succeeded(cluster: &Cluster, rollout: &Rollout, node: &Node) -> bool {
    let version = rollout.version.map(name);
    let cannot_mend = node.settings.never_mends && cluster.has_version(node);
    version.is_some()
        && node.truth.boot_version != version
        && (node.truth.completed >= Some(rollout.publish) || cannot_mend)
}

/// One that was lost, had booted with the version, or has a job in the way of its mend, makes room for another.
fn makes_room(rollout: &Rollout, node: &Node) -> bool {
    let truth = &node.truth;
    node.is_terminated
        || truth.was_killed
        || truth.completed >= Some(rollout.publish)
        || truth.owed_under_job == rollout.version.map(name)
}

/// Notes what the driver could know at this pass. A start is judged by that, because it was admitted then.
pub fn note_pass(cluster: &Cluster, rollout: &mut Rollout) {
    let all = 0..cluster.nodes.len();
    let succeeded: Vec<_> = all
        .filter(|it| has_succeeded(cluster, rollout, &cluster.nodes[*it]))
        .collect();
    rollout.succeeded.extend(succeeded);
    let trying = rollout
        .trying
        .iter()
        .copied()
        .filter(|it| !makes_room(rollout, &cluster.nodes[*it]));
    rollout.trying = trying.collect();
    rollout.at_work = rollout
        .starters
        .iter()
        .filter(|it| cluster.nodes[**it].is_in_attempt())
        .count();
    rollout.has_met_failure = cluster.has_any_failed();
    let may_be_waited_for = |node: &Node| {
        let is_proven = rollout
            .succeeded
            .iter()
            .any(|it| node.is_peer_of(&cluster.nodes[*it]));
        let is_held = |it: &Node| it.is_paused || cluster.may_have_job(it);
        let held_peers = cluster
            .nodes
            .iter()
            .filter(|it| node.is_peer_of(it) && is_held(it));
        // A pool's last node can go with the gate, unless it has to be the canary.
        let may_go_alone = node.is_login() && !rollout.succeeded.is_empty();
        !is_proven && held_peers.count() > usize::from(may_go_alone)
    };
    if cluster.nodes.iter().any(may_be_waited_for) {
        rollout.passes = 0;
    }
}

fn judge_start(cluster: &Cluster, rollout: &Rollout, index: usize) {
    let node = &cluster.nodes[index];
    let is_peer = |other: &usize| node.is_peer_of(&cluster.nodes[*other]);
    let is_known = |other: &usize| {
        rollout
            .lifted_for
            .as_ref()
            .is_none_or(|known| known.contains(other))
    };
    let check = if node.is_login() {
        SECOND_LOGIN
    } else {
        SECOND_COMPUTE
    };
    check.on_fleet(
        cluster,
        is_known(&index) && !rollout.succeeded.iter().any(is_peer),
        || {
            !rollout
                .trying
                .iter()
                .any(|it| *it != index && is_peer(it) && is_known(it))
        },
    );
    if rollout.lifted_for.is_some() {
        return;
    }
    let is_static = |node: &Node| !node.is_login() && !cluster.shape.are_dynamic[node.place];
    let is_fit = |other: usize| {
        let node = &cluster.nodes[other];
        is_static(node)
            && node.jobs.is_empty()
            && node.idle_since < rollout.started_at
            && node.truth.boot_version != rollout.version.map(name)
            && cluster.standing_of(other) == Some(Standing::Behind)
            && !rollout.excused.contains(&other)
    };
    let is_chosen =
        rollout.canary.is_none() && rollout.starters.is_empty() && !rollout.has_canary_passed;
    POOR_CANARY.on_fleet(
        cluster,
        is_chosen && cluster.running().into_iter().any(is_fit),
        || is_static(node),
    );
    AFTER_FAILURE.on_fleet(cluster, true, || !rollout.has_met_failure);
    let live = cluster
        .nodes
        .iter()
        .filter(|it| it.truth.ticked_at >= cluster.publishes[rollout.publish - 1].1);
    let batch = rollout.batch.unwrap_or((live.count() / 2).max(1));
    BATCH.on_fleet(cluster, rollout.has_canary_passed, || {
        rollout.at_work < batch
    });
}

fn judge_pass(cluster: &Cluster, rollout: &Rollout, said: &str) {
    let has_passed = said.contains("The canary has succeeded") && !rollout.has_canary_passed;
    let is_tried = || {
        cluster
            .nodes
            .iter()
            .any(|it| has_succeeded(cluster, rollout, it))
    };
    FALSE_CANARY.on_fleet(cluster, has_passed && rollout.version.is_some(), is_tried);
}
