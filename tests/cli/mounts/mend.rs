//! What a node owes, and how it mends that.

use serde_json::json;

use crate::cookbook::*;
use crate::harness::*;

/// It has applied v2, which puts `fs-b` in the place of `fs-a`, but Chef has skipped that, and a job runs.
fn owing() -> Cookbook {
    let node = Cookbook::applied(false, &vec![("fs-a", "/a")]);
    node.set_job(true);
    node.update("v2", &vec![("fs-b", "/a")], MANAGED);
    node.check()
        .exits(0)
        .prints("the mend is held by a running job");
    node
}

#[test]
fn what_chef_skips_is_mended_in_the_same_tick_without_recording_or_a_hook() {
    for builtin in [false, true] {
        let node = Cookbook::applied(builtin, &vec![("fs-a+ap1", "/a"), ("fs-r", "/r")]);
        let v2 = vec![("fs-a+ap2", "/a"), ("fs-l@name", "l"), ("fs-z:vol1", "/z")];
        node.update("v2", &v2, MANAGED);
        node.write("hook", "echo >>hooks");
        assert_ends_with(&node, &v2);
        assert_eq!(
            (node.lines("recorded").len(), node.lines("hooks").len()),
            (3, 1)
        );
    }
}

#[test]
fn a_job_or_a_pause_holds_the_mend_and_the_node_is_not_up_to_date() {
    let node = owing();
    let held = json!({"state": "pending", "held_by": "job", "attempts": 0, "applied_version": "v2", "has_target": false});
    assert_keys(&node.json(REPORT), held.clone());
    assert_keys(&node.status(), held);
    node.run(&["mounts", "mend"])
        .exits(1)
        .complains("a job runs");
    node.set_job(false);
    node.run(&["pause"]).exits(0);
    node.check().exits(0);
    assert_keys(
        &node.json(REPORT),
        json!({"state": "paused", "has_target": false}),
    );
    node.run(&["mounts", "mend", "--force"])
        .exits(1)
        .complains("paused");
    assert!(node.calls().is_empty());
    node.run(&["resume"]).exits(0);
    assert_eq!(node.status()["state"], "pending");
    assert_ends_with(&node, &vec![("fs-b", "/a")]);
    assert_eq!(node.runs(), ["", "v1", "v2"]);
}

