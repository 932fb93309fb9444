//! Nothing is green without cause, and no node that should count is left out.

use serde_json::Value;

use super::{Claim, Command, Moment};
use crate::cluster::{Cluster, MINUTE, name};
use crate::history::NodeKind;
use crate::node::{LOG, Node};
use crate::slurm::SlurmState;
use crate::stand_ins::SHARED;
use crate::storage::{CONSTANT, Kernel};
use crate::truth::{Cause, End, Run, Standing};

checks! {
    VERSION = "up-to-date without the version";
    MID_UPDATE = "up-to-date in the middle of an update, or after a kill there";
    MOUNT = "up-to-date without a mount";
    SCRIPT = "up-to-date without its script";
    OK_MOUNT = "a mount is ok and is not there";
    HUNG = "a hung mount is ok after a heartbeat";
    METRICS = "the metrics say up-to-date without cause";
    FORCE = "`check --force` exits 0 and has not run";
    TICK = "a tick exits 0 on a node that has failed";
    NO_STORAGE = "`status` passes a node whose shared directory is not mounted";
    FALSE_FAILURE = "a node that has everything is not up to date";
    LOGGED = "a tick's result is missing from the log";
    DNA = "`dna share` exits 0 without the dna";
    RUNNING_NODE = "converged without a running node";
    POOL = "converged without a pool's nodes";
    FAILED_AND_DOWN = "converged without a node that has failed and is down";
    ALL_DOWN = "converged with every node down";
    STILL_REPORTS = "converged although every node is down, and one of them still reports";
    UNREGISTERED = "converged on the report of the instance before";
    NO_SLURM = "converged although Slurm does not answer";
    FLEET_MOUNTS = "`fleet mounts` exits 0 although a node lacks a mount";
}

pub fn judge(cluster: &Cluster, moment: &Moment) {
    match *moment {
        Moment::Ran { node, run } => {
            if let End::Exited(code) = run.end {
                judge_status(cluster, node, run);
                judge_tick(cluster, node, run, code);
            } else {
                let lacks_version = !cluster.has_version(&cluster.nodes[node]);
                MID_UPDATE.on_node(
                    cluster,
                    node,
                    lacks_version && run.cause != Cause::Earlier,
                    || run.status(&cluster.nodes[node]).1["has_target"] == false,
                );
            }
        }
        Moment::Asked { claims } => judge_fleet(cluster, claims),
        Moment::DnaShared { code } => {
            let dna = cluster
                .published()
                .map(|version| cluster.dna("compute", version).to_string());
            let is_shared =
                dna.is_none_or(|dna| cluster.shared.read("dna/compute-dna.json").trim() == dna);
            DNA.on_fleet(cluster, true, || code != 0 || is_shared);
        }
        Moment::Ended => judge_without_storage(cluster),
        _ => {}
    }
}

/// The mount point of the shared directory is an empty directory.
fn judge_without_storage(cluster: &Cluster) {
    for index in cluster.running().into_iter().take(1) {
        let node = &cluster.nodes[index];
        NO_STORAGE.on_node(cluster, index, node.truth.tried.is_some(), || {
            node.disk().remove(SHARED);
            std::fs::create_dir(node.disk().path(SHARED)).unwrap();
            node.machine.run("status").code == 3
        });
    }
}

fn judge_tick(cluster: &Cluster, index: usize, run: &Run, code: i32) {
    let node = &cluster.nodes[index];
    let is_forced = run.cause == Cause::Force && cluster.published().is_some();
    FORCE.on_node(cluster, index, is_forced, || code != 0 || run.has_completed);
    if node.is_mend_by_hand {
        return;
    }
    LOGGED.on_node(cluster, index, true, || {
        node.disk().read(LOG).contains("completed with exit code")
    });
    METRICS.on_node(
        cluster,
        index,
        !cluster.is_complete(node) && code != 3,
        || {
            !node
                .disk()
                .read("metrics")
                .contains("state{state=\"up-to-date\"} 1")
        },
    );
    let is_held = cluster.may_be_held(node);
    let has_failed = cluster.standing_of(index) == Some(Standing::Failed)
        && run.cause == Cause::Timer
        && !is_held;
    TICK.on_node(cluster, index, has_failed, || code != 0);
}

