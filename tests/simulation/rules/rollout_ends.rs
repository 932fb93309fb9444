//! A rollout halts at a failure and for no less, and lifts its gate once it has nothing left to protect.

use super::Moment;
use super::rollout_spends_one::has_succeeded;
use crate::cluster::{Cluster, MINUTE, name};
use crate::rollout::Rollout;
use crate::truth::Standing;

checks! {
    GOES_ON = "a rollout goes on although a node has failed";
    STALLS = "a rollout of a good version stalls or halts on a sound fleet";
    CROWD = "the gate is lifted for more stragglers than a batch has nodes";
    HIDDEN = "`fleet` does not show a rollout that has halted";
    NO_DRIVER = "`fleet` does not say that a rollout has no driver";
    EARLY = "the gate is lifted while a node waits for it, or is at work";
    UNPROVEN = "the gate is lifted for two nodes, of whose own none has succeeded";
}

pub fn judge(cluster: &Cluster, moment: &Moment) {
    let is_at_work = |it: &&Rollout| {
        it.version.is_some() && it.version == cluster.published() && cluster.does_slurm_answer()
    };
    let Some(rollout) = cluster.rollout.as_ref().filter(is_at_work) else {
        return;
    };
    match moment {
        Moment::Pass { said } => judge_pass(cluster, rollout, said),
        Moment::Asked { .. } => {
            let is_orphaned =
                cluster.driver.is_none() && !rollout.is_halted && rollout.lifted_for.is_none();
            NO_DRIVER.on_fleet(cluster, is_orphaned, || {
                cluster
                    .head
                    .run("fleet")
                    .text
                    .contains("no driver is running")
            });
        }
        _ => {}
    }
}

fn judge_pass(cluster: &Cluster, rollout: &Rollout, said: &str) {
    let has_halted = said.contains("No further node starts");
    GOES_ON.on_fleet(cluster, cluster.has_any_failed(), || has_halted);
    HIDDEN.on_fleet(cluster, has_halted, || {
        let shown = &cluster.head.json("fleet").1["rollout"];
        shown["version"].as_str() == rollout.version.map(name).as_deref()
            && !shown["halted"].is_null()
    });

    // Each pass on a sound fleet admits a node or ends the rollout, but for the first, and one after
    // each canary. A straggler keeps its place for three minutes.
    let stragglers = rollout.stragglers.len();
    let most_passes = 2 * cluster.nodes.len() + 2 + 5 * stragglers;
    STALLS.on_fleet(cluster, rollout.is_sound && stragglers <= 1, || {
        !has_halted && rollout.passes <= most_passes
    });
    let is_crowd = rollout.batch.is_some_and(|batch| stragglers > batch);
    CROWD.on_fleet(cluster, rollout.is_sound && is_crowd, || cluster.has_gate());
    if said.contains("the gate is lifted") {
        judge_lift(cluster, rollout);
    }
}

fn judge_lift(cluster: &Cluster, rollout: &Rollout) {
    let nodes = &cluster.nodes;
    let is_ticking = |index: &usize| {
        let node = &nodes[*index];
        cluster.now() <= node.truth.ticked_at + MINUTE
            && node.truth.boot_version != rollout.version.map(name)
    };
    let ticking: Vec<_> = cluster.running().into_iter().filter(is_ticking).collect();
    let is_behind = |index: &usize| cluster.standing_of(*index) == Some(Standing::Behind);
    for index in &ticking {
        let is_at_work = cluster.standing_of(*index) == Some(Standing::Applying)
            && nodes[*index].is_in_attempt();
        let is_waiting = is_behind(index)
            && !rollout.excused.contains(index)
            && !cluster.awaits_publish(&nodes[*index], 2 * MINUTE as i64);
        EARLY.on_fleet(cluster, true, || !is_waiting && !is_at_work);

        let is_peer = |other: &&usize| nodes[*index].is_peer_of(&nodes[**other]);
        let is_proven = (0..nodes.len()).any(|it| {
            is_peer(&&it)
                && (rollout.succeeded.contains(&it) || has_succeeded(cluster, rollout, &nodes[it]))
        });
        UNPROVEN.on_fleet(cluster, is_behind(index) && !is_proven, || {
            ticking
                .iter()
                .filter(is_peer)
                .filter(|it| is_behind(it))
                .count()
                == 1
        });
    }
}
