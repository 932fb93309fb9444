//! The comparison, on tables in the shapes that real nodes show.

use serde_json::json;

use crate::cookbook::{FSTAB, TABLE};
use crate::harness::*;

const NFS: &str = "rw,vers=4.1,rsize=1048576,wsize=1048576,namlen=255,hard,noresvport,proto=tcp";
const EFS: &str = "efs:\n  - efs_fs_id: fs-1\n    mount_dir: /mnt/my-data\n    efs_encryption_in_transit: false\n    efs_access_point_id: none\n";
const TLS: &str = "efs:\n  - efs_fs_id: fs-1\n    mount_dir: mnt/my-data\n    efs_encryption_in_transit: true\n    efs_iam_authorization: true\n    efs_access_point_id: fsap-1\n";
const LUSTRE: &str = "fsx:\n  - fsx_fs_id: fs-1\n    mount_dir: /mnt/my-data\n    fsx_fs_type: LUSTRE\n    fsx_dns_name: null\n    fsx_mount_name: abcd\n";
const ONTAP: &str = "fsx:\n  - fsx_fs_id: fs-1\n    mount_dir: /mnt/my-data\n    fsx_fs_type: ONTAP\n    fsx_dns_name: svm-2.fs-1.fsx.example\n    fsx_volume_junction_path: /vol1\n";
const EFS_LINE: &str = "fs-1:/ @ efs _netdev,noresvport 0 0";
const TLS_LINE: &str = "fs-1:/ @ efs _netdev,noresvport,tls,iam,accesspoint=fsap-1 0 0";
const LUSTRE_LINE: &str =
    "fs-1.fsx.example@tcp:/abcd @ lustre defaults,noauto,x-systemd.automount 0 0";
const ONTAP_LINE: &str = "svm-2.fs-1.fsx.example:/vol1 @ nfs defaults 0 0";
const PROXY: &str = "nfs4 127.0.0.1:/";
const AUTOFS: &str = "autofs systemd-1";
const STATE_FILE: &str = "var/run/efs/fs-1.mnt.my-data.20478";
const UNIT: &str = r"run/systemd/generator/mnt-my\x2ddata.mount";
const GOOD_STATE: &str = r#"{"pid": 9, "cmd": ["/usr/sbin/efs-proxy"], "mountpoint": "/mnt/my-data", "certificate": "/c", "accessPoint": "fsap-1"}"#;

/// Each of `rows` is a type and a source, mounted on the one before. In `lines`, ` @ ` is the directory.
fn node(mapping: &str, rows: &[&str], lines: &str) -> Node {
    let node = Node::new();
    node.write(CLIENT_RB, "");
    node.write(MAPPING, mapping);
    node.write(FSTAB, lines.replace(" @ ", " /mnt/my-data "));
    let row = |(row, id): (&&str, u32)| {
        format!(
            "{id} {} 0:{id} / /mnt/my-data rw,relatime shared:{id} - {row} {NFS},port=20478,timeo=600\n",
            id - 1
        )
    };
    let rows: String = rows.iter().zip(97..).map(row).collect();
    // The root comes late where it was moved into place.
    node.write(TABLE, format!("22 96 0:21 / /sys rw shared:2 - sysfs sysfs rw\n{rows}96 1 259:1 / / rw - xfs /dev/root rw\n"));
    node
}

#[track_caller]
fn assert_status(node: &Node, expected: &str) {
    let ran = node.run(&["mounts", "--json"]);
    let mount = &ran.json()["mounts"][0];
    let found = format!(
        "{} {}",
        mount["status"].as_str().unwrap(),
        mount["detail"].as_str().unwrap_or_default()
    );
    assert!(
        found.starts_with(expected),
        "{found}\n{}{}",
        node.read(TABLE),
        node.read(FSTAB)
    );
    assert_eq!(node.status()["mounts"][0], *mount);
    ran.exits(i32::from(expected != "ok"));
}