fn judge_status(cluster: &Cluster, index: usize, run: &Run) {
    let (node, standing) = (&cluster.nodes[index], cluster.standing_of(index));
    let is_not_green = || {
        let (code, status) = run.status(node);
        status["state"] != "up-to-date"
            && status["has_target"] != true
            && (*code != 0 || status["state"] == "paused")
    };
    let has_mounts = cluster
        .published()
        .is_none_or(|version| cluster.has_mounts(node, &name(version)));
    VERSION.on_node(cluster, index, !cluster.has_version(node), is_not_green);
    MOUNT.on_node(cluster, index, !has_mounts, is_not_green);
    SCRIPT.on_node(cluster, index, !cluster.has_script(node), is_not_green);
    let ok_mounts = || {
        let mounts = run.status(node).1["mounts"]
            .as_array()
            .into_iter()
            .flatten();
        mounts.filter(|it| it["status"] == "ok").collect::<Vec<_>>()
    };
    OK_MOUNT.on_node(
        cluster,
        index,
        !cluster.lacking(node, &node.truth.mapped).is_empty(),
        || {
            let kernel = Kernel::read(node.disk());
            let is_there = |ok: &&Value| {
                let mount = kernel.at(ok["directory"].as_str().unwrap());
                mount.is_some_and(|it| {
                    it.filesystem
                        .starts_with(ok["filesystem"].as_str().unwrap())
                })
            };
            ok_mounts().iter().all(is_there)
        },
    );
    let was_asked = node
        .truth
        .hung
        .is_some_and(|(_, since)| cluster.now() > since + 31 * MINUTE);
    HUNG.on_node(cluster, index, was_asked, || {
        ok_mounts().iter().all(|it| it["directory"] != CONSTANT.0)
    });
    let has_just_succeeded =
        standing == Some(Standing::Has) && run.has_completed && !node.is_paused;
    FALSE_FAILURE.on_node(cluster, index, has_just_succeeded, || {
        let (code, status) = run.status(node);
        *code == 0 && status["state"] == "up-to-date"
    });
}

fn judge_fleet(cluster: &Cluster, claims: &dyn Fn() -> Vec<Claim>) {
    let (publish, now) = (Some(cluster.publishes.len()), cluster.now());
    let is_red = || claims().iter().all(|(_, is_green)| !is_green);
    let is_seen = |node: &&Node| {
        let lifetime = if node.is_login() { 8 } else { 66 } * MINUTE;
        node.truth.completed == publish && now <= node.truth.ticked_at + lifetime
    };
    let is_up =
        |node: &&Node| !node.is_login() && cluster.slots[node.place].state == SlurmState::Up;
    let running = cluster.running().into_iter().map(|it| &cluster.nodes[it]);
    let up: Vec<_> = running.filter(is_up).collect();
    RUNNING_NODE.on_fleet(cluster, !up.iter().all(is_seen), is_red);

    let in_pool = |pool| {
        cluster
            .nodes
            .iter()
            .filter(|it| it.kind == NodeKind::Pool(pool))
            .filter(is_seen)
            .count()
    };
    POOL.on_fleet(
        cluster,
        (0..2).any(|pool| in_pool(pool) < cluster.pool_counts[pool]),
        is_red,
    );

    let mut failed = cluster
        .current_words()
        .filter(|it| it.standing == Standing::Failed)
        .map(|it| &cluster.nodes[it.instance]);
    let is_down = |node: &Node| {
        !node.is_login() && matches!(cluster.slots[node.place].state, SlurmState::Down(_))
    };
    FAILED_AND_DOWN.on_fleet(cluster, failed.any(is_down), is_red);

    let is_newly_down = cluster
        .slots
        .iter()
        .any(|it| it.is_down() && it.since > cluster.published_at());
    let has_no_report = cluster
        .current_words()
        .all(|it| cluster.nodes[it.instance].is_login() || is_down(&cluster.nodes[it.instance]));
    ALL_DOWN.on_fleet(
        cluster,
        up.is_empty() && is_newly_down && has_no_report,
        is_red,
    );
    let still_reports = |index: usize| {
        let node = &cluster.nodes[index];
        is_down(node)
            && cluster.standing_of(index).is_some()
            && now <= node.truth.ticked_at + MINUTE
    };
    STILL_REPORTS.on_fleet(
        cluster,
        up.is_empty() && cluster.running().into_iter().any(still_reports),
        is_red,
    );
    UNREGISTERED.on_fleet(
        cluster,
        cluster
            .slots
            .iter()
            .any(|it| it.state == SlurmState::Unregistered),
        is_red,
    );
    NO_SLURM.on_fleet(cluster, !cluster.does_slurm_answer(), is_red);

    let lacks_mount =
        cluster.published().is_some() && up.iter().any(|it| it.truth.fully_mounted != publish);
    FLEET_MOUNTS.on_fleet(cluster, lacks_mount, || {
        !claims().contains(&(Command::Mounts, true))
    });
}
