//! In a rollout a node vouches only for its own: the compute nodes, or its login pool.

use serde_json::json;

use crate::cookbook::*;
use crate::harness::*;
use crate::rollout::{Cluster, GATE};

/// It has booted with `version`, and has v1.
fn add_login_node(cluster: &mut Cluster, name: &str, pool: &str, version: &str) {
    let node = cluster.head.neighbour(name);
    node.configure(json!({"node_name": name}));
    node.write(DNA, json!({"cluster": {"node_type": "LoginNode", "pool_name": pool, "cluster_config_version": version}}).to_string());
    node.check().exits(0);
    cluster.nodes.push(node);
}

#[test]
fn each_pool_sends_one_node_first_and_only_after_the_compute_canary() {
    let mut cluster = Cluster::new(3);
    for (name, pool) in [("a1", "pa"), ("a2", "pa"), ("b1", "pb"), ("b2", "pb")] {
        add_login_node(&mut cluster, name, pool, "v1");
    }
    let driver = cluster.start(&["--batch", "100%"]);
    cluster.tick_all();
    cluster.await_released("n1");
    cluster.nodes[0].check().exits(0);
    cluster.await_released("a1,b1,n[2-3]");
    cluster.nodes[5].check().exits(0);
    cluster.await_released("a1,b2,n[2-3]");
    cluster.nodes[3].action(DENIED);
    cluster.nodes[3].check().exits(1);
    driver
        .wait()
        .exits(1)
        .prints("rollout start --next --force");
    cluster.nodes[4]
        .check()
        .exits(0)
        .prints("held by a rollout");
}

#[test]
fn a_login_node_that_booted_with_the_version_vouches_for_nothing() {
    let mut cluster = Cluster::new(1);
    add_login_node(&mut cluster, "a2", "pa", "v1");
    add_login_node(&mut cluster, "a3", "pa", "v1");
    let driver = cluster.start(&["--batch", "100%"]);
    add_login_node(&mut cluster, "a1", "pa", "v2");
    cluster.nodes[3].run(&["--force"]).exits(0);
    assert_keys(
        &cluster.nodes[3].status(),
        json!({"state": "up-to-date", "is_adopted": true}),
    );
    cluster.tick_all();
    cluster.await_released("n1");
    cluster.nodes[0].check().exits(0);
    cluster.await_released("a2");
    cluster.tick_until_it_ends(driver).exits(0);
}

#[test]
fn a_login_node_does_not_lift_the_gate_for_compute_nodes_that_jobs_hold() {
    let mut cluster = Cluster::new(2);
    for node in &cluster.nodes {
        node.configure(json!({"during_jobs": "wait"}));
        node.write(&format!("{JOBS}/7"), "");
        node.script("opt/slurm/bin/sinfo", "echo 1/1/0/2 mixed");
    }
    add_login_node(&mut cluster, "a1", "pa", "v1");
    let driver = cluster.start(&[]);
    wait_until("it says what it waits for", || {
        cluster.tick_all();
        cluster
            .head
            .read(LOG)
            .contains("no compute node has succeeded, and jobs or pauses hold n[1-2]")
    });
    for node in &cluster.nodes[..2] {
        node.remove("opt/slurm");
        node.remove(JOBS);
        node.action(DENIED);
    }
    cluster.tick_until_it_ends(driver).exits(1);
    assert_eq!(
        cluster.nodes[..2]
            .iter()
            .filter(|it| it.runs().len() > 1)
            .count(),
        1
    );
}

#[test]
fn a_canary_that_owes_a_mount_has_not_succeeded_by_falling_silent() {
    let canary = Cookbook::applied(false, &vec![]);
    let head = canary.neighbour("head");
    canary.share("v2", &vec![("fs-a", "/a")], MANAGED);
    canary.set_job(true);
    head.run(&[
        "rollout",
        "start",
        "v2",
        "--canary",
        "n1",
        "--timeout",
        "1ms",
    ])
    .exits(1);
    wait_until("it owes", || {
        canary.check();
        head.run(&["rollout", "resume", "--timeout", "1ms"])
            .exits(1);
        canary.status()["owes_mounts"] == true
    });
    head.backdate(REPORT, 70 * 60);
    head.run(&["rollout", "resume", "--timeout", "1ms"])
        .exits(1)
        .prints("the canary n1 lacks a mount");
    assert_eq!(head.json(GATE)["canary"]["has_passed"], false);
}

#[test]
fn a_version_that_was_halted_while_its_gate_had_no_driver_is_remembered() {
    for is_halted_first in [false, true] {
        let Cluster { head, nodes } = Cluster::new(1);
        let gate_for = |version: &str| {
            let driver =
                Running::start(&mut head.command(&["rollout", "start", "--force", version]));
            wait_until("the gate is shut", || {
                head.exists(GATE)
                    && head.json(GATE)["version"]
                        == json!(Some(version).filter(|it| *it != "--next"))
                    && (version == "--next" || head.read(TRIGGER) == version)
            });
            driver.kill();
        };
        let halt = || drop(head.run(&["rollout", "halt"]).exits(0));
        gate_for("bad2");
        halt();
        gate_for("--next");
        if is_halted_first {
            halt();
            head.publish("bad3");
            head.run(&["publish", "--force", "bad2"]).exits(0);
        } else {
            head.publish("bad3");
            halt();
            head.publish("bad2");
        }
        gate_for("bad4");
        halt();
        head.publish("bad3");
        nodes[0].check().exits(0).prints("held by a rollout");
    }
}
