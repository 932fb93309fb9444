//! The histories in which a node could end with the wrong mounts.

use nix::sys::signal::Signal;
use serde_json::json;

use super::cookbook::*;
use crate::harness::*;

#[track_caller]
fn assert_ends_with(node: &Cookbook, storage: &Storage) {
    node.remove("fault");
    node.check().exits(0);
    assert_eq!(
        (node.mounted(), node.listed()),
        (as_mounts(storage), as_mounts(storage))
    );
    assert_eq!(node.status()["state"], "up-to-date");
}

#[test]
#[ignore = "needs root"]
fn a_retry_that_is_released_by_the_rollbacks_dna_loses_no_rollback() {
    let v1 = vec![("fs-r", "/r")];
    let node = Cookbook::applied(false, &v1);
    node.update("v2", &vec![("fs-x", "/x")], EXISTING);
    node.fault("mount[/x] fail");
    node.check().exits(1).complains("mount[/x]: access denied");
    node.remove(SHARED_DNA);
    let retry = Running::start(&mut node.command(&[]));
    wait_until("the retry waits", || node.exists("waiting"));
    node.publish("v1");
    node.share("v1", &v1, EXISTING);
    retry.wait().exits(1).complains("Chef applied v1, not v2");
    assert_keys(
        &node.json(REPORT),
        json!({"state": "pending", "target_version": "v1"}),
    );
    assert_ends_with(&node, &v1);
}

#[test]
#[ignore = "needs root"]
fn a_healthy_new_filesystem_is_never_unmounted_by_a_retry() {
    for (builtin, old, new) in [
        (false, "fs-a", "fs-b"),
        (true, "fs-tls1", "fs-tls2"),
        (false, "fs-fsx1", "fs-fsx2"),
    ] {
        let node = Cookbook::applied(builtin, &vec![(old, "/data")]);
        let v2 = vec![(new, "data")];
        node.update("v2", &v2, EXISTING);
        node.fault("execute[Save fail");
        for _ in 0..3 {
            node.check().exits(1).complains("DynamoDB]: access denied");
        }
        assert_ends_with(&node, &v2);
        assert_eq!(
            node.lines("mount-calls"),
            [
                format!("umount /data {old} v2"),
                format!("mount /data {new} v2")
            ]
        );
    }
}

#[test]
#[ignore = "needs root"]
fn a_mount_that_chef_skipped_fails_the_node_until_it_is_mounted_or_unwanted() {
    for is_mounted_by_hand in [true, false] {
        let node = Cookbook::applied(false, &vec![]);
        let storage = vec![("fs-b", "/b")];
        node.update("v3", &storage, NO_STORAGE);
        node.check()
            .exits(1)
            .complains("without mounting /b (fs-b); mount it");
        node.check().exits(1).prints("Decision: do nothing");
        assert_eq!(node.read(CHECKPOINT), "v3\n");
        node.update("v4", &vec![("fs-b", "/b"), ("fs-c", "/c")], EXISTING);
        node.check()
            .exits(1)
            .complains("or let the node be replaced");
        assert_eq!(node.lines("mount-calls"), ["mount /c fs-c v4"]);
        let failed = json!({"state": "failed", "failure_kind": "mounts", "applied_version": "v4", "has_target": false});
        assert_keys(&node.json(REPORT), failed.clone());
        assert_keys(&node.run(&["status", "--json"]).exits(1).json(), failed);
        if is_mounted_by_hand {
            node.mount_by_hand("b", "fs-other:/");
            node.check().exits(1);
            node.mount_by_hand("b", "fs-b:/");
            node.run(&["status"]).exits(0);
            node.check().exits(0);
            node.unmount_by_hand("b");
        } else {
            node.update("v5", &vec![("fs-c", "/c")], NO_STORAGE);
        }
        node.check().exits(0);
        assert_eq!(node.json(REPORT)["state"], "up-to-date");
    }
}

#[test]
#[ignore = "needs root"]
fn an_unmount_that_chef_skipped_is_a_warning_and_is_never_replayed() {
    let node = Cookbook::applied(true, &vec![("fs-a", "/a")]);
    node.update("v2", &vec![], MANAGED);
    node.check()
        .exits(0)
        .prints("[WARNING] Chef has finished, but fs-a is still mounted at /a");
    node.update("v3", &vec![("fs-b", "/b")], EXISTING);
    node.fault("mount[/b] fail");
    node.check().exits(1);
    node.remove("fault");
    node.check().exits(0);
    assert_eq!(node.lines("mount-calls"), ["mount /b fs-b v3"]);
}

