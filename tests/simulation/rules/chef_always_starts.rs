//! Chef always starts. No mount, mend or edit of /etc/fstab keeps a due update from it.

use super::Moment;
use crate::cluster::{Cluster, MINUTE, name};
use crate::stand_ins::Block;
use crate::truth::{End, Standing};

checks! {
    NOT_STARTED = "a due update does not start";
    NO_CHEF = "an attempt does not get as far as Chef";
    NO_WAY = "a new version waits for Chef's retries, a mend or a mount";
    CUT_OFF = "an attempt is cut off although no other version is published";
}

pub fn judge(cluster: &Cluster, moment: &Moment) {
    match *moment {
        Moment::Ran { node: index, run } if run.end != End::Killed => {
            let node = &cluster.nodes[index];
            let has_adopted = || {
                let version = cluster.published().map(name);
                !node.is_login()
                    && node.truth.boot_version == version
                    && Some(node.checkpoint()) == version
            };
            let is_held_since =
                node.is_paused || (node.settings.waits_for_jobs && !node.jobs.is_empty());
            NOT_STARTED.on_node(cluster, index, run.was_due && !is_held_since, || {
                run.has_started || has_adopted()
            });
            NO_CHEF.on_node(
                cluster,
                index,
                run.has_started && cluster.has_dna(index),
                || run.has_reached_chef,
            );
        }
        Moment::Watched {
            node: index,
            was_in_attempt,
            must_give_way,
        } => {
            let node = &cluster.nodes[index];
            NO_WAY.on_node(cluster, index, must_give_way, || node.tick.is_none());
            let is_in_time = cluster.now() < node.started_at + 29 * MINUTE;
            let may_go_on = was_in_attempt
                && node.works_at == cluster.published()
                && is_in_time
                && !node.truth.was_killed;
            CUT_OFF.on_node(cluster, index, may_go_on, || node.tick.is_some());
        }
        _ => {}
    }
}

/// Whether the node's next tick must start the published version, or adopt it.
pub fn is_due(cluster: &Cluster, index: usize) -> bool {
    let node = &cluster.nodes[index];
    let is_new = cluster.is_untried(node)
        && !cluster.may_be_gated()
        && !cluster.awaits_publish(node, 2 * MINUTE as i64);
    (is_new || is_retry_due(cluster, index)) && !cluster.may_be_held(node)
}

/// Every tick retries for a quarter of an hour, and then at least one in each half hour. No gate holds a retry.
fn is_retry_due(cluster: &Cluster, index: usize) -> bool {
    let (node, now) = (&cluster.nodes[index], cluster.now());
    let (truth, tries) = (&node.truth, &node.truth.tries);
    let is_eager = tries.count < 14 && now < tries.first_began_at + 14 * MINUTE;
    cluster.standing_of(index) == Some(Standing::Failed)
        && !cluster.has_version(node)
        && !truth.was_killed
        && !truth.has_been_run_by_hand
        && (is_eager || now > truth.ticked_at + 31 * MINUTE)
}

/// Its Chef retries a resource or a mount hangs, and the node may start another version.
pub fn must_give_way(cluster: &Cluster, index: usize) -> bool {
    let node = &cluster.nodes[index];
    node.tick.is_some()
        && matches!(
            node.blocked_by(),
            Some(Block::Retry | Block::Flaw | Block::Mend | Block::Mount)
        )
        && node.works_at != cluster.published()
        && cluster.is_untried(node)
        && !cluster.may_be_gated()
        && !cluster.may_be_held(node)
}
