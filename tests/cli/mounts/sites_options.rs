//! A line with a site's options outlasts a retry, a rollback and a change of the directory above.

use serde_json::json;

use crate::cookbook::*;
use crate::harness::*;

const READ_ONLY: &str = "ro,_netdev,noresvport";

/// Neither a job nor `mend_mounts` holds such a mount.
fn applied(builtin: bool, storage: &Storage) -> Cookbook {
    let node = Cookbook::applied(builtin, storage);
    node.write(
        FSTAB,
        node.read(FSTAB).replace("efs _netdev", "efs ro,_netdev"),
    );
    node.set(json!({"mend_mounts": false}));
    node.set_job(true);
    node
}

#[track_caller]
fn assert_read_only(node: &Cookbook, storage: &Storage, line: &str) {
    assert_ends_with(node, storage);
    assert_eq!(node.lines("listed-options"), [READ_ONLY]);
    assert_has(&node.read(FSTAB), &format!("{line} efs {READ_ONLY} 0 0"));
}

#[test]
fn a_retry_mounts_from_the_sites_line_and_fails_before_chef_if_it_cannot() {
    for builtin in [false, true] {
        let (node, storage) = (applied(builtin, &vec![]), vec![("fs-a", "/a")]);
        node.update("v2", &storage, EXISTING);
        node.fault("mount[/a] fail");
        node.check().exits(1);
        node.append(FSTAB, &format!("fs-a:/ /a efs {READ_ONLY} 0 0\n"));
        node.check()
            .exits(1)
            .complains("from its line in /etc/fstab failed");
        assert!(!node.read("recorded").contains("v2"));
        assert_read_only(&node, &storage, "fs-a:/ /a");
    }
}

#[test]
fn a_rollback_brings_back_the_line_that_the_failed_version_removed() {
    let storage = vec![("fs-a", "/a")];
    let node = applied(false, &storage);
    node.update("v2", &vec![("fs-b", "/a")], EXISTING);
    node.fault("mount[/a] fail");
    (0..2).for_each(|_| drop(node.check().exits(1)));
    node.update("v1", &storage, EXISTING);
    assert_read_only(&node, &storage, "fs-a:/ /a");
}

#[test]
fn a_mount_beneath_a_directory_that_changed_comes_back_with_its_options() {
    for fails_first in [false, true] {
        let node = applied(false, &vec![("fs-a", "/a"), ("fs-h", "/a/home")]);
        let storage = vec![("fs-b", "/a"), ("fs-h", "/a/home")];
        node.update("v2", &storage, EXISTING);
        if fails_first {
            node.fault("mount[/a] fail");
            node.check().exits(1);
        }
        assert_read_only(&node, &storage, "fs-h:/ /a/home");
    }
}

#[test]
fn an_fstab_that_is_a_link_to_nothing_stays_a_link() {
    let node = Cookbook::applied(false, &vec![("fs-a", "/a")]);
    node.remove(FSTAB);
    std::os::unix::fs::symlink("fstab.real", node.path(FSTAB)).unwrap();
    node.run(&["mounts", "mend"]).exits(0);
    assert!(node.path(FSTAB).is_symlink());
    assert_has(&node.read("etc/fstab.real"), "fs-a:/ /a");
}
