//! Updates that this program has not run itself, and filesystems that it does not mount.

use serde_json::json;

use crate::cookbook::*;
use crate::harness::*;

fn stock_tick(node: &Cookbook) {
    node.write(CHECKPOINT, node.read(TRIGGER) + "\n");
    node.run_stock_action();
}

#[test]
fn the_stock_scripts_checkpoint_is_not_believed_after_a_chef_run_that_did_not_succeed() {
    for fault in ["mount[/b] fail", "mount[/b] die"] {
        let (node, v2) = (
            Cookbook::booted(false, &vec![("fs-a", "/a")]),
            vec![("fs-b", "/b")],
        );
        node.set(json!({"mend_mounts": false}));
        node.update("v2", &v2, EXISTING);
        node.fault(fault);
        stock_tick(&node);
        assert_keys(
            &node.status(),
            json!({"state": "pending", "applied_version": null}),
        );
        assert_ends_with(&node, &v2);
        assert_has(&node.read(LOG), "its Chef run did not succeed");
    }
}

#[test]
fn the_stock_scripts_checkpoint_is_believed_only_with_the_dna_of_its_version() {
    for (checkpoint, runs) in [("v1", 0), ("v2", 1)] {
        let node = Cookbook::booted(false, &vec![]);
        node.remove("runs");
        node.update(checkpoint, &vec![], EXISTING);
        node.write(CHECKPOINT, checkpoint);
        node.check().exits(0);
        node.check().exits(0).prints("up to date");
        assert_eq!(
            (node.runs().len(), &node.json(STATE)["applied_version"]),
            (runs, &json!(checkpoint))
        );
    }
}

#[test]
fn what_the_stock_scripts_chef_run_has_skipped_is_owed() {
    let (node, v2) = (
        Cookbook::booted(false, &vec![("fs-a", "/a")]),
        vec![("fs-b", "/b")],
    );
    node.update("v2", &v2, MANAGED);
    stock_tick(&node);
    node.remove("runs");
    assert_ends_with(&node, &v2);
    assert!(node.runs().is_empty());
}

#[test]
fn what_a_failed_attempt_has_unmounted_stays_owed_after_the_stock_scripts_rollback() {
    let v1 = vec![("fs-a", "/a")];
    let node = Cookbook::applied(false, &v1);
    node.update("v2", &vec![("fs-b", "/a")], EXISTING);
    node.fault("mount[/a] fail");
    node.check().exits(1);
    node.remove("fault");
    node.update("v1", &v1, MANAGED);
    stock_tick(&node);
    assert_eq!(node.status()["state"], "pending");
    assert_ends_with(&node, &v1);
}

#[test]
fn what_a_run_by_hand_has_left_undone_is_made_up() {
    for (change_set, fault) in [(EXISTING, "mount[/b] fail"), (MANAGED, "none fail")] {
        let (node, v2) = (
            Cookbook::applied(false, &vec![("fs-a", "/a")]),
            vec![("fs-b", "/b")],
        );
        node.update("v2", &v2, change_set);
        node.fault(fault);
        (0..2).for_each(|_| node.run_stock_action());
        assert_ends_with(&node, &v2);
    }
}

#[test]
fn a_run_by_hand_of_a_version_that_is_then_rolled_back_is_undone() {
    let (node, v1) = (
        Cookbook::applied(false, &vec![("fs-a", "/a")]),
        vec![("fs-a", "/a")],
    );
    node.update("v2", &vec![("fs-b", "/a")], EXISTING);
    node.run_stock_action();
    node.update("v1", &v1, EXISTING);
    assert_eq!(node.status()["state"], "pending");
    assert_ends_with(&node, &v1);
}

#[test]
fn no_file_is_touched_while_somebody_elses_chef_changes_the_mounts() {
    let (node, v2) = (
        Cookbook::applied(false, &vec![("fs-a", "/a")]),
        vec![("fs-b", "/b")],
    );
    node.share("v2", &v2, EXISTING);
    node.fault("delete_lines hang");
    let by_hand = node.start_blocked(&mut std::process::Command::new(node.path(ACTION)));
    let before = (node.read(FSTAB), node.read(STATE));
    node.check().exits(0);
    assert_eq!((node.read(FSTAB), node.read(STATE)), before);
    node.release();
    by_hand.wait();
    node.publish("v2");
    assert_ends_with(&node, &v2);
}

