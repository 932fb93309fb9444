//! `publish`.

use crate::harness::*;

#[test]
fn publish_replaces_the_trigger_and_prints_what_it_replaced() {
    let node = Node::new();
    node.run(&["publish", "v1"])
        .exits(0)
        .prints("in place of no version");
    node.run(&["publish", " v2\r\n"])
        .exits(0)
        .prints("Published v2 in place of v1");
    assert_eq!(
        (node.read(TRIGGER).as_str(), node.mode(TRIGGER)),
        ("v2", 0o644)
    );
    assert_eq!(node.list(SHARED), ["update_trigger"]);
    assert_has(&node.read(LOG), " - Published v2 in place of v1");
    node.publish("not\na version");
    node.run(&["publish", "v3"]).exits(0);
    assert_eq!(node.read(TRIGGER), "v3");
}

#[test]
fn bad_arguments_publish_nothing() {
    let node = Node::new();
    for version in ["", " ", "a\nb", "a\x1b", &"x".repeat(1025)] {
        node.run(&["publish", version]).exits(2);
    }
    node.run(&["publish", "v1", "--wait", "--nodes", "n["])
        .exits(2);
    node.run(&["publish", "v1", "--timeout", "5"])
        .exits(2)
        .complains("--wait");
    assert!(!node.exists(TRIGGER));
}

#[test]
fn a_parallelcluster_head_node_needs_force() {
    let head = Node::head();
    head.run(&["publish", "v1"])
        .exits(2)
        .complains("`pcluster update-cluster` already publishes");
    assert!(!head.exists(TRIGGER));
    head.run(&["publish", "v1", "--force"]).exits(0);
}

#[test]
fn publish_can_wait_for_the_fleet() {
    let node = Node::with_applied("v1");
    let publishing = Running::start(&mut node.command(&["publish", "v2", "--wait"]));
    wait_until("v2 is published", || node.read(TRIGGER) == "v2");
    node.check().exits(0);
    publishing.wait().exits(0).prints("Version v2: converged");
}
