//! A canary that lacks a mount, and chains of halts, gates and publishes.

use serde_json::json;

use crate::cookbook::*;
use crate::harness::*;
use crate::rollout::{Cluster, GATE};

/// n1 is the canary, and a job holds the mend of its new mount. n2 is idle.
fn canary_under_a_job(flags: &[&str]) -> (Cookbook, Node, Node, Running) {
    let canary = Cookbook::applied(false, &vec![]);
    let (head, idle) = (canary.neighbour("head"), canary.neighbour("n2"));
    idle.check().exits(0);
    canary.share("v2", &vec![("fs-a", "/a")], MANAGED);
    canary.set_job(true);
    let driver = Running::start(&mut head.command(&[&["rollout", "start", "v2"], flags].concat()));
    wait_until("v2 is published", || head.read(TRIGGER) == "v2");
    wait_until("the driver says what it waits for", || {
        canary.check();
        head.read(LOG).contains("the canary n1 lacks a mount")
    });
    (canary, head, idle, driver)
}

#[test]
fn a_named_canary_has_succeeded_only_with_its_mounts() {
    let (canary, head, idle, mut driver) = canary_under_a_job(&["--canary", "n1"]);
    assert_has(
        &head.read(LOG),
        "/a (fs-a): nothing is mounted there). `rollout release`",
    );
    idle.check().prints("held by a rollout");
    assert_eq!(
        head.json(GATE)["canary"],
        json!({"nodes": "n1", "is_given": true, "has_passed": false})
    );
    canary.set_job(false);
    canary.check().exits(0);
    wait_until("the driver ends", || {
        idle.check();
        driver.child().try_wait().unwrap().is_some()
    });
    driver.wait().exits(0).prints("on 2 of 2 nodes");
}

#[test]
fn an_idle_node_joins_a_chosen_canary_whose_mend_a_job_holds() {
    let (_canary, _head, idle, mut driver) = canary_under_a_job(&[]);
    wait_until("the driver ends", || {
        idle.check();
        driver.child().try_wait().unwrap().is_some()
    });
    driver
        .wait()
        .exits(0)
        .prints("as the canary: n2")
        .prints("on 1 of 2 nodes");
}

/// The rollouts of these versions have each halted at their canary, n1.
fn halted(versions: &[&str]) -> (Cluster, Ran) {
    let cluster = Cluster::new(3);
    cluster.head.remove(DNA);
    for node in &cluster.nodes {
        node.action("case $PCLUSTER_UPDATE_VERSION in bad*) exit 1 ;; esac");
    }
    let halt = |version: &&str| {
        let driver = Running::start(
            &mut cluster
                .head
                .command(&["rollout", "start", version, "--canary", "n1"]),
        );
        wait_until("it is published", || {
            cluster.head.read(TRIGGER) == **version
        });
        cluster.nodes[0].check();
        cluster.await_released("n1");
        cluster.nodes[0].check().exits(1);
        driver.wait().exits(1)
    };
    let last = versions.iter().map(halt).reduce(|_, last| last).unwrap();
    (cluster, last)
}

fn await_next(cluster: &Cluster) -> Running {
    let said = || cluster.head.read(LOG).matches("Shut the gate").count();
    let before = said();
    let driver = Running::start(
        &mut cluster
            .head
            .command(&["rollout", "start", "--next", "--force"]),
    );
    wait_until("the gate waits", || said() > before);
    driver
}

#[test]
fn a_halted_version_that_comes_back_is_held_and_the_advice_names_the_last_good_one() {
    let (cluster, last) = halted(&["bad2", "bad3", "bad4"]);
    last.prints("`publish --force v1`");
    cluster.head.publish("bad2");
    cluster.nodes[1].check().prints("held by a rollout");
    cluster
        .head
        .run(&["fleet"])
        .prints("The rollout of bad2 was halted");
    cluster.head.run(&["publish", "bad3"]).exits(0);
    cluster.nodes[1].check().prints("held by a rollout");
    let driver = await_next(&cluster);
    cluster.head.publish("bad4");
    driver.wait().exits(1).prints("`publish --force v1`");
    cluster.nodes[1].check().prints("held by a rollout");
    cluster.head.run(&["publish", "v1"]).exits(0);
    assert!(!cluster.head.exists(GATE));
}

#[test]
fn publish_keeps_the_gate_that_waits_for_the_fix_unless_it_goes_back() {
    for (version, is_kept) in [("v3", true), ("v1", false)] {
        let (cluster, _) = halted(&["bad2"]);
        await_next(&cluster).kill();
        cluster.head.run(&["publish", version]).exits(0);
        assert_eq!(cluster.head.exists(GATE), is_kept);
        assert_eq!(
            cluster.nodes[1]
                .check()
                .stdout
                .contains("held by a rollout"),
            is_kept
        );
    }
}

#[test]
fn next_with_force_replaces_a_halted_gate_that_never_got_its_version() {
    let (cluster, _) = halted(&["bad2"]);
    let driver = await_next(&cluster);
    cluster.head.run(&["rollout", "halt"]).exits(0);
    driver.wait().exits(1);
    let driver = await_next(&cluster);
    cluster.nodes[1].check().prints("held by a rollout");
    cluster.head.publish("v3");
    cluster
        .tick_until_it_ends(driver)
        .exits(0)
        .prints("as the canary");
}
