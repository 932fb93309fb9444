//! A good version turns green within ten minutes, and a fleet whose faults have stopped converges for good.

use super::{Command, Moment};
use crate::cluster::{Cluster, MINUTE, name};
use crate::history::NodeKind;
use crate::node::SITE;
use crate::slurm::SlurmState;
use crate::stand_ins::{Actor, Deed};
use crate::storage::{Kernel, Line};
use crate::truth::{Cause, End, Standing};

checks! {
    NOT_GREEN = "not green ten minutes after every running node had the version";
    AFTER_GONE = "not green because of a node that is gone and no longer matters";
    LONG_DOWN = "not green because of nodes that were down before the publish";
    NEVER = "the fleet does not converge";
    REBOOT = "a reboot gives a converged node other mounts";
    LATE_MEND = "a mend does not follow at the next tick";
    LATE_UNMOUNT = "a filesystem that an update has removed stays mounted";
    WRONG_LINES = "an update leaves /etc/fstab with other lines than its version has";
    GATED_MEND = "a rollout holds the mend of the version before";
    SLEEP = "an update waits for the closing sleep";
}

pub fn judge(cluster: &Cluster, moment: &Moment) {
    match *moment {
        Moment::Asked { claims }
            if cluster
                .whole_since
                .is_some_and(|it| cluster.now() >= it + 10 * MINUTE) =>
        {
            let is_any_gone = cluster
                .current_words()
                .any(|it| it.standing != Standing::Has);
            let check = match () {
                () if is_all_down(cluster) => LONG_DOWN,
                () if is_any_gone => AFTER_GONE,
                () => NOT_GREEN,
            };
            for (command, is_green) in claims() {
                check.on_fleet(cluster, command == Command::Fleet, || is_green);
            }
        }
        Moment::Deed {
            node,
            actor: Actor::Attempt,
            deed: deed @ (Deed::Began(_) | Deed::SleptAfterChef),
            ..
        } => {
            SLEEP.on_node(cluster, node, true, || {
                !matches!(deed, Deed::SleptAfterChef)
            });
        }
        Moment::Ran { node: index, run }
            if run.cause == Cause::Timer && run.end == End::Exited(0) =>
        {
            let node = &cluster.nodes[index];
            let may_mend =
                node.fault.is_none() && !node.settings.never_mends && node.jobs.is_empty();
            let is_behind_gate = cluster.has_gate() && cluster.is_untried(node);
            let check = if is_behind_gate {
                GATED_MEND
            } else {
                LATE_MEND
            };
            check.on_node(cluster, index, may_mend, || {
                !cluster.lacks_mendable_mount(node)
            });
            judge_leftovers(cluster, index);
        }
        Moment::Ended => judge_end(cluster),
        _ => {}
    }
}

fn judge_leftovers(cluster: &Cluster, index: usize) {
    let node = &cluster.nodes[index];
    let is_tidied = cluster.has_applied_cleanly(node)
        && cluster.is_complete(node)
        && cluster.may_mend(node)
        && node.fault.is_none()
        && !node.truth.has_lost_a_mapping;
    LATE_UNMOUNT.on_node(
        cluster,
        index,
        is_tidied && !node.truth.has_had_covered_mount,
        || !cluster.has_extra_mount(node),
    );
    WRONG_LINES.on_node(cluster, index, is_tidied, || {
        let lines = Line::read_all(node.disk())
            .into_iter()
            .filter(|it| it.directory != SITE);
        let mut listed: Vec<_> = lines
            .map(|it| (it.directory.clone(), it.filesystem()))
            .collect();
        listed.sort();
        listed == Vec::from_iter(cluster.storage(&node.truth.mapped).clone())
    });
}

fn is_all_down(cluster: &Cluster) -> bool {
    cluster.slots.iter().any(|it| it.is_down())
        && cluster.slots.iter().all(|it| it.state != SlurmState::Up)
}

/// Every running node has the version and ticks, every pool is full, and no node that is gone may have stumbled unanswered.
pub fn is_whole(cluster: &Cluster) -> bool {
    let running = cluster.running();
    let has_it = |index: usize| cluster.standing_of(index) == Some(Standing::Has);
    let is_ticking = |index: usize| cluster.now() <= cluster.nodes[index].truth.ticked_at + MINUTE;
    let in_pool = |pool| {
        running
            .iter()
            .filter(|it| cluster.nodes[**it].kind == NodeKind::Pool(pool))
            .count()
    };
    let is_answered = |index: usize| {
        let node = &cluster.nodes[index];
        let is_down =
            !node.is_login() && matches!(cluster.slots[node.place].state, SlurmState::Down(_));
        let is_vouched_for =
            (0..cluster.nodes.len()).any(|it| cluster.nodes[it].kind == node.kind && has_it(it));
        !is_down && (is_vouched_for || !cluster.has_kind(node.kind))
    };
    let is_clean = |standing| matches!(standing, Standing::Has | Standing::Behind);
    // A fleet that has gone down altogether needs its replacements, unless that was before the publish.
    // An instance that ended in mid-attempt cannot be told from one that is still at work, unless it is powered down.
    let is_long_down = |place: usize| {
        let last = cluster.places[place].map(|it| &cluster.nodes[it]);
        cluster.slots[place].since + MINUTE < cluster.published_at()
            && last.is_none_or(|it| {
                cluster.slots[place].state == SlurmState::DownAndPoweredDown
                    || (it.is_terminated && !it.settings.waits_for_jobs && !it.truth.was_killed)
            })
    };
    let mut down = (0..cluster.slots.len()).filter(|it| cluster.slots[*it].is_down());
    cluster.does_slurm_answer()
        && running.iter().all(|it| has_it(*it) && is_ticking(*it))
        && (0..2).all(|pool| in_pool(pool) >= cluster.pool_counts[pool])
        && cluster
            .slots
            .iter()
            .all(|it| it.state != SlurmState::Unregistered)
        && cluster
            .current_words()
            .all(|it| is_clean(it.standing) || is_answered(it.instance))
        && (!is_all_down(cluster) || down.all(is_long_down))
}

fn judge_end(cluster: &Cluster) {
    let has_converged = cluster.head.run("fleet").code == 0;
    NEVER.on_fleet(cluster, true, || has_converged);
    let version = name(cluster.published().unwrap());
    for index in cluster.running() {
        let node = &cluster.nodes[index];
        REBOOT.on_node(cluster, index, has_converged, || {
            Kernel::boot(node.disk());
            let is_wanted = |directory: &String| {
                directory == SITE
                    || cluster.storage(&version).contains_key(directory)
                    || node.truth.drifted.contains(directory)
            };
            cluster.has_mounts(node, &version)
                && Kernel::read(node.disk())
                    .mounts
                    .iter()
                    .all(|it| is_wanted(&it.directory))
        });
    }
}
