//! What the head node remembers of failures.

use serde_json::{Value, json};

use crate::harness::*;

const HISTORY: &str = "opt/parallelcluster/shared/update_history";

fn failures(head: &Node) -> Vec<Value> {
    head.run(&["fleet", "history", "--json"]).exits(0).json()["failures"]
        .as_array()
        .unwrap()
        .clone()
}

fn fail(node: &Node, version: &str, cause: &str) {
    node.action(&format!("echo '{cause}'; exit 32"));
    node.publish(version);
    node.check().exits(1);
}

#[test]
fn the_first_cause_outlasts_the_rollback_the_instance_and_its_name() {
    let head = Node::head();
    head.run(&["fleet", "history"])
        .exits(0)
        .prints("No failure is on record");
    let node = head.neighbour("n1");
    fail(&node, "v2", "access denied");
    fail(&node, "v2", "no dna file");
    node.action("");
    node.publish("v1");
    node.check().exits(0);
    head.run(&["fleet"])
        .exits(0)
        .prints("`fleet history` shows why");
    node.run(&["status"])
        .exits(0)
        .prints("v2 failed at ")
        .prints(": access denied");

    head.remove(REPORTS);
    fail(&head.neighbour("n1"), "v3", "disk full");
    let all = failures(&head);
    assert_eq!((all.len(), &all[0]["version"]), (2, &json!("v3")));
    assert_keys(
        &all[1],
        json!({"node": "n1", "version": "v2", "attempts": 2, "failure_kind": "action", "reason": "action exited with status 32: access denied"}),
    );
    assert!(all[1]["first_failed_at"].as_str() < all[1]["last_failed_at"].as_str());
    head.run(&["fleet", "history"])
        .prints("    disk full\nVersion v2 failed on 1 node\n  1 node  n1  20");
    head.run(&["fleet", "history", "--since", "1ms"])
        .prints("No failure");
}

#[test]
fn a_failure_is_recorded_even_if_the_rollback_comes_before_its_end() {
    let node = Node::new();
    node.action(&format!("{BLOCK}; {DENIED}"));
    node.publish("v2");
    let tick = node.start_blocked(&mut node.command(&[]));
    node.publish("v1");
    node.release();
    tick.wait().exits(1);
    assert_eq!(failures(&node)[0]["version"], "v2");
}

#[test]
fn a_history_that_cannot_be_written_fails_nothing_and_follows_later() {
    let node = Node::new();
    node.write(HISTORY, "in the way");
    fail(&node, "v2", "access denied");
    node.action("");
    node.check().exits(0).prints("cannot record the failure");
    node.remove(HISTORY);
    let reports = node.snapshot(REPORTS);
    node.check().exits(0);
    assert_eq!(failures(&node)[0]["cause"], "access denied");
    assert_eq!(node.snapshot(REPORTS), reports);
    let all = node.snapshot(SHARED);
    node.check().exits(0);
    assert_eq!(node.snapshot(SHARED), all);
}

#[test]
fn the_files_of_vanished_nodes_go_after_30_days() {
    let node = Node::new();
    for (name, days) in [("old", 31), ("recent", 29)] {
        node.write(&format!("{HISTORY}/{name}.json"), "damaged");
        node.backdate(&format!("{HISTORY}/{name}.json"), days * 86400);
    }
    fail(&node, "v2", "x");
    assert_eq!(
        node.list(HISTORY),
        [".swept", "n1.json", "n1.root", "recent.json"]
    );
    node.run(&["fleet", "history"])
        .exits(0)
        .complains("cannot read the history of recent");
}

#[test]
fn one_fault_is_one_row_and_any_number_of_faults_fit_a_screen() {
    let head = Node::head();
    fail(&head.neighbour("n1"), "v2", "x");
    let history = head.json(&format!("{HISTORY}/n1.json"));
    for number in 2..=400 {
        let cause = match number {
            ..=300 => format!("n{number} (10.0.{}.7) is not authorized", number % 200),
            _ => format!("mount[/data{number}]: denied"),
        };
        let (name, mut history) = (format!("n{number}"), history.clone());
        crate::fleet::forge(&head, &name, json!({"reason": cause, "cause": cause}));
        (
            history["failures"][0]["node"],
            history["failures"][0]["cause"],
        ) = (name.clone().into(), cause.into());
        std::fs::write(
            head.path(&format!("{HISTORY}/{name}.json")),
            history.to_string(),
        )
        .unwrap();
    }
    for arguments in [&["fleet"][..], &["fleet", "history"]] {
        let ran = head
            .run(arguments)
            .prints("n[2-300]")
            .prints("n2 (10.0.2.7) is not authorized")
            .prints("more causes")
            .prints("--json");
        assert!(
            ran.stdout
                .lines()
                .map(|it| it.len().div_ceil(80))
                .sum::<usize>()
                <= 24,
            "{}",
            ran.stdout
        );
    }
    assert_eq!(failures(&head).len(), 400);
}