#[test]
fn a_busy_filesystem_stays_and_the_mend_backs_off() {
    let node = owing();
    node.set_job(false);
    node.write("busy", "");
    for _ in 0..16 {
        node.check()
            .exits(1)
            .complains("the mend failed: umount: /a: target is busy");
    }
    assert_keys(
        &node.json(REPORT),
        json!({"state": "failed", "failure_kind": "mounts", "attempts": 15}),
    );
    node.set_job(true);
    node.check().exits(1);
    node.remove("busy");
    node.run(&["mounts", "mend", "--force"]).exits(0);
    assert_eq!(node.json(REPORT)["state"], "up-to-date");
    assert_eq!(
        node.run(&["fleet", "history", "--json"]).json()["failures"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
}

#[test]
fn one_filesystem_that_fails_holds_up_no_other_and_an_extra_one_fails_no_node() {
    let node = Cookbook::applied(true, &vec![("fs-r", "/r")]);
    node.update("v2", &vec![("fs-a", "/a"), ("fs-b", "/b")], MANAGED);
    node.fault("mount[/a] fail");
    node.write("busy", "");
    node.check().exits(1).complains("mount[/a]: access denied");
    assert_eq!(node.mounted(), ["/b fs-b", "/r fs-r"]);
    node.remove("fault");
    node.check().exits(0).prints("target is busy");
    assert_keys(
        &node.json(REPORT),
        json!({"state": "pending", "held_by": "mount"}),
    );
    node.run(&["mounts"])
        .exits(1)
        .prints("extra    /r  fs-r  it is still mounted");
}

#[test]
fn a_mend_has_a_deadline_and_ends_its_processes() {
    let node = owing();
    node.set_job(false);
    node.fault("mount[/a] hang");
    let tick = node.start_blocked(&mut node.command(&[]));
    assert_eq!(node.status()["state"], "applying");
    tick.kill();
    let first = node.pid("pid");
    wait_until("a tick gets the lock", || {
        node.run(&["--node-bootstrap-timeout", "1s"]).code != 5
    });
    assert_has(
        node.status()["reason"].as_str().unwrap(),
        "the mend failed: it timed out after 1s",
    );
    assert!(!is_alive(first) && !is_alive(node.pid("pid")));
}

#[test]
fn an_automount_that_brings_the_old_lustre_back_is_stopped() {
    for (old, new) in [("fs-fsx1", "fs-fsx2"), ("fs-l@one", "fs-m@two")] {
        let node = Cookbook::applied(false, &vec![(old, "/l")]);
        node.reboot();
        node.run(&["mounts"]).exits(0);
        node.set_job(true);
        node.update("v2", &vec![(new, "/l")], EXISTING);
        node.check().exits(0);
        // As after `systemctl daemon-reload`.
        let first = node.lines(FSTAB)[0].split(' ').next().unwrap().to_owned();
        node.write("run/systemd/generator/l.mount", format!("What={first}"));
        assert_eq!(node.status()["mounts"][0]["status"], "wrong");
        node.set_job(false);
        assert_ends_with(&node, &vec![(new, "/l")]);
    }
}

#[test]
fn efs_in_the_place_of_fsx_is_completed_by_the_mend() {
    for is_lost in [false, true] {
        let node = Cookbook::applied(false, &vec![("fs-fsx1", "/a")]);
        is_lost.then(|| node.lose("/a"));
        node.update("v2", &vec![("fs-a", "/a")], EXISTING);
        assert_ends_with(&node, &vec![("fs-a", "/a")]);
    }
}

#[test]
fn drift_is_reported_everywhere_and_mended_only_on_request() {
    let storage = vec![("fs-a", "/a"), ("fs-l@name", "/l")];
    let node = Cookbook::applied(false, &storage);
    node.set(json!({"metrics_file": node.path("metrics")}));
    node.check().exits(0);
    let (before, lines) = (
        (node.snapshot(SHARED), node.snapshot(RECORDS)),
        node.read(FSTAB),
    );
    node.check().exits(0);
    assert_eq!((node.snapshot(SHARED), node.snapshot(RECORDS)), before);
    node.run(&["fleet", "mounts"])
        .exits(0)
        .prints("/a  fs-a  1 ok  n1");

    node.lose("/a");
    node.write(FSTAB, node.lines(FSTAB)[0].clone() + "\n");
    node.check().exits(0);
    node.run(&["fleet"]).exits(0).prints("drifted on 1 node");
    node.run(&["fleet", "mounts"])
        .exits(1)
        .prints("1 missing  n1")
        .prints("1 fstab  n1");
    assert_eq!(
        node.run(&["fleet", "mounts", "--hostlist", "--nodes", "n[1-2]"])
            .exits(1)
            .stdout,
        "n[1-2]\n"
    );
    assert_keys(
        &node.run(&["fleet", "mounts", "--json"]).json()["mounts"][0],
        json!({"directory": "/a", "filesystem": "fs-a", "status": "missing", "nodes": ["n1"]}),
    );
    node.run(&["doctor"]).prints("drift: /a (fs-a)");
    assert_has(
        &node.read("metrics"),
        "pcluster_check_update_mount_drift 2\n",
    );
    node.run(&["mounts", "mend", "--dry-run"])
        .exits(0)
        .prints("Would mount fs-a at /a");
    assert_eq!((node.calls().len(), node.lines(FSTAB).len()), (0, 1));

    node.chmod(FSTAB, 0o640);
    node.run(&["mounts", "mend"]).exits(0);
    assert_eq!(
        (node.calls(), node.read(FSTAB), node.mode(FSTAB)),
        (vec!["mount /a fs-a".to_owned()], lines, 0o640)
    );
    node.run(&["fleet", "mounts"]).exits(0);
}

#[test]
fn the_settings_switch_the_mend_the_comparison_or_one_directory_off() {
    let node = owing();
    node.set_job(false);
    node.set(json!({"mend_mounts": false}));
    node.check().exits(1).complains("run `mounts mend`");
    assert_keys(
        &node.json(REPORT),
        json!({"state": "failed", "attempts": 0, "mends_mounts": false}),
    );
    node.set(json!({"verify_mounts": false}));
    node.check().exits(0);
    assert_keys(
        &node.json(REPORT),
        json!({"state": "up-to-date", "mounts": null}),
    );
    node.run(&["fleet", "mounts"])
        .exits(1)
        .prints("unknown on n1");

    let node = owing();
    node.set_job(false);
    node.set(json!({"ignore_mounts": ["a/"]}));
    node.check().exits(0);
    node.run(&["mounts", "mend"]).exits(0).prints("ignored");
    assert!(node.calls().is_empty());
}

#[test]
fn nothing_is_mended_on_a_file_that_cannot_be_read() {
    for (file, content) in [
        (FSTAB, "#".repeat(5 << 20).as_str()),
        (TABLE, "1 0 junk\n"),
        (MAPPING, "efs: ["),
        ("var/run/efs/fs-tls1.a.20049", "{"),
    ] {
        let node = Cookbook::applied(false, &vec![("fs-tls1", "/a")]);
        node.set_job(true);
        node.update("v2", &vec![("fs-tls2", "/a")], MANAGED);
        node.check().exits(0);
        node.set_job(false);
        let good = node.read(file);
        node.write(file, content);
        for command in [&["check"][..], &["mounts"], &["mounts", "mend"]] {
            node.run(command).exits(1).complains(file);
        }
        assert_eq!((node.calls().len(), node.read(file).as_str()), (0, content));
        node.write(file, good);
        assert_ends_with(&node, &vec![("fs-tls2", "/a")]);
    }
}

#[test]
fn a_new_node_that_nothing_holds_owes_its_mounts_whichever_version_is_the_newer() {
    let (booted, published) = (vec![("fs-a", "/a")], vec![("fs-b", "/b")]);
    let node = Cookbook::booted(false, &booted);
    node.update("v2", &published, NO_STORAGE);
    node.backdate(TRIGGER, 600);
    assert_ends_with(&node, &published);
}

#[test]
fn a_mend_leaves_its_next_directory_once_a_job_has_started() {
    let node = Cookbook::applied(false, &vec![]);
    node.update("v2", &vec![("fs-a", "/a"), ("fs-b", "/b")], MANAGED);
    node.fault("mount[/a] hang");
    let tick = node.start_blocked(&mut node.command(&[]));
    node.set_job(true);
    node.release();
    tick.wait()
        .exits(0)
        .prints("leaving /b, because a job has started");
    assert_eq!(node.mounted(), ["/a fs-a"]);
    assert_keys(
        &node.status(),
        json!({"state": "pending", "held_by": "job"}),
    );
}

#[test]
fn a_mend_that_is_cut_off_leaves_no_files() {
    let node = Cookbook::applied(false, &vec![]);
    node.update("v2", &vec![("fs-a", "/a")], MANAGED);
    node.fault("mount[/a] hang");
    let files = || {
        node.list(RECORDS)
            .iter()
            .filter(|name| name.starts_with("mend-"))
            .count()
    };
    let tick = node.start_blocked(&mut node.command(&[]));
    assert_eq!(files(), 3);
    tick.signal(nix::sys::signal::SIGTERM).wait();
    assert_eq!(files(), 0);
}
