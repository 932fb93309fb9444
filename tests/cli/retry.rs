//! Backoff, and the files that a retry restores.

use serde_json::json;

use crate::harness::*;

fn backed_off() -> Node {
    let node = Node::with_applied("v1");
    node.action(DENIED);
    node.publish("v2");
    for _ in 0..15 {
        node.check().exits(1).complains("status 32");
    }
    node.check()
        .exits(1)
        .prints("retry is not due until")
        .complains("access denied");
    assert_eq!(node.runs().len(), 15);
    node
}

fn move_failure(node: &Node, minutes: i64) {
    node.edit(STATE, |state| {
        state["attempt"]["last_failure"]["at"] = in_minutes(minutes)
    });
}

#[test]
fn an_action_that_fails_for_ever_is_retried_ever_less_often() {
    let node = backed_off();
    for (runs, gap) in (16..).zip([2, 4, 8, 16, 30, 30]) {
        move_failure(&node, 1 - gap);
        node.check().exits(1).prints("not due");
        move_failure(&node, -gap);
        node.check().exits(1);
        assert_eq!(node.runs().len(), runs);
    }
}

#[test]
fn force_a_new_version_and_a_clock_that_stepped_back_all_end_the_wait() {
    let node = backed_off();
    node.run(&["--force"]).exits(1).prints("Attempt 16:");
    move_failure(&node, 60 * 24 * 365);
    node.check().exits(1).prints("Attempt 17:");
    node.check().exits(1).prints("not due");
    node.publish("v1");
    node.check().exits(1).prints("Attempt 1:");
    node.check().exits(1).prints("Attempt 2:");
}

/// At v1 with `a` mounted, after an attempt at v2 has unmounted `a` and failed to mount `b`.
fn after_failed_mount() -> Node {
    let node = Node::with_applied("v1");
    node.set_up_mounts();
    node.action(r#""$FIXTURES/chef/cookbook.sh" && [ ! -e fail-hook ]"#);
    node.write("deny-mounts", "");
    node.publish("v2");
    node.check().exits(1);
    assert!(node.list("mnt").is_empty());
    node
}

fn succeed(node: &Node, version: &str) -> Vec<String> {
    node.remove("deny-mounts");
    node.remove("fail-hook");
    node.publish(version);
    node.check().exits(0);
    node.list("mnt")
}

#[test]
fn a_retry_after_a_failed_mount_really_mounts() {
    let node = after_failed_mount();
    node.check().exits(1).prints("Restored");
    assert_eq!(succeed(&node, "v2"), ["b"]);
}

#[test]
fn a_rollback_remounts_even_if_it_fails_at_first() {
    let node = after_failed_mount();
    node.publish("v1");
    node.check().exits(1);
    assert_eq!(succeed(&node, "v1"), ["a"]);
}

#[test]
fn a_rollback_from_a_version_whose_hook_failed_is_retried_properly() {
    let node = after_failed_mount();
    node.remove("deny-mounts");
    node.write("fail-hook", "");
    node.check().exits(1);
    node.write("deny-mounts", "");
    node.publish("v1");
    node.check().exits(1);
    assert_eq!(succeed(&node, "v1"), ["a"]);
}

#[test]
fn a_new_node_can_roll_back_to_the_version_that_it_booted_with() {
    let node = Node::new();
    node.set_up_mounts();
    node.write(DNA, fixture("dna/compute.json").replace("v0", "v1"));
    node.action(r#"exec "$FIXTURES/chef/cookbook.sh""#);
    node.write("deny-mounts", "");
    node.publish("v2");
    node.check().exits(1);
    assert_eq!(succeed(&node, "v1"), ["a"]);
}

#[test]
fn a_success_drops_the_copies() {
    let node = after_failed_mount();
    succeed(&node, "v2");
    node.remove("mount-calls");
    node.run(&["--force"]).exits(0);
    assert!(!node.exists("mount-calls"));
}

#[test]
fn bytes_modes_and_absence_are_restored() {
    let node = Node::new();
    node.configure(json!({"restore_before_retry": [node.path("kept"), node.path("absent")]}));
    node.write("kept", b"\xff\0\r\n");
    node.chmod("kept", 0o640);
    node.publish("v1");
    node.action("rm kept; touch absent; false");
    node.check().exits(1);
    node.action("");
    node.check().exits(0);
    assert_eq!(std::fs::read(node.path("kept")).unwrap(), b"\xff\0\r\n");
    assert_eq!((node.mode("kept"), node.exists("absent")), (0o640, false));
}

#[test]
fn a_file_too_large_to_save_stops_the_attempt() {
    let node = Node::with_applied("v1");
    node.write(MAPPING, vec![b'x'; (4 << 20) + 1]);
    node.publish("v2");
    node.check()
        .exits(4)
        .complains(&node.text_path(MAPPING))
        .complains("larger than 4 MiB");
    assert_eq!(node.read(CHECKPOINT), "v1\n");
}