#[test]
fn a_mapping_that_was_edited_by_hand_is_drift() {
    let node = Cookbook::applied(false, &vec![("fs-a", "/a")]);
    node.backdate(CHEF_LOG, 60);
    node.write(MAPPING, "efs:\n");
    node.check().exits(0);
    assert_eq!(node.mounted(), ["/a fs-a"]);
}

#[test]
fn a_reboot_is_no_launch() {
    let (node, v2) = (Cookbook::booted(false, &vec![]), vec![("fs-b", "/b")]);
    node.update("v2", &v2, MANAGED);
    node.backdate(DNA, 3651 * 24 * 3600);
    node.backdate(TRIGGER, 3650 * 24 * 3600);
    assert_ends_with(&node, &v2);
}

#[test]
fn ebs_and_raid_are_compared_but_never_owed_or_mended() {
    let node = Cookbook::applied(false, &vec![]);
    node.write(
        MAPPING,
        "ebs:\n  - volume_id: vol-1\n    mount_dir: shared\nraid:\n  - raid_shared_dir: /raid\n",
    );
    let statuses = || {
        let mounts = node.run(&["mounts", "--json"]).json()["mounts"].clone();
        json!([
            mounts[0]["filesystem"],
            mounts[0]["status"],
            mounts[1]["status"]
        ])
    };
    node.run(&["mounts", "mend"]).exits(1);
    assert_eq!(
        (statuses(), node.calls().len()),
        (json!(["vol-1", "missing", "missing"]), 0)
    );
    node.append(TABLE, "5 1 0:9 / /shared rw - nfs4 10.0.0.5:/shared rw\n6 1 0:8 / /raid rw - nfs4 10.0.0.5:/home rw\n");
    assert_eq!(statuses(), json!(["vol-1", "ok", "wrong"]));
    node.check().exits(0);
    node.run(&["fleet"]).exits(0).prints("drifted on 1 node");
}

#[test]
fn an_error_is_an_answer_that_stands_until_the_next_or_until_the_mount_changes() {
    let node = Cookbook::applied(false, &vec![("fs-a", "/a/home")]);
    let reported = || {
        node.check().exits(0);
        node.json(REPORT)["mounts"][0]["status"].clone()
    };
    // With a file in the place of its parent, the directory answers ENOTDIR.
    let spoil = || (node.remove("a"), node.write("a", ""));
    spoil();
    node.run(&["doctor"]).exits(1).prints("it does not answer");
    assert_eq!(reported(), "ok");
    node.run(&["mounts", "mend"])
        .exits(1)
        .prints("hung     /a/home  fs-a  it does not answer: Not a directory");
    assert_eq!(
        (reported(), &node.json(REPORT)["state"]),
        (json!("hung"), &json!("up-to-date"))
    );
    node.remove("a");
    node.run(&["mounts"]).exits(1);
    node.mkdir("a/home");
    assert_eq!(reported(), "hung");
    node.run(&["mounts"]).exits(0);
    assert_eq!(reported(), "ok");

    spoil();
    node.run(&["mounts"]).exits(1);
    node.write(TABLE, node.read(TABLE).replace("101 1 ", "333 1 "));
    assert_eq!(reported(), "ok");
}

#[test]
fn a_report_with_thousands_of_mounts_is_accepted_and_keeps_the_wrong_ones() {
    let node = Cookbook::applied(false, &vec![]);
    let for_each =
        |range: std::ops::Range<u32>, text: fn(u32) -> String| range.map(text).collect::<String>();
    node.backdate(CHEF_LOG, 60);
    node.write(
        MAPPING,
        "efs:\n".to_owned()
            + &for_each(1000..4000, |n| {
                format!("  - efs_fs_id: fs-{n}\n    mount_dir: /p{n}\n")
            }),
    );
    node.write(
        FSTAB,
        for_each(1000..4000, |n| format!("fs-{n}:/ /p{n} efs\n")),
    );
    node.append(
        TABLE,
        &for_each(1000..3999, |n| {
            format!("{n} 1 0:9 / /p{n} rw - nfs4 fs-{n}.efs.example:/ rw\n")
        }),
    );
    node.check().exits(0);
    let report = node.run(&["fleet", "--json"]).exits(0).json()["nodes"][0].clone();
    assert_eq!(
        report["mounts"].as_array().unwrap().len() as u64
            + report["mounts_omitted"].as_u64().unwrap(),
        3000
    );
    node.run(&["fleet", "mounts"])
        .exits(1)
        .prints("/p3999  fs-3999  1 missing");
}
