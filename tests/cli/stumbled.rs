//! One verdict on the fleet, which a failure outlasts.

use chrono::{TimeDelta, Utc};
use serde_json::{Value, json};

use crate::cookbook::*;
use crate::expected::set_slurm;
use crate::fleet::{cluster, forge};
use crate::harness::*;
use crate::pools::set_pools;

const OFF: &str = "IDLE+CLOUD+POWERED_DOWN";

/// Every command gives this verdict.
#[track_caller]
fn assert_verdict(head: &Node, is_whole: bool) {
    let code = i32::from(!is_whole);
    assert_eq!(
        head.run(&["fleet", "--json"]).exits(code).json()["converged"],
        is_whole
    );
    head.run(&["fleet", "mounts"]).exits(code);
    head.run(&[
        "fleet",
        "wait",
        "--timeout",
        if is_whole { "1m" } else { "1ms" },
    ])
    .exits(code);
    let check = head.run(&["doctor", "--json"]).doctor_check("fleet");
    assert_eq!(check["result"] == "ok", is_whole, "{check}");
}

/// The publish is two hours old, and the only report is what the others are forged from.
fn head() -> Node {
    let head = cluster(7200);
    head.edit(REPORT, |report| report["mounts"] = json!([]));
    head.backdate(REPORT, 7200);
    head
}

fn report(head: &Node, name: &str, age: u64, changes: Value) {
    forge(head, name, changes);
    head.backdate(&format!("{REPORTS}/{name}.json"), age);
}

fn failed() -> Value {
    json!({"state": "failed", "has_target": false, "attempts": 1, "cause": "access denied", "next_retry_at": in_minutes(0)})
}

#[test]
fn a_node_that_stumbled_and_is_gone_counts_until_one_of_its_kind_has_the_version() {
    let applying = json!({"state": "applying", "has_target": false, "attempts": 1, "deadline": in_minutes(30)});
    for (stumbled, age, state) in [
        (failed(), 6000, OFF),
        (applying, 10, OFF),
        (failed(), 300, "MIXED+CLOUD+POWERING_UP"),
    ] {
        let head = head();
        report(&head, "q-dy-cr-1", age, stumbled);
        set_slurm(
            &head,
            &format!("q-dy-cr-1={state} q-st-cr-2={OFF} q-dy-big-1={OFF} r-dy-cr-1={OFF}"),
        );
        for other_kind in ["q-dy-big-1", "r-dy-cr-1"] {
            report(&head, other_kind, 10, json!({}));
        }
        assert_verdict(&head, false);
        head.run(&["fleet"])
            .prints("Gone after failing or in mid-update: q-dy-cr-1")
            .prints("srun -p q -C cr");
        assert_eq!(
            head.run(&["fleet", "--json"]).json()["gone"],
            json!(["q-dy-cr-1"])
        );
        head.run(&["fleet", "--ignore-silent"])
            .exits(i32::from(age < 180));
        head.run(&[
            "rollout",
            "start",
            "--next",
            "--allow-ungated",
            "--timeout",
            "1ms",
        ])
        .exits(1)
        .prints("Shut the gate");
        report(&head, "q-st-cr-2", 6500, json!({"is_adopted": true}));
        assert_verdict(&head, true);
    }
}

#[test]
fn it_keeps_its_cause_and_stops_counting_with_its_kind_a_prune_or_a_publish() {
    let endings: [fn(&Node); 3] = [
        |head| set_slurm(head, &format!("r-dy-cr-1={OFF}")),
        |head| drop(head.run(&["fleet", "prune", "--older-than", "5m"]).exits(0)),
        |head| head.publish("v2"),
    ];
    for end in endings {
        let head = head();
        report(&head, "q-dy-cr-1", 600, failed());
        set_slurm(&head, &format!("q-dy-cr-2={OFF}"));
        head.run(&["fleet"])
            .exits(1)
            .prints("it had failed: access denied");
        let shown = head.run(&["fleet", "--state", "failed", "--json"]).json();
        assert_keys(
            &shown["nodes"][0],
            json!({"state": "silent", "cause": "access denied"}),
        );
        head.run(&["fleet", "wait", "--max-failed", "0"])
            .exits(1)
            .complains("--max-failed");
        end(&head);
        assert_verdict(&head, true);
    }
}

#[test]
fn one_that_is_down_counts_until_its_name_reports_again() {
    let head = head();
    report(&head, "q-st-cr-1", 6000, failed());
    report(&head, "q-st-cr-2", 10, json!({}));
    set_slurm(&head, "q-st-cr-1=DOWN+DRAIN q-st-cr-2=IDLE");
    assert_verdict(&head, false);
    head.run(&["fleet"])
        .prints("Down after failing or in mid-update: q-st-cr-1");
    head.run(&["fleet", "--ignore-silent"]).exits(0);
    report(&head, "q-st-cr-1", 10, json!({}));
    assert_verdict(&head, true);
    head.write(
        "slurm",
        "NodeName=q-st-cr-1 State=IDLE+CLOUD+NOT_RESPONDING BootTime=None\n",
    );
    assert_verdict(&head, false);
}