#[test]
fn the_kernel_outranks_fstab_and_a_line_decides_only_where_it_cannot_tell() {
    let other_first = format!("fs-2:/ @ efs tls\n{TLS_LINE}");
    let old_lustre_first = format!("fs-0.fsx.example@tcp:/old @ lustre defaults\n{LUSTRE_LINE}");
    for (mapping, rows, lines, expected) in [
        (
            EFS,
            &["nfs4 fs-1.efs.us-east-1.amazonaws.com:/"][..],
            EFS_LINE,
            "ok",
        ),
        (EFS, &["nfs4 10.0.3.7:/"], EFS_LINE, "ok"),
        (EFS, &[PROXY], EFS_LINE, "ok"),
        (EFS, &[], EFS_LINE, "missing"),
        (
            EFS,
            &[PROXY],
            "# fs-1:/ @ efs",
            "fstab /etc/fstab has no line",
        ),
        (EFS, &[PROXY], "fs-1:/ @ efs noauto", "fstab"),
        (
            EFS,
            &["nfs4 fs-12.efs.us-east-1.amazonaws.com:/"],
            EFS_LINE,
            "wrong fs-12.efs",
        ),
        (EFS, &["nfs4 127.0.0.1:/home"], EFS_LINE, "wrong"),
        (
            EFS,
            &["nfs4 filer.example:/"],
            EFS_LINE,
            "wrong filer.example:/ is in the way",
        ),
        (
            EFS,
            &["nfs4 10.0.3.7:/"],
            &format!("10.0.3.7:/ @ nfs4\n{EFS_LINE}"),
            "wrong",
        ),
        (EFS, &[PROXY, "tmpfs tmpfs"], EFS_LINE, "wrong tmpfs"),
        (TLS, &[PROXY], TLS_LINE, "ok"),
        (TLS, &[PROXY], &other_first, "wrong fs-2:/"),
        (
            TLS,
            &["nfs4 10.0.3.7:/"],
            TLS_LINE,
            "wrong 10.0.3.7:/ is in the way",
        ),
        (
            TLS,
            &["nfs4 fs-1.efs.us-east-1.amazonaws.com:/"],
            TLS_LINE,
            "wrong fs-1 without TLS",
        ),
        (
            LUSTRE,
            &["lustre 172.31.14.250@tcp:/abcd"],
            LUSTRE_LINE,
            "ok",
        ),
        (
            LUSTRE,
            &["lustre 172.31.14.250@tcp:/abcd"],
            &old_lustre_first,
            "fstab the first line",
        ),
        (
            LUSTRE,
            &["lustre 172.31.14.250@tcp:/fsx"],
            LUSTRE_LINE,
            "wrong",
        ),
        (
            LUSTRE,
            &["ext4 /dev/mapper/vg.01-lv_ephemeral"],
            LUSTRE_LINE,
            "wrong /dev/mapper",
        ),
        (LUSTRE, &[AUTOFS], LUSTRE_LINE, "ok"),
        (LUSTRE, &[AUTOFS], "", "missing"),
        (
            ONTAP,
            &["nfs4 svm-2.fs-1.fsx.example:/vol1"],
            ONTAP_LINE,
            "ok",
        ),
        (
            ONTAP,
            &["nfs4 svm-2.fs-1.fsx.example:/vol10"],
            ONTAP_LINE,
            "wrong",
        ),
        (
            ONTAP,
            &["nfs4 svm-3.fs-1.fsx.example:/vol1"],
            ONTAP_LINE,
            "wrong",
        ),
        (ONTAP, &["nfs4 10.0.3.7:/vol1"], ONTAP_LINE, "ok"),
        (ONTAP, &["nfs4 10.0.3.7:/vol2"], ONTAP_LINE, "wrong"),
        (ONTAP, &["nfs4 10.0.3.7:/vol1"], "", "wrong"),
        (
            ONTAP,
            &["nfs4 10.0.3.7:/vol1"],
            &format!("10.0.3.7:/vol1 @ nfs\n{ONTAP_LINE}"),
            "wrong",
        ),
    ] {
        assert_status(&node(mapping, rows, lines), expected);
    }
}

