//! When a node writes its report.

use serde_json::json;

use crate::harness::*;

#[test]
fn a_node_reports_each_stage_of_an_update() {
    let node = Node::new();
    node.write(DNA, fixture("dna/login.json"));
    node.configure(json!({"node_name": "n1"}));
    node.check().exits(0);
    let first = json!({"format": 1, "node": "n1", "node_type": "LoginNode", "state": "up-to-date", "target_version": null});
    assert_keys(&node.json(REPORT), first);
    node.publish("v1");
    node.action(&format!("{BLOCK}; {DENIED}"));
    let tick = node.start_blocked(&mut node.command(&[]));
    wait_until("it reports", || node.json(REPORT)["state"] == "applying");
    node.release();
    tick.wait().exits(1);
    let reason = "action exited with status 32 (root sees more)";
    assert_keys(
        &node.json(REPORT),
        json!({"state": "failed", "target_version": "v1", "attempts": 1, "reason": reason}),
    );
}

#[test]
fn an_idle_tick_writes_nothing_but_its_log() {
    let node = Node::with_applied("v1");
    let before = (node.snapshot("opt"), node.snapshot(RECORDS));
    node.check().exits(0);
    assert_eq!((node.snapshot("opt"), node.snapshot(RECORDS)), before);
}

#[test]
fn a_touched_trigger_or_a_new_name_is_reported_without_an_update() {
    let node = Node::with_applied("v1");
    node.backdate(TRIGGER, 5);
    node.run(&["fleet"]).exits(1).prints("1 not yet reported");
    node.check().exits(0);
    node.run(&["fleet"]).exits(0);
    node.run(&["--node-name", "n2"]).exits(0);
    assert_eq!(node.list(REPORTS), ["n1.json", "n2.json"]);
    assert!(node.runs().is_empty());
}

#[test]
fn a_report_that_cannot_be_written_fails_nothing_and_is_tried_again() {
    let node = Node::new();
    node.write(REPORTS, "in the way");
    node.publish("v1");
    node.check()
        .exits(0)
        .prints("[WARNING] cannot write the report");
    node.remove(REPORTS);
    node.check().exits(0);
    assert_eq!(node.json(REPORT)["applied_version"], "v1");
    assert_eq!(node.runs(), ["v1"]);
}

#[test]
fn a_local_fault_is_reported_and_so_is_its_end() {
    let node = Node::with_applied("v1");
    node.mkfifo(CHECKPOINT);
    node.check().exits(4);
    node.run(&["fleet"])
        .exits(1)
        .prints("1 failed  n1  cannot read the checkpoint");
    node.write(CHECKPOINT, "v1\n");
    node.check().exits(0);
    node.run(&["fleet"]).exits(0);
}

#[test]
fn reports_can_be_switched_off() {
    let node = Node::new();
    node.configure(json!({"report": false}));
    node.publish("v1");
    node.check().exits(0);
    assert_eq!(node.list(SHARED), ["update_trigger"]);
}
