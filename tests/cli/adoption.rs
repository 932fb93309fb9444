//! A new node takes the version that it booted with, and runs no Chef.

use chrono::{TimeDelta, Utc};
use serde_json::json;

use crate::cookbook::*;
use crate::harness::*;

const COMPLETE: &str = "INFO: Cinc Client Run complete in 5.4 seconds";

/// As Cinc 19.3.14 logs it, for a run that began a minute ago.
fn log(recipe: &str, pid: u32, ending: &str) -> String {
    let time = (Utc::now() - TimeDelta::minutes(1)).format("%FT%T+00:00");
    let list = format!("[recipe[aws-parallelcluster-entrypoints::{recipe}]]");
    [
        "INFO: *** Cinc Client 19.3.14 ***",
        &format!("INFO: Cinc-client pid: {pid}"),
        "WARN: Original Run List: []",
        &format!("WARN: Overridden Run List: {list}"),
        &format!("INFO: Run List is {list}"),
        ending,
    ]
    .map(|line| format!("[{time}] {line}\n"))
    .concat()
}

fn new_node(builtin: bool) -> Cookbook {
    let node = Cookbook::booted(builtin, &vec![("fs-a", "/a")]);
    node.edit(DNA, |dna| {
        dna["cluster"]["node_type"] = "ComputeFleet".into()
    });
    node.backdate(DNA, 300);
    node.write(
        CHEF_LOG,
        log("config", 1, COMPLETE) + &log("finalize", 1, COMPLETE),
    );
    node.publish("v1");
    node
}

fn ran_chef(node: &Node) -> bool {
    node.read(CHEF_LOG).contains("entrypoints::update")
}

#[test]
fn a_node_adopts_under_a_job_and_behind_a_gate_and_then_lives_like_any_other() {
    for builtin in [false, true] {
        let node = new_node(builtin);
        node.set(json!({"during_jobs": "wait"}));
        node.set_job(true);
        node.write(crate::rollout::GATE, "{");
        node.run(&["--dry-run"]).exits(0).prints("adopt v1");
        assert!(!node.exists(CHECKPOINT));
        node.check()
            .exits(0)
            .prints("adopt v1, because the node booted with it");
        assert!(!ran_chef(&node));
        assert_eq!(node.read(CHECKPOINT), "v1\n");
        assert_keys(
            &node.json(REPORT),
            json!({"state": "up-to-date", "applied_version": "v1", "is_adopted": true}),
        );
        node.set_job(false);
        node.remove(crate::rollout::GATE);
        node.lose("/a");
        node.run(&["mounts"]).exits(1).prints("missing");
        node.update("v2", &vec![("fs-b", "/b")], EXISTING);
        node.check().exits(0);
        assert_keys(
            &node.status(),
            json!({"applied_version": "v2", "is_adopted": false}),
        );
    }
}

#[test]
fn without_the_whole_evidence_the_action_runs_and_the_log_says_why() {
    type Spoil = fn(&Cookbook);
    let cases: [(&str, Spoil); 9] = [
        ("adopt_boot_version is off", |it| {
            it.set(json!({"adopt_boot_version": false}))
        }),
        ("its action is not", |it| {
            it.script("own", ACTION);
            it.configure(json!({"action": it.text_path("own")}));
        }),
        ("only a compute node", |it| {
            it.edit(DNA, |dna| dna["cluster"]["node_type"] = "LoginNode".into())
        }),
        ("it booted with another version", |it| {
            it.update("v2", &vec![], EXISTING)
        }),
        ("its dna was written after", |it| it.backdate(DNA, 30)),
        ("the last run in Chef's log is not", |it| {
            it.write(
                CHEF_LOG,
                log("finalize", 1, COMPLETE) + &log("config", 1, COMPLETE),
            )
        }),
        ("the last run in Chef's log is not", |it| {
            it.write(
                CHEF_LOG,
                log("finalize", 1, COMPLETE) + &"x\n".repeat(600_000),
            )
        }),
        ("finalize failed", |it| {
            it.write(CHEF_LOG, log("finalize", 1, "FATAL: no slurmd"))
        }),
        ("finalize never finished", |it| {
            it.write(CHEF_LOG, log("finalize", std::process::id(), "INFO: busy"))
        }),
    ];
    for (why, spoil) in cases {
        let node = new_node(false);
        spoil(&node);
        node.check().exits(0).prints("does not adopt").prints(why);
        assert!(ran_chef(&node), "{why}");
    }
}

#[test]
fn only_a_node_without_a_past_adopts_and_force_runs_the_action() {
    let node = new_node(false);
    node.run(&["--force"]).exits(0);
    assert!(ran_chef(&node));

    let node = new_node(false);
    node.check().exits(0);
    node.write(CHECKPOINT, "");
    node.check().exits(0);
    assert!(ran_chef(&node));
}

fn start_finalize(node: &Node) -> Running {
    node.script("boot/cinc-client", BLOCK);
    let mut chef = node.start_blocked(
        std::process::Command::new(node.path("boot/cinc-client")).env("ROOT", node.path("")),
    );
    node.write(
        CHEF_LOG,
        log("finalize", chef.pid().cast_unsigned(), "INFO: busy"),
    );
    chef
}