#[test]
fn a_state_file_counts_only_for_its_port_and_a_unit_only_under_an_automount() {
    let other_point = GOOD_STATE.replace("fsap-1", "fsap-2");
    let old_unit = "[Mount]\nWhat=fs-0.fsx.example@tcp:/abcd\nWhere=/mnt/my-data\n";
    let lustre = "lustre 10.0.0.1@tcp:/abcd";
    for (mapping, rows, file, content, expected) in [
        (TLS, &[PROXY][..], STATE_FILE, GOOD_STATE, "ok"),
        (
            TLS,
            &[PROXY],
            STATE_FILE,
            &other_point,
            "wrong fs-1 through the access point fsap-2",
        ),
        (
            TLS,
            &[PROXY],
            STATE_FILE,
            r#"{"pid": 9}"#,
            "wrong fs-1 without TLS",
        ),
        (
            TLS,
            &[PROXY],
            "var/run/efs/fs-2.mnt.my-data.20478",
            GOOD_STATE,
            "wrong fs-2:/",
        ),
        (
            TLS,
            &[PROXY],
            "var/run/efs/fs-2.mnt.my-data.20479",
            GOOD_STATE,
            "ok",
        ),
        (
            TLS,
            &[PROXY],
            "var/run/efs/~fs-2.mnt.my-data.20478",
            GOOD_STATE,
            "ok",
        ),
        (
            TLS,
            &[PROXY],
            "var/run/efs/stunnel-config.fs-2.mnt.my-data.20478",
            "fips = no",
            "ok",
        ),
        (LUSTRE, &[AUTOFS], UNIT, old_unit, "wrong fs-0"),
        (LUSTRE, &[AUTOFS, lustre], UNIT, old_unit, "wrong fs-0"),
        (LUSTRE, &[lustre], UNIT, old_unit, "ok"),
    ] {
        let node = node(
            mapping,
            rows,
            if mapping == TLS {
                TLS_LINE
            } else {
                LUSTRE_LINE
            },
        );
        node.write(file, content);
        assert_status(&node, expected);
    }
}

#[test]
fn a_mount_further_up_covers_only_what_was_there_before_it() {
    let data = "0:9 / /mnt/my-data rw - nfs4 127.0.0.1:/ rw";
    for (table, expected) in [
        (
            format!("5 1 {data}\n6 1 0:8 / /mnt rw - ext4 /dev/b rw\n"),
            "wrong a mount at /mnt",
        ),
        (
            format!("6 1 0:8 / /mnt rw - ext4 /dev/b rw\n5 6 {data}\n"),
            "ok",
        ),
        (
            format!("5 6 {data}\n6 1 0:8 / /mnt rw - ext4 /dev/b rw\n"),
            "ok",
        ),
        (format!("5 1 {}\n", data.replace(" / ", " /sub ")), "wrong"),
    ] {
        let node = node(EFS, &[], EFS_LINE);
        node.write(TABLE, table);
        assert_status(&node, expected);
    }
}

#[test]
fn a_directory_is_recognised_through_a_symbolic_link() {
    for target in ["/srv/real", "../srv/./real"] {
        let node = node(
            &EFS.replace("/mnt/my-data", "/links/data/x"),
            &[],
            "fs-1:/ /links/data/x efs",
        );
        node.mkdir("links");
        std::os::unix::fs::symlink(target, node.path("links/data")).unwrap();
        node.write(TABLE, "5 1 0:9 / /srv/real/x rw - nfs4 127.0.0.1:/ rw\n");
        assert_status(&node, "ok");
    }
}

#[test]
fn the_clusters_own_directory_is_ignored_and_another_action_has_no_mounts() {
    let node = node(
        &EFS.replace("/mnt/my-data", "/opt/parallelcluster/init_shared"),
        &[],
        "",
    );
    node.run(&["mounts"]).exits(0).prints("ignored");
    node.configure(json!({"action": "/bin/true"}));
    assert_eq!(node.status()["mounts"], json!(null));
    node.run(&["mounts"]).exits(2).complains("runs Chef");
}
