//! Filesystems that are really full or read-only.

use nix::mount::{MsFlags, mount};

use super::Mounted;
use crate::harness::*;

#[test]
#[ignore = "needs root"]
fn a_full_or_read_only_disk_exits_4_and_keeps_the_checkpoint() {
    for directory in ["local", RECORDS] {
        for read_only in [false, true] {
            let node = Node::new();
            node.mkdir(directory);
            let _mounted = Mounted::new(node.path(directory), "tmpfs", "size=64k");
            node.configure(serde_json::json!({"checkpoint_file": node.path("local/checkpoint")}));
            node.publish("v1");
            node.check().exits(0);
            let filler = format!("{directory}/filler");
            let remount = |flags| {
                mount(
                    None::<&str>,
                    &node.path(directory),
                    None::<&str>,
                    MsFlags::MS_REMOUNT | flags,
                    None::<&str>,
                )
                .unwrap()
            };
            let cause = if read_only {
                remount(MsFlags::MS_RDONLY);
                "Read-only file system"
            } else {
                std::fs::write(node.path(&filler), vec![0; 1 << 20]).unwrap_err();
                "No space left on device"
            };
            node.run(&["doctor"]).exits(1).prints("cannot be written");
            node.publish("v2");
            node.check().exits(4).complains(cause);
            node.run(&["fleet"]).exits(1).prints(cause);
            assert_eq!(node.read("local/checkpoint"), "v1\n");
            assert_eq!(node.runs(), ["v1"]);

            remount(MsFlags::empty());
            node.remove(&filler);
            node.check().exits(0).prints("Attempt 1:");
            node.run(&["fleet"]).exits(0);
        }
    }
}

#[test]
#[ignore = "needs root"]
fn doctor_accepts_a_shared_directory_that_is_a_mount() {
    let node = Node::new();
    node.write(DNA, fixture("dna/compute.json"));
    let _mounted = Mounted::new(node.path(SHARED), "tmpfs", "mode=755");
    node.run(&["doctor"])
        .exits(0)
        .prints("is on the tmpfs mount");
}

#[test]
#[ignore = "needs root"]
fn doctor_finds_that_reports_cannot_be_written() {
    let node = Node::new();
    let _mounted = Mounted::new(node.path(SHARED), "tmpfs", "mode=755,size=4k");
    node.publish("v1");
    node.run(&["doctor"])
        .exits(1)
        .prints("update_status: No space left on device");
}
