//! Nodes that an earlier release has left in the middle of things.

use serde_json::json;

use crate::cookbook::*;
use crate::harness::*;

fn install(node: &Node, name: &str) {
    node.write(STATE, fixture(&format!("format-1/release-0.2/{name}")));
}

#[test]
fn a_mount_that_release_0_2_missed_is_mended_but_only_its_own_directory_is_unmounted() {
    for (left_at, expected) in [("/a", &["/a fs-a", "/b fs-b"][..]), ("/b", &["/b fs-b"])] {
        let node = Cookbook::applied(false, &vec![("fs-a", left_at)]);
        node.update("v2", &vec![("fs-b", "/b")], MANAGED);
        node.run_stock_action();
        node.write(CHECKPOINT, "v2\n");
        install(&node, "state-missing-mount.json");
        node.edit(STATE, |it| {
            it["mounts"]["left_behind"][0]["fields"]["mount_dir"] = left_at.into()
        });
        assert_eq!(node.status()["state"], "pending");
        node.check().exits(0);
        assert_eq!(node.mounted(), expected);
        node.run(&["mounts"]).exits(0);
    }
}

#[test]
fn a_swap_that_failed_under_release_0_2_is_finished_or_rolled_back() {
    for (version, filesystem) in [("v2", "fs-tls2"), ("v1", "fs-tls1")] {
        let node = Cookbook::applied(false, &vec![("fs-tls1", "/a")]);
        node.update("v2", &vec![("fs-tls2", "/a")], EXISTING);
        node.fault("mount[/a] fail");
        node.run_stock_action();
        node.write(CHECKPOINT, "");
        install(&node, "state-failed-swap.json");
        node.set(json!({"mend_mounts": false}));
        node.update(version, &vec![(filesystem, "/a")], EXISTING);
        assert_ends_with(&node, &vec![(filesystem, "/a")]);
    }
}

#[test]
fn copies_of_the_mapping_from_an_update_without_proof_are_taken_over() {
    let (v1, v2) = (
        vec![("fs-tls1", "/a"), ("fs-r", "/r")],
        vec![("fs-tls2", "/a"), ("fs-x", "/x")],
    );
    for (version, storage) in [("v1", &v1), ("v2", &v2)] {
        let node = Cookbook::applied(false, &v1);
        // These are the rules, and the saved files, of release 0.1.
        node.set(json!({"action_runs_chef": false}));
        node.update("v2", &v2, EXISTING);
        node.fault("mount[/x] fail");
        node.check().exits(1);
        node.remove(SHARED_DNA);
        node.run(&["--node-bootstrap-timeout", "100ms"])
            .exits(1)
            .prints("Restored");
        node.set(json!({}));
        node.update(version, storage, EXISTING);
        assert_ends_with(&node, storage);
        assert!(version == "v1" || !node.calls().contains(&"umount /a fs-tls2".to_owned()));
    }
}
