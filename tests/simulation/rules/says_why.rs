//! A node that lacks something says what, and why.

use super::Moment;
use crate::cluster::{Cluster, MINUTE, name};
use crate::history::Fault;
use crate::storage::CHOICES;
use crate::truth::{Cause, End, Run, Standing};

checks! {
    HIDDEN_FAILURE = "`status` or `doctor` does not show a node's failure";
    WRONG_HOLD = "`status` does not say what holds a node that is behind";
    BOOTED = "`status` is wrong about whether the node booted with its version";
    UNNAMED_MOUNT = "`status` does not name a mount that the node owes";
    FAILED_MEND = "a node whose mend has failed is not failed";
    HELD_MEND = "a node is failed although only a job holds its mend";
    MEND_CAUSE = "`status` does not say that a mend has failed";
    BUSY_MOUNT = "`status` does not show that an unmount is held";
}

pub fn judge(cluster: &Cluster, moment: &Moment) {
    if let Moment::Ran { node, run } = *moment
        && let End::Exited(_) = run.end
    {
        judge_version(cluster, node, run);
        if run.cause == Cause::Timer && cluster.has_applied_cleanly(&cluster.nodes[node]) {
            judge_mounts(cluster, node, run);
        }
    }
}

fn judge_version(cluster: &Cluster, index: usize, run: &Run) {
    let (node, standing) = (&cluster.nodes[index], cluster.standing_of(index));
    let (truth, status) = (&node.truth, || &run.status(node).1);
    let has_just_failed = standing == Some(Standing::Failed) && run.has_started;
    HIDDEN_FAILURE.on_node(cluster, index, has_just_failed, || {
        // `doctor` is slow, so only the first attempt gets it.
        status()["attempts"] != 0
            && (status()["attempts"] != 1 || !node.machine.doctor_says_ok("state"))
    });
    let is_held = standing == Some(Standing::Behind) && run.cause == Cause::Timer && run.is_idle;
    WRONG_HOLD.on_node(
        cluster,
        index,
        is_held && !cluster.has_version(node),
        || match status()["held_by"].as_str() {
            Some("pause") => node.is_paused,
            Some("job") => cluster.may_have_job(node),
            Some("rollout") => cluster.may_be_gated(),
            Some("publish") => cluster.awaits_publish(node, 2 * MINUTE as i64),
            _ => false,
        },
    );
    let published = cluster.published().map(name);
    let has_just_got_it = standing == Some(Standing::Has) && !run.is_idle && published.is_some();
    let has_booted_with_it = truth.boot_version == published;
    let is_certain = if has_booted_with_it {
        !truth.has_been_mended
    } else {
        Some(node.disk().read("booted-with")) != published
    };
    BOOTED.on_node(cluster, index, has_just_got_it && is_certain, || {
        status()["is_adopted"] == has_booted_with_it
    });
}

fn judge_mounts(cluster: &Cluster, index: usize, run: &Run) {
    let node = &cluster.nodes[index];
    let (mapped, status) = (&node.truth.mapped, || &run.status(node).1);
    let says = |text: &str| {
        status()["reason"]
            .as_str()
            .is_some_and(|it| it.contains(text))
    };
    let (lacks_mount, may_mend) = (
        !cluster.lacking(node, mapped).is_empty(),
        cluster.may_mend(node),
    );
    UNNAMED_MOUNT.on_node(cluster, index, lacks_mount, || {
        status()["owes_mounts"] == true && CHOICES.iter().any(|it| says(it.0))
    });
    FAILED_MEND.on_node(cluster, index, may_mend && lacks_mount, || {
        status()["state"] == "failed"
    });
    let is_held = run.has_completed
        && node.truth.mending.is_none()
        && !node.truth.has_had_covered_mount
        && !node.jobs.is_empty()
        && !node.is_paused
        && !node.settings.never_mends;
    HELD_MEND.on_node(cluster, index, is_held && lacks_mount, || {
        status()["state"] == "pending" && status()["held_by"] == "job"
    });
    let has_tried = node.fault == Some(Fault::MountsFail) && cluster.lacks_mendable_mount(node);
    MEND_CAUSE.on_node(cluster, index, may_mend && has_tried, || {
        says("the mend failed")
    });
    let has_busy_extra = node.fault == Some(Fault::MountsAreBusy) && cluster.has_extra_mount(node);
    BUSY_MOUNT.on_node(
        cluster,
        index,
        may_mend && !lacks_mount && has_busy_extra,
        || status()["held_by"] == "mount",
    );
}
