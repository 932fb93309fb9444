//! `pause` and `resume`.

use serde_json::json;

use crate::harness::*;

const PAUSE: &str = "var/lib/pcluster-check-update/pause.json";

#[test]
fn a_paused_node_reports_and_starts_nothing_until_resumed() {
    let node = Node::with_applied("v1");
    let mut pause = node.command(&["pause", "--reason", "long job\nstill running"]);
    run(pause.env("SUDO_USER", "admin"))
        .exits(0)
        .complains("fail its readiness check");
    assert_has(
        &node.read(LOG),
        "paused by admin until resumed: long job\\nstill running\n",
    );
    node.publish("v2");
    // As after a reboot.
    node.remove("run");
    node.check().exits(0).prints("paused by admin");
    node.run(&["--force"]).exits(1).complains("resume");
    assert_keys(
        &node.json(REPORT),
        json!({"state": "paused", "target_version": "v2", "applied_version": "v1"}),
    );
    node.run(&["status"]).exits(0).prints("paused by admin");
    node.run(&["fleet"])
        .exits(1)
        .prints("1 paused  n1  paused by admin");
    assert!(node.runs().is_empty());

    node.run(&["resume"]).exits(0).prints("resumed");
    node.run(&["resume"]).exits(0).prints("not paused");
    node.check().exits(0);
    assert_eq!(node.runs(), ["v2"]);
}

#[test]
fn a_pause_ends_by_itself() {
    let node = Node::new();
    node.publish("v1");
    node.run(&["pause", "--for", "2h"]).exits(0);
    let time = |key| {
        chrono::DateTime::parse_from_rfc3339(node.json(PAUSE)[key].as_str().unwrap()).unwrap()
    };
    assert_eq!((time("until") - time("since")).num_minutes(), 120);
    node.check().exits(0).prints("paused");
    node.edit(PAUSE, |pause| pause["until"] = in_minutes(-1));
    node.check().exits(0);
    assert_eq!(node.runs(), ["v1"]);
}

#[test]
fn a_pause_lets_the_running_action_finish() {
    let node = Node::new();
    let tick = node.start_applying("v1");
    node.run(&["pause"])
        .exits(0)
        .complains("applying v1 goes on");
    node.release();
    tick.wait().exits(0);
    assert_keys(
        &node.json(REPORT),
        json!({"state": "paused", "applied_version": "v1"}),
    );
    node.run(&["fleet"]).exits(0).prints("has this version");
}

#[test]
fn a_reason_past_its_limit_is_refused() {
    let node = Node::new();
    node.run(&["pause", "--reason", &"x".repeat(513)])
        .exits(2)
        .complains("512 bytes");
    assert!(!node.exists(PAUSE));
}