#[test]
fn a_fleet_that_is_down_has_converged_only_if_it_was_so_before_the_publish() {
    for state in ["DOWN+CLOUD+NOT_RESPONDING", "DOWN+CLOUD+POWERED_DOWN"] {
        for (minutes, has_live_report, is_whole) in
            [(130, false, true), (110, false, false), (130, true, false)]
        {
            let head = head();
            set_slurm(&head, "");
            let since = (Utc::now() - TimeDelta::minutes(minutes)).format("%FT%T");
            head.write(
                "slurm",
                format!(
                    "NodeName=q-st-cr-1 State={state} Reason=a@b [no capacity] [root@{since}]\n"
                ),
            );
            if has_live_report {
                report(&head, "q-st-cr-1", 10, json!({}));
            }
            assert_verdict(&head, is_whole);
            let text = head
                .run(&["fleet"])
                .prints("Slurm has these nodes down: q-st-cr-1")
                .stdout;
            assert_eq!(text.contains("sinfo -R"), !is_whole);
        }
    }
}

#[test]
fn an_earlier_report_does_not_count_against_a_node_that_was_down_and_is_powered_down() {
    let earlier = json!({"target_version": "v0"});
    let applying = json!({"target_version": "v0", "state": "applying", "has_target": false, "deadline": in_minutes(30)});
    for changes in [earlier, applying] {
        for (state, is_whole) in [("DOWN+CLOUD+POWERED_DOWN", true), ("DOWN+CLOUD", false)] {
            let head = head();
            set_slurm(&head, "");
            let since = (Utc::now() - TimeDelta::minutes(130)).format("%FT%T");
            head.write(
                "slurm",
                format!("NodeName=q-st-cr-1 State={state} Reason=replaced [root@{since}]\n"),
            );
            report(&head, "q-st-cr-1", 60, changes.clone());
            assert_verdict(&head, is_whole);
        }
    }
}

#[test]
fn a_login_node_is_silent_after_seven_minutes_and_its_stumble_counts_for_its_pool() {
    let login = |pool, heartbeat, mut changes: Value| {
        (
            changes["node_type"],
            changes["pool"],
            changes["heartbeat_seconds"],
        ) = ("LoginNode".into(), json!(pool), json!(heartbeat));
        changes
    };
    let applying = json!({"state": "applying", "has_target": false, "deadline": in_minutes(30)});
    for (heartbeat, age, is_whole) in [(60, 400, false), (60, 440, true), (1800, 440, false)] {
        let head = head();
        set_slurm(&head, &format!("q-dy-cr-1={OFF}"));
        set_pools(&head, &[("p1", 1)]);
        report(&head, "old", age, login("p1", heartbeat, applying.clone()));
        report(&head, "new", 10, login("p1", 60, json!({})));
        assert_verdict(&head, is_whole);
    }
    for (pools, is_whole) in [
        (&[("p1", 1)][..], false),
        (&[("p1", 0)], true),
        (&[("p2", 0)], true),
    ] {
        let head = head();
        set_slurm(&head, &format!("q-dy-cr-1={OFF}"));
        set_pools(&head, pools);
        report(&head, "old", 600, login("p1", 60, failed()));
        assert_verdict(&head, is_whole);
    }
}

#[test]
fn only_a_login_node_rewrites_its_report_at_every_tick() {
    for (node_type, heartbeat) in [("LoginNode", 60), ("ComputeFleet", 1800)] {
        let node = Node::new();
        node.configure(json!({"node_name": "n1"}));
        node.write(
            DNA,
            json!({"cluster": {"node_type": node_type}}).to_string(),
        );
        node.publish("v1");
        node.check().exits(0);
        assert_eq!(node.json(REPORT)["heartbeat_seconds"], heartbeat);
        node.remove(REPORT);
        node.check().exits(0);
        assert_eq!(node.exists(REPORT), heartbeat == 60);
    }
}

#[test]
fn a_wait_for_the_next_version_does_not_take_a_rollback_for_it() {
    let node = Node::with_applied("v2");
    let output = std::fs::File::create(node.path("output")).unwrap();
    let wait = Running::start(node.command(&["fleet", "wait", "--next"]).stderr(output));
    wait_until("it waits", || node.read("output").contains("next version"));
    node.write(&format!("{SHARED}/update_failed_marker"), "");
    node.publish("v1");
    node.check().exits(0);
    wait.wait().exits(1);
    assert_has(&node.read("output"), "v1 is a rollback");
}

#[test]
fn the_mounts_of_a_node_whose_rollback_has_failed_are_unknown() {
    let node = Cookbook::applied(false, &vec![("fs-a", "/a")]);
    node.update("v2", &vec![("fs-b", "/a")], EXISTING);
    node.fault("execute[Save fail");
    node.check().exits(1);
    node.update("v1", &vec![("fs-a", "/a")], EXISTING);
    node.fault("1 fail");
    node.check().exits(1);
    assert_keys(
        &node.run(&["fleet", "mounts", "--json"]).exits(1).json(),
        json!({"mounts": [], "unknown": ["n1"]}),
    );
}

#[test]
fn a_subcommand_of_fleet_has_only_its_own_flags_and_takes_them_on_either_side() {
    let head = cluster(600);
    for command in ["wait", "mounts", "history"] {
        let before = head.run(&["fleet", "--json", command]).json();
        assert_eq!(before, head.run(&["fleet", command, "--json"]).json());
    }
    head.run(&["fleet", "--nodes", "n2", "wait", "--timeout", "1ms"])
        .exits(1);
    head.run(&["fleet", "--nodes", "n2", "wait", "--nodes", "n1"])
        .exits(0);
    for refused in [
        "--json prune --older-than 1d",
        "prune --older-than 1d --json",
        "history --slurm",
        "--slurm history",
        "--state failed mounts",
        "--json wait --hostlist",
    ] {
        head.run(&format!("fleet {refused}").split(' ').collect::<Vec<_>>())
            .exits(2);
    }
}
