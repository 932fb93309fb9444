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
fn a_retry_mounts_from_the_sites_line_after_chef_and_owes_the_mount_if_it_cannot() {
    for builtin in [false, true] {
        let (node, storage) = (applied(builtin, &vec![]), vec![("fs-a", "/a")]);
        node.update("v2", &storage, EXISTING);
        node.fault("mount[/a] fail");
        node.check().exits(1);
        node.append(FSTAB, &format!("fs-a:/ /a efs {READ_ONLY} 0 0\n"));
        node.check()
            .exits(1)
            .prints("whose line in /etc/fstab is the site's failed");
        assert_keys(
            &node.status(),
            json!({"applied_version": "v2", "failure_kind": "mounts"}),
        );
        node.update("v3", &storage, NO_STORAGE);
        node.check().exits(1);
        assert_eq!(node.lines("recorded").last().unwrap(), "v3");
        node.update("v4", &storage, NO_STORAGE);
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

fn swapped() -> (Cookbook, Storage) {
    let storage = vec![("fs-a", "/a")];
    let node = applied(false, &storage);
    node.update("v2", &vec![("fs-b", "/a")], EXISTING);
    assert_ends_with(&node, &vec![("fs-b", "/a")]);
    (node, storage)
}

#[test]
fn a_rollback_brings_the_line_back_where_the_update_had_succeeded() {
    let (node, storage) = swapped();
    assert_eq!(node.mode(&format!("{RECORDS}/fstab-lines.json")), 0o600);
    node.update("v1", &storage, EXISTING);
    assert_read_only(&node, &storage, "fs-a:/ /a");
    assert!(!node.exists(&format!("{RECORDS}/fstab-lines.json")));
}

#[test]
fn so_it_does_where_a_mend_has_removed_it() {
    let storage = vec![("fs-a", "/a")];
    let node = applied(false, &storage);
    node.set_job(false);
    node.set(json!({}));
    node.update("v2", &vec![], MANAGED);
    assert_ends_with(&node, &vec![]);
    node.update("v1", &storage, MANAGED);
    assert_read_only(&node, &storage, "fs-a:/ /a");
}

#[test]
fn a_line_is_forgotten_once_its_version_is_neither_the_applied_nor_the_previous_one() {
    let (node, storage) = swapped();
    node.update("v3", &vec![("fs-b", "/a")], NO_STORAGE);
    node.check().exits(0);
    node.update("v4", &storage, EXISTING);
    assert_ends_with(&node, &storage);
    assert!(!node.read(FSTAB).contains("ro,"));
}

#[test]
fn the_attempt_mounts_by_the_line_also_when_its_action_has_failed() {
    let (node, storage) = swapped();
    node.update("v1", &storage, EXISTING);
    node.fault("execute[Save fail");
    node.check().exits(1);
    assert_eq!(node.mounted(), ["/a fs-a"]);
    assert_read_only(&node, &storage, "fs-a:/ /a");
}

#[test]
fn nothing_is_mounted_before_chef_has_unmounted_what_lies_beneath() {
    let storage = vec![("fs-a", "/a")];
    let node = applied(false, &storage);
    node.update("v2", &vec![("fs-h", "/a/home")], EXISTING);
    node.fault("execute[Save fail");
    node.check().exits(1);
    node.calls();
    node.update("v1", &storage, EXISTING);
    assert_read_only(&node, &storage, "fs-a:/ /a");
    assert_eq!(node.calls(), ["umount /a/home fs-h", "mount /a fs-a"]);
}

#[test]
fn a_line_comes_back_once_and_what_an_admin_then_makes_of_it_stands() {
    for corrected in ["fs-a:/ /a efs nosuid,_netdev,noresvport 0 0\n", ""] {
        let (node, storage) = swapped();
        node.update("v1", &storage, EXISTING);
        node.fault("mount[/a] fail");
        node.check().exits(1);
        assert_has(&node.read(FSTAB), READ_ONLY);
        node.write(FSTAB, corrected);
        for command in ["check", "--force", "check"] {
            node.run(&[command]).exits(1);
            assert_eq!(node.read(FSTAB), corrected);
        }
    }
}

#[test]
fn a_line_that_an_admin_deletes_is_not_written_again_while_an_update_is_failing() {
    let node = applied(false, &vec![]);
    node.update("v2", &vec![("fs-a", "/a")], EXISTING);
    node.fault("execute[Save fail");
    node.check().exits(1);
    node.write(FSTAB, "");
    node.check().exits(1);
    node.remove("fault");
    node.check().exits(0);
    assert_eq!(node.read(FSTAB), "");
    assert_eq!(node.status()["mounts"][0]["status"], "fstab");
}

#[test]
fn an_edit_during_the_attempt_is_what_comes_back() {
    let storage = vec![("fs-a", "/a")];
    let node = applied(false, &storage);
    node.update("v2", &vec![], EXISTING);
    node.fault("1 hang");
    let tick = node.start_blocked(&mut node.command(&[]));
    node.write(FSTAB, node.read(FSTAB).replace("ro,", "nosuid,"));
    wait_until("the tick has seen it", || {
        node.read(&format!("{RECORDS}/fstab-lines.json"))
            .contains("nosuid")
    });
    node.release();
    tick.wait().exits(0);
    node.update("v1", &storage, EXISTING);
    assert_ends_with(&node, &storage);
    assert_eq!(node.lines("listed-options"), ["nosuid,_netdev,noresvport"]);
}

#[test]
fn a_line_goes_back_before_the_directorys_others() {
    let storage = vec![("fs-z:vol1", "/a")];
    let node = Cookbook::applied(false, &storage);
    let own = node.read(FSTAB).replace("nfsvers", "ro,nfsvers");
    let (first, spare) = ("# the site's\n", "filer:/spare /a nfs noauto 0 0\n");
    node.write(FSTAB, [first, &own, spare].concat());
    for (version, storage) in [("v2", &vec![]), ("v1", &storage)] {
        node.update(version, storage, EXISTING);
        node.check().exits(0);
    }
    assert_eq!(node.read(FSTAB), [first, &own, spare].concat());
    assert_eq!(node.lines("listed-options"), ["ro,nfsvers=4.2"]);
}

#[test]
fn the_storage_recipe_mounts_a_filesystem_whose_line_cannot_be_written() {
    let (node, storage) = swapped();
    node.pin_fstab(true);
    node.update("v1", &storage, EXISTING);
    assert_ends_with(&node, &storage);
}

#[test]
#[cfg_attr(not(feature = "failpoints"), ignore = "needs --features failpoints")]
fn a_mount_by_line_that_hangs_gives_way_to_the_next_version() {
    let (node, storage) = swapped();
    node.script("usr/bin/mount", &format!("PATH=/usr/bin:/bin; {BLOCK}"));
    node.update("v1", &storage, EXISTING);
    node.jump(0);
    let mut tick = node.start_blocked(&mut node.command(&[]));
    node.update("v3", &vec![], EXISTING);
    wait_until("it gives way", || {
        node.jump(1);
        tick.child().try_wait().unwrap().is_some()
    });
    assert!(!is_alive(node.pid("pid")));
    assert_ends_with(&node, &vec![]);
}

#[test]
fn removal_keeps_the_stock_script_from_no_mount() {
    let (node, storage) = swapped();
    node.update("v1", &storage, EXISTING);
    node.fault("1 fail");
    node.check().exits(1);
    node.remove("fault");
    node.run(&["hand-back"]).exits(0);
    node.run_stock_action();
    assert_eq!(node.mounted(), ["/a fs-a"]);
}

#[test]
fn no_option_of_a_line_is_quoted_in_a_report() {
    let node = Cookbook::applied(false, &vec![("fs-a", "/a")]);
    node.write(
        FSTAB,
        format!(
            "//nas/a /a cifs noauto,password=opensesame 0 0\n{}",
            node.read(FSTAB)
        ),
    );
    node.check().exits(0);
    assert_eq!(
        node.json(REPORT)["mounts"][0]["detail"],
        "the first line for it in /etc/fstab is for //nas/a"
    );
}

/// The cookbook mounts EFS before it unmounts FSx.
#[test]
fn a_rollback_from_fsx_to_efs_brings_the_line_back() {
    for filesystem in ["fs-l@name", "fs-z:vol1"] {
        let storage = vec![("fs-tls", "/a")];
        let node = Cookbook::booted(false, &storage);
        node.write(
            FSTAB,
            node.read(FSTAB).replace("efs _netdev", "efs ro,_netdev"),
        );
        let line = node.read(FSTAB);
        node.update("v2", &vec![(filesystem, "/a")], EXISTING);
        node.check().exits(0);
        node.check().exits(0);
        node.update("v1", &storage, EXISTING);
        assert_ends_with(&node, &storage);
        assert_eq!(node.read(FSTAB), line, "{}", node.read(LOG));
    }
}