#[test]
fn the_node_waits_for_a_running_finalize_but_not_for_ever() {
    let node = new_node(false);
    let _chef = start_finalize(&node);
    node.check().exits(0).prints("held until finalize");
    assert_keys(
        &node.json(REPORT),
        json!({"state": "pending", "reason": "held until finalize, the bootstrap's last Chef run, has ended"}),
    );
    assert!(!ran_chef(&node));
    node.set(json!({"node_bootstrap_timeout": "50s"}));
    node.check().exits(0).prints("finalize has run for longer");
    assert!(ran_chef(&node));
}

#[test]
fn a_node_that_cannot_adopt_waits_for_finalize_too() {
    let obstacles: [fn(&Cookbook); 3] = [
        |node| node.edit(DNA, |dna| dna["cluster"]["node_type"] = "LoginNode".into()),
        |node| node.set(json!({"adopt_boot_version": false})),
        |node| node.update("v2", &vec![], EXISTING),
    ];
    for obstacle in obstacles {
        let node = new_node(false);
        obstacle(&node);
        let chef = start_finalize(&node);
        node.check().exits(0).prints("held until finalize");
        assert!(!ran_chef(&node));
        node.release();
        chef.wait();
        node.check().exits(0);
        assert!(ran_chef(&node));
    }
}

/// It has booted with v1, and the trigger still has yesterday's version, which lacks its mount.
fn ahead_of_the_trigger() -> Cookbook {
    let node = new_node(false);
    node.update("v0", &vec![], EXISTING);
    node.backdate(TRIGGER, 86_400);
    node.write(crate::slurm::CONF, "PrologFlags=Alloc");
    node.check().exits(0);
    node
}

#[test]
fn a_node_from_newer_launch_templates_waits_for_their_publish_and_admits_jobs() {
    let node = ahead_of_the_trigger();
    assert_keys(
        &node.json(REPORT),
        json!({"state": "pending", "held_by": "publish"}),
    );
    assert_eq!(crate::slurm::prolog(&node, 1).exits(0).stderr, "");
    node.publish("v1");
    node.check().exits(0).prints("adopt v1");
    assert!(!ran_chef(&node) && node.mounted() == ["/a fs-a"]);
}

#[test]
fn that_wait_ends_with_a_trigger_a_failed_update_the_time_limit_or_force() {
    let ends: [fn(&Cookbook); 5] = [
        |node| node.publish("v0"),
        |node| node.backdate(TRIGGER, 300 + 29 * 60),
        |node| node.write(&format!("{SHARED}/update_failed_marker"), ""),
        |node| node.set(json!({"node_bootstrap_timeout": "4m"})),
        |node| drop(node.run(&["--force"])),
    ];
    for end in ends {
        let node = ahead_of_the_trigger();
        end(&node);
        node.check().exits(0);
        assert_eq!(node.status()["applied_version"], "v0");
    }
}

#[test]
fn the_prolog_does_not_take_the_dna_of_a_failed_run_by_hand_for_the_boots() {
    let node = Cookbook::boot_in_table(crate::slurm::with_slurm(Node::new()), false, &vec![]);
    node.update("v2", &vec![("fs-a", "/a")], EXISTING);
    node.fault("mount[/a] fail");
    node.run_stock_action();
    crate::slurm::prolog(&node, 1).exits(1);
}

#[test]
fn the_hold_for_a_publish_needs_neither_a_compute_node_nor_finalize_nor_adoption() {
    let changes: [fn(&Cookbook); 3] = [
        |node| node.edit(DNA, |dna| dna["cluster"]["node_type"] = "LoginNode".into()),
        |node| node.remove(CHEF_LOG),
        |node| node.set(json!({"adopt_boot_version": false})),
    ];
    for change in changes {
        let node = ahead_of_the_trigger();
        change(&node);
        node.backdate(DNA, 300);
        node.check().exits(0);
        assert_keys(
            &node.status(),
            json!({"state": "pending", "held_by": "publish"}),
        );
    }
}

#[test]
fn a_mend_and_a_rotation_do_not_end_that_hold_and_the_publish_does() {
    let node = ahead_of_the_trigger();
    node.check().exits(0);
    node.lose("/a");
    node.write(FSTAB, "");
    node.run(&["mounts", "mend"]).exits(0);
    node.check().exits(0).prints("held until");
    node.remove(CHEF_LOG);
    node.backdate(DNA, 48 * 3600);
    node.check().exits(0).prints("held until");
    node.update("v1", &vec![("fs-a", "/a")], NO_STORAGE);
    assert_ends_with(&node, &vec![("fs-a", "/a")]);
    assert_eq!(node.status()["is_adopted"], true);
}

#[test]
fn the_prolog_refuses_on_a_new_node_that_failed_in_mid_swap_when_its_boots_version_returns() {
    let node = new_node(false);
    node.write(crate::slurm::CONF, "PrologFlags=Alloc\n");
    node.script("opt/slurm/bin/scontrol", "echo PrologFlags = Alloc");
    node.update("v2", &vec![("fs-b", "/a")], EXISTING);
    node.fault("mount[/a] fail");
    node.check().exits(1);
    node.update("v1", &vec![("fs-a", "/a")], EXISTING);
    crate::slurm::prolog(&node, 1)
        .exits(1)
        .complains("has failed at v1");
    assert!(node.mounted().is_empty());
}
