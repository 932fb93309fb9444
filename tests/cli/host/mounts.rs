//! Mounts that the kernel really has.

use std::process::Command;

use serde_json::json;

use super::Mounted;
use crate::cookbook::*;
use crate::harness::*;

/// Its filesystems are tmpfs, and its `umount` is the real one.
fn node(storage: &Storage) -> (Mounted, Cookbook) {
    let node = Node::new();
    let root = Mounted::new(node.path(""), "tmpfs", "mode=755");
    node.mkdir(SHARED);
    let node = Cookbook::boot(node, false, storage);
    node.script("usr/bin/umount", r#"exec /bin/umount "$@""#);
    node.check().exits(0);
    (root, node)
}

#[test]
#[ignore = "needs root"]
fn a_busy_filesystem_is_replaced_only_once_it_is_free() {
    let (root, node) = node(&vec![("fs-tls1", "/a")]);
    let in_use = std::fs::File::open(node.path("a/id")).unwrap();
    node.update("v2", &vec![("fs-tls2", "/a")], MANAGED);
    node.check().exits(1).complains("target is busy");
    assert_eq!(node.mounted(), ["/a fs-tls1"]);
    drop(in_use);
    wait_until("it is mended", || node.check().code == 0);
    assert_eq!(
        (node.mounted(), node.lines(FSTAB).len()),
        (vec!["/a fs-tls2".to_owned()], 1)
    );
    drop(root);
}

#[test]
#[ignore = "needs root and FUSE"]
fn only_mounts_and_doctor_notice_a_hung_mount_behind_a_link() {
    let (root, node) = node(&vec![("fs-a", "/a")]);
    node.lose("/a");
    node.remove("a");
    node.mkdir("real");
    std::os::unix::fs::symlink("real", node.path("a")).unwrap();
    // Nobody reads this descriptor, so the mount never answers.
    let fuse = std::fs::File::options()
        .read(true)
        .write(true)
        .open("/dev/fuse")
        .unwrap();
    let options = "fd=0,rootmode=40000,user_id=0,group_id=0";
    let mut mount = Command::new("mount");
    mount
        .args(["-i", "-t", "fuse", "-o", options, "fs-a:/"])
        .arg(node.path("real"));
    run(mount.stdin(fuse.try_clone().unwrap())).exits(0);
    node.set(json!({"read_timeout": "500ms"}));
    node.check().exits(0);
    assert_eq!(node.json(REPORT)["mounts"][0]["status"], "ok");
    node.run(&["mounts"])
        .exits(1)
        .prints("hung     /a  fs-a  it does not answer: timed out");
    node.run(&["doctor"]).exits(1).prints("it does not answer");
    drop((fuse, root));
}

#[test]
#[ignore = "needs root"]
fn an_edit_of_fstab_keeps_its_owner_and_its_label() {
    let node = Cookbook::applied(false, &vec![("fs-a", "/a")]);
    node.write(FSTAB, "# mine\r\nUUID=1\t/\text4");
    let (path, label) = (node.path(FSTAB), b"system_u:object_r:etc_t:s0\0");
    std::os::unix::fs::chown(&path, Some(12), Some(34)).unwrap();
    xattr::set(&path, "security.selinux", label).unwrap();
    xattr::set(&path, "trusted.site", b"mine").unwrap();
    node.run(&["mounts", "mend"]).exits(0);
    assert_eq!(
        node.read(FSTAB),
        "# mine\r\nUUID=1\t/\text4\nfs-a:/ /a efs _netdev,noresvport 0 0\n"
    );
    assert_eq!(
        std::os::unix::fs::MetadataExt::gid(&path.metadata().unwrap()),
        34
    );
    assert_eq!(
        xattr::get(&path, "security.selinux").unwrap().unwrap(),
        label
    );
    assert_eq!(xattr::get(&path, "trusted.site").unwrap().unwrap(), b"mine");
}

#[test]
#[ignore = "needs root"]
fn doctor_names_an_fstab_that_cannot_be_replaced() {
    let (root, node) = node(&vec![("fs-a", "/a")]);
    run(Command::new("mount")
        .arg("--bind")
        .args([node.path(FSTAB), node.path(FSTAB)]))
    .exits(0);
    node.run(&["doctor"])
        .exits(1)
        .prints("fstab cannot be written");
    drop(root);
}