#[test]
#[ignore = "needs root"]
fn what_an_admin_unmounted_on_purpose_stays_so() {
    let node = Cookbook::applied(false, &vec![("fs-a", "/a")]);
    node.unmount_by_hand("a");
    node.update("v2", &vec![("fs-a", "/a"), ("fs-b", "/b")], EXISTING);
    node.fault("mount[/b] fail");
    node.check().exits(1);
    node.remove("fault");
    node.check().exits(0);
    assert_eq!(node.mounted(), ["/b fs-b"]);
}

#[test]
#[ignore = "needs root"]
fn the_check_of_the_mounts_can_be_switched_off() {
    let node = Cookbook::applied(false, &vec![]);
    node.update("v2", &vec![("fs-b", "/b")], NO_STORAGE);
    node.check().exits(1);
    node.configure(json!({"verify_mounts": false}));
    node.check().exits(0);
    node.update("v3", &vec![("fs-c", "/c")], NO_STORAGE);
    node.check().exits(0);
}

#[test]
#[ignore = "needs root"]
fn a_hung_mount_does_not_outlive_its_attempt() {
    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        let node = Cookbook::applied(false, &vec![]);
        node.update("v2", &vec![("fs-b", "/b")], EXISTING);
        node.fault("mount[/b] hang");
        let tick = node.start_blocked(&mut node.command(&[]));
        wait_until("status shows it", || {
            node.status()["activity"] == "retrying mount[/b]"
        });
        let ran = tick.signal(signal).wait();
        if signal == Signal::SIGTERM {
            ran.complains("interrupted by SIGTERM: retrying mount[/b]\n");
        }
        node.update("v1", &vec![], EXISTING);
        assert_ends_with(&node, &vec![]);
        assert!(!is_alive(node.pid("pid")));
    }
}

#[test]
#[ignore = "needs root"]
fn copies_of_the_mapping_from_an_update_without_proof_are_taken_over() {
    let (v1, v2) = (
        vec![("fs-tls1", "/a"), ("fs-r", "/r")],
        vec![("fs-tls2", "/a"), ("fs-x", "/x")],
    );
    for (version, storage) in [("v1", &v1), ("v2", &v2)] {
        let node = Cookbook::applied(false, &v1);
        // These are the rules, and the saved files, of release 0.1.
        node.configure(json!({"action_runs_chef": false}));
        node.update("v2", &v2, EXISTING);
        node.fault("mount[/x] fail");
        node.check().exits(1);
        node.remove(SHARED_DNA);
        node.run(&["--node-bootstrap-timeout", "100ms"])
            .exits(1)
            .prints("Restored");
        node.configure(json!({}));
        node.update(version, storage, EXISTING);
        assert_ends_with(&node, storage);
        assert!(!node.read("mount-calls").contains("umount /a fs-tls2 v2"));
    }
}

#[test]
#[ignore = "needs root"]
fn the_stock_scripts_retry_mounts_after_a_hand_back() {
    let node = Cookbook::applied(false, &vec![("fs-a", "/a")]);
    node.update("v2", &vec![("fs-b", "/b")], EXISTING);
    node.fault("mount[/b] fail");
    node.check().exits(1);
    node.run(&["hand-back"]).exits(0);
    node.remove("fault");
    node.run_stock_action();
    assert_eq!(node.mounted(), ["/b fs-b"]);
}

#[test]
#[ignore = "needs root"]
fn a_kill_at_any_write_of_a_retry_ends_with_the_right_mounts() {
    let (v1, v2) = (
        vec![("fs-tls1", "/a"), ("fs-r", "/r")],
        vec![("fs-tls2", "/a"), ("fs-x", "/x")],
    );
    let after_a_failure = || {
        let node = Cookbook::applied(false, &v1);
        node.update("v2", &v2, EXISTING);
        node.fault("mount[/x] fail");
        node.check().exits(1);
        node.remove("fault");
        node
    };
    let steps = crate::crash::steps(&after_a_failure());
    assert!(
        steps
            .iter()
            .any(|it| it == "1 rename shared_storages_data.yaml")
    );
    for step in steps.iter().filter(|it| !it.contains("report.json")) {
        for (version, storage) in [("v1", &v1), ("v2", &v2)] {
            let node = after_a_failure();
            crate::crash::tick_with_fault(&node, &format!("kill {step}")).exits(-9);
            node.update(version, storage, EXISTING);
            wait_until("a tick gets the lock", || node.check().code != 5);
            assert_ends_with(&node, storage);
            assert!(
                !node.read("mount-calls").contains("umount /a fs-tls2 v2"),
                "{step}"
            );
        }
    }
}
