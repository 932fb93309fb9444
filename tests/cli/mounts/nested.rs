//! Directories that lie beneath one another, and directories that are no longer wanted.

use serde_json::json;

use crate::cookbook::*;
use crate::harness::*;

#[test]
fn efs_inside_a_removed_fsx_directory_is_mended_after_chef_has_detached_both() {
    let node = Cookbook::applied(false, &vec![("fs-fsx1", "/data")]);
    let v2 = vec![("fs-h", "/data/home")];
    node.update("v2", &v2, EXISTING);
    assert_ends_with(&node, &v2);
}

#[test]
fn a_wanted_directory_beneath_a_changed_one_is_owed_whether_it_is_lost_covered_or_in_the_way() {
    let home = ("fs-h", "/data/home");
    for change_set in [EXISTING, MANAGED] {
        for (old, new) in [
            (Some("fs-p"), Some("fs-q")),
            (Some("fs-p"), None),
            (None, Some("fs-q")),
        ] {
            let storage = |id: Option<&'static str>| {
                id.map(|id| (id, "/data"))
                    .into_iter()
                    .chain([home])
                    .collect::<Storage>()
            };
            let node = Cookbook::applied(false, &storage(old));
            node.update("v2", &storage(new), change_set);
            assert_ends_with(&node, &storage(new));
        }
    }
}

#[test]
fn a_mend_unmounts_the_deepest_first_and_mounts_the_shallowest_first() {
    let node = Cookbook::applied(false, &vec![("fs-p", "/data"), ("fs-h", "/data/home")]);
    node.update(
        "v2",
        &vec![("fs-i", "/data/home"), ("fs-q", "/data")],
        MANAGED,
    );
    node.check().exits(0);
    assert_eq!(
        node.calls(),
        [
            "umount /data/home fs-h",
            "umount /data fs-p",
            "mount /data fs-q",
            "mount /data/home fs-i"
        ]
    );
}

#[test]
fn a_mend_mounts_nothing_above_or_below_a_filesystem_that_must_go_and_has_not() {
    for (old, new) in [("/data", "/data/home"), ("/data/home", "/data")] {
        let (node, v2) = (
            Cookbook::applied(false, &vec![("fs-p", old)]),
            vec![("fs-q", new), ("fs-z", "/z")],
        );
        node.write("busy", "");
        node.update("v2", &v2, MANAGED);
        node.check()
            .exits(1)
            .complains(&format!("{new} waits for the unmount of {old}"));
        assert_eq!(node.calls(), ["mount /z fs-z"]);
        node.remove("busy");
        assert_ends_with(&node, &v2);
    }
}

#[test]
fn a_removed_filesystem_that_is_still_mounted_keeps_the_node_pending_and_fails_nothing() {
    let node = Cookbook::applied(false, &vec![("fs-a", "/old")]);
    let pending = |held_by: &str| json!({"state": "pending", "held_by": held_by, "owes_mounts": true, "attempts": 0, "failure_kind": null, "has_target": false});
    node.set_job(true);
    node.update("v2", &vec![], MANAGED);
    node.check().exits(0);
    assert_keys(&node.json(REPORT), pending("job"));
    node.set_job(false);

    let umount = node.read("usr/bin/umount");
    node.script(
        "usr/bin/umount",
        &format!("PATH=/usr/bin:/bin; {BLOCK}; echo 'umount: target is busy.' >&2; exit 32"),
    );
    let mut user = Running::start(
        std::process::Command::new("sleep")
            .arg("600")
            .current_dir(node.path("old")),
    );
    let tick = node.start_blocked(&mut node.command(&[]));
    assert_keys(&node.status(), pending("mount"));
    node.release();
    tick.wait().exits(0);
    assert_keys(&node.json(REPORT), pending("mount"));
    node.run(&["status"])
        .exits(1)
        .prints(&format!("process {} (sleep) uses it", user.pid()));
    node.run(&["fleet"]).exits(1);
    assert_eq!(crate::slurm::prolog(&node, 7).exits(0).stderr, "");

    node.set_job(false);
    node.script("usr/bin/umount", &umount);
    assert_ends_with(&node, &vec![]);
    assert!(
        !node.exists("old"),
        "the empty directory would take a job's output"
    );
}

#[test]
fn a_mend_says_that_it_hides_local_files() {
    let node = Cookbook::applied(false, &vec![("fs-a", "/a")]);
    node.lose("/a");
    assert!(
        !node
            .run(&["mounts", "mend", "--dry-run"])
            .stdout
            .contains("hides")
    );
    node.write("a/job.out", "results");
    for command in [&["mounts", "mend", "--dry-run"][..], &["mounts", "mend"]] {
        node.run(command)
            .exits(0)
            .prints("hides the local files there, such as job.out");
    }
}

#[test]
fn an_unmount_is_killed_at_the_read_timeout() {
    let node = Cookbook::applied(false, &vec![("fs-a", "/a")]);
    node.set(json!({"read_timeout": "2s"}));
    node.script("usr/bin/umount", &format!("PATH=/usr/bin:/bin; {BLOCK}"));
    node.update("v2", &vec![], MANAGED);
    node.check().exits(0).prints("umount timed out after 2s");
    assert!(!is_alive(node.pid("pid")));
}
