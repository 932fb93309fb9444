//! The histories in which a retry or a rollback could end with the wrong mounts.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::cookbook::*;
use crate::harness::*;

#[test]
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
fn a_healthy_new_filesystem_is_never_unmounted_by_a_retry() {
    for (builtin, old, new) in [
        (false, "fs-a", "fs-b"),
        (true, "fs-tls1", "fs-tls2"),
        (false, "fs-fsx1", "fs-fsx2"),
        (true, "fs-a+ap1", "fs-a+ap2"),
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
            node.calls(),
            [format!("umount /data {old}"), format!("mount /data {new}")]
        );
    }
}

/// With no mend, only Chef can have made the change before it recorded the version.
fn without_mend(storage: &Storage) -> Cookbook {
    let node = Cookbook::applied(false, storage);
    node.set(json!({"mend_mounts": false}));
    node
}

#[test]
fn a_retry_changes_the_access_point_or_tls_before_chef_records_the_version() {
    for old in ["fs-a+ap1", "fs-a"] {
        let (node, v2) = (without_mend(&vec![(old, "/a")]), vec![("fs-a+ap2", "/a")]);
        node.update("v2", &v2, EXISTING);
        node.fault("execute[unmount fail");
        node.check().exits(1);
        assert_ends_with(&node, &v2);
    }
}

#[test]
fn an_old_line_that_a_reboot_has_mounted_again_is_replaced_by_the_retry() {
    let (node, v2) = (
        without_mend(&vec![("fs-tls1", "/a")]),
        vec![("fs-tls2", "/a")],
    );
    node.update("v2", &v2, EXISTING);
    node.fault("delete_lines crash");
    node.check().exits(-9);
    node.reboot();
    assert_eq!(node.mounted(), ["/a fs-tls1"]);
    assert_ends_with(&node, &v2);
}

#[test]
fn a_local_disk_is_neither_taken_for_lustre_nor_unmounted_by_the_rollback() {
    let node = Cookbook::applied(false, &vec![]);
    node.mount_local_disk("/scratch");
    node.update("v2", &vec![("fs-fsx1", "/scratch")], EXISTING);
    node.check()
        .exits(1)
        .complains("/scratch (fs-fsx1): /dev/mapper/vg.01-lv_ephemeral is in the way");
    assert_keys(
        &node.json(REPORT),
        json!({"state": "failed", "failure_kind": "mounts", "applied_version": "v2"}),
    );
    node.run(&["fleet", "history"]).prints("is in the way");
    node.update("v1", &vec![], EXISTING);
    node.check().exits(0);
    assert_eq!((node.calls(), node.read(FSTAB)), (vec![], String::new()));
}

#[test]
fn a_line_that_goes_with_anothers_is_put_back_as_it_was() {
    let node = Cookbook::applied(true, &vec![("fs-z:vol1", "/a"), ("fs-z:vol10", "/b")]);
    let edited = node.lines(FSTAB)[1].replace("4.2", "4.2,nconnect=8");
    node.write(FSTAB, format!("{}\n{edited}\n", node.lines(FSTAB)[0]));
    let v2 = vec![("fs-z:vol10", "/b")];
    node.update("v2", &v2, EXISTING);
    assert_ends_with(&node, &v2);
    assert_eq!(node.lines(FSTAB), [edited]);
}

#[test]
fn what_an_admin_or_a_sites_script_has_unmounted_stays_so() {
    let node = Cookbook::applied(false, &vec![("fs-a", "/a")]);
    node.lose("/a");
    node.write("hook", r#""$FIXTURES/chef/kernel" umount /c"#);
    node.update(
        "v2",
        &vec![("fs-a", "/a"), ("fs-b", "/b"), ("fs-c", "/c")],
        EXISTING,
    );
    node.fault("mount[/b] fail");
    node.check().exits(1);
    node.remove("fault");
    node.check().exits(0);
    node.check().exits(0);
    assert_eq!(node.mounted(), ["/b fs-b"]);
    node.run(&["status"])
        .exits(0)
        .prints("/c (fs-c): nothing is mounted there");
}

#[test]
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
#[cfg_attr(not(feature = "failpoints"), ignore = "needs --features failpoints")]
fn a_kill_at_any_write_of_a_retry_or_a_mend_ends_with_the_right_mounts() {
    let (v1, v2) = (
        vec![("fs-tls1", "/a"), ("fs-r", "/r")],
        vec![("fs-tls2", "/a"), ("fs-x", "/x")],
    );
    for (change_set, expected) in [
        (EXISTING, "1 rename shared_storages_data.yaml"),
        (MANAGED, "1 end mend"),
    ] {
        let prepared = || {
            let node = Cookbook::applied(false, &v1);
            node.update("v2", &v2, change_set);
            if change_set == EXISTING {
                node.fault("mount[/x] fail");
                node.check().exits(1);
                node.remove("fault");
            }
            node
        };
        let mut steps = crate::crash::steps(&prepared());
        assert!(steps.iter().any(|it| it == expected), "{steps:?}");
        // Until its rename, a write has changed nothing. A report is written while Chef runs, and a
        // kill then can cut the stand-in for `mount` in two. The real system call is atomic.
        steps.retain(|it| {
            !it.contains(" write ") && !it.contains("report.") && !it.contains(" n1.")
        });
        if change_set == MANAGED {
            // The mend's start, each of its writes to /etc/fstab, and its end.
            for step in [
                "3 rename state.json",
                "1 rename fstab",
                "4 rename state.json",
            ] {
                assert!(
                    steps.iter().any(|it| it == step),
                    "{step} is not in {steps:?}"
                );
            }
        }
        for (index, step) in steps.iter().enumerate() {
            let (version, storage) = [("v1", &v1), ("v2", &v2)][index / 2 % 2];
            let node = prepared();
            crate::crash::tick_with_fault(&node, &format!("kill {step}")).exits(-9);
            node.update(version, storage, change_set);
            assert_ends_with(&node, storage);
            assert!(
                version == "v1" || !node.calls().contains(&"umount /a fs-tls2".to_owned()),
                "{step}"
            );
        }
    }
}
