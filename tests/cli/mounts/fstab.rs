//! /etc/fstab is the site's file, and no trouble with it holds up an update.

use serde_json::json;

use crate::cookbook::*;
use crate::harness::*;

#[test]
fn a_line_that_mount_skips_counts_for_nothing_and_is_kept() {
    let node = Cookbook::applied(false, &vec![("fs-a", "/a")]);
    let odd = ",nofail\nfs-x:/ /b efs defaults # for later\r\n";
    node.append(FSTAB, odd);
    node.update("v2", &vec![("fs-b", "/b")], MANAGED);
    node.check().exits(0);
    assert_eq!(
        node.read(FSTAB),
        format!("{odd}fs-b:/ /b efs _netdev,noresvport 0 0\n")
    );
    assert_eq!(node.mounted(), ["/b fs-b"]);
}

#[test]
fn a_file_that_cannot_be_written_or_read_blocks_no_retry_and_no_rollback() {
    for is_unreadable in [false, true] {
        for (version, filesystem) in [("v1", "fs-a"), ("v2", "fs-b")] {
            let node = Cookbook::applied(false, &vec![("fs-a", "/a")]);
            node.pin_fstab(true);
            if is_unreadable {
                node.append(FSTAB, &("#".repeat(5 << 20) + "\n"));
                node.run(&["doctor"])
                    .exits(1)
                    .prints("etc/fstab: larger than 4 MiB");
            }
            node.update("v2", &vec![("fs-b", "/a")], EXISTING);
            node.fault("delete_lines fail");
            node.check().exits(1);
            node.remove("fault");
            node.update(version, &vec![(filesystem, "/a")], EXISTING);
            let log = node.check().exits(0).stdout;
            assert!(
                log.lines()
                    .any(|line| line.contains("[WARNING]") && line.contains("etc/fstab")),
                "{log}"
            );
            assert_eq!(node.mounted(), [format!("/a {filesystem}")]);
        }
    }
}

#[test]
fn an_unusable_mount_table_stops_a_retry_but_no_other_version() {
    let node = Cookbook::applied(false, &vec![]);
    node.update("v2", &vec![("fs-b", "/b")], EXISTING);
    node.fault("mount[/b] fail");
    node.check().exits(1);
    node.append(TABLE, "junk\n");
    node.check().exits(4).complains(TABLE);
    node.update("v1", &vec![], EXISTING);
    node.check().prints("v1 is applied");
}

#[test]
fn a_mend_unmounts_nothing_while_it_cannot_write_the_file() {
    let (node, v2) = (
        Cookbook::applied(false, &vec![("fs-a", "/a")]),
        vec![("fs-b", "/a")],
    );
    node.pin_fstab(true);
    node.update("v2", &v2, MANAGED);
    node.check().exits(1).complains("etc/fstab");
    assert!(node.calls().is_empty());
    node.pin_fstab(false);
    assert_ends_with(&node, &v2);
}

#[test]
#[cfg_attr(not(feature = "failpoints"), ignore = "needs --features failpoints")]
fn a_line_that_is_added_in_the_middle_of_a_write_is_kept_and_so_is_a_link() {
    let node = Cookbook::applied(false, &vec![("fs-a", "/a")]);
    node.remove(FSTAB);
    node.write("etc/site/fstab", "");
    std::os::unix::fs::symlink("site/fstab", node.path(FSTAB)).unwrap();
    let mut command = node.command(&["mounts", "mend"]);
    command
        .env("PCLUSTER_FAILPOINT_TRACE", node.path("trace"))
        .env("PCLUSTER_FAILPOINT", "stop 1 write fstab");
    let mend = Running::start(&mut command);
    let mut child = 0;
    wait_until("the mend is stopped", || {
        child = node.json(STATE)["action_group"]["pid"]
            .as_i64()
            .unwrap_or(1) as i32;
        is_stopped(child)
    });
    node.write("etc/site/fstab", "filer:/x /x nfs\n");
    nix::sys::signal::kill(
        nix::unistd::Pid::from_raw(child),
        nix::sys::signal::Signal::SIGCONT,
    )
    .unwrap();
    mend.wait().exits(0);
    assert_eq!(
        node.lines("etc/site/fstab"),
        ["filer:/x /x nfs", "fs-a:/ /a efs _netdev,noresvport 0 0"]
    );
}

#[test]
fn a_lost_mount_comes_back_with_the_sites_options() {
    for options in ["ro,nconnect=16", "ro,noauto"] {
        let node = Cookbook::applied(false, &vec![("fs-z:vol1", "/ref")]);
        let edited = node.read(FSTAB).replace("nfsvers=4.2", options);
        node.write(FSTAB, &edited);
        node.lose("/ref");
        node.run(&["mounts", "mend"]);
        assert_eq!(
            (node.read(FSTAB), node.lines("listed-options")),
            (edited, vec![options.to_owned()])
        );
        assert_keys(&node.status(), json!({"state": "up-to-date"}));
    }
}
