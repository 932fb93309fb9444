//! Where the real cookbook and the real kernel show a mount otherwise than one would think.

use serde_json::{Value, json};

use crate::cookbook::*;
use crate::harness::*;

const VOLUME: (&str, &str) = ("fs-z:vol1", "/a");

fn with_ebs_shared_dirs(value: Value) -> Cookbook {
    let node = Cookbook::applied(false, &vec![]);
    node.append(TABLE, "90 1 0:90 / /users rw - nfs4 10.0.0.5:/users rw\n");
    for file in [DNA, SHARED_DNA] {
        node.edit(file, |dna| {
            dna["cluster"]["ebs_shared_dirs"] = value.clone()
        });
    }
    node
}

#[test]
fn ebs_volumes_come_from_the_dna_and_are_only_checked() {
    let node = with_ebs_shared_dirs("users,/lost".into());
    node.check().exits(0);
    let statuses = |mounts: &Value| {
        [0, 1].map(|it| format!("{} {}", mounts[it]["directory"], mounts[it]["status"]))
    };
    assert_eq!(
        statuses(&node.json(REPORT)["mounts"]),
        [r#""/users" "ok""#, r#""/lost" "missing""#]
    );
    assert_eq!(node.status()["state"], "up-to-date");
    node.run(&["fleet", "mounts"]).exits(1);
    node.run(&["mounts", "mend"]).exits(1);
    assert!(node.calls().is_empty());
}

#[test]
fn an_unusable_list_of_ebs_volumes_is_named_and_holds_up_no_update() {
    for (value, cause) in [
        (json!(["/users"]), "is not a string"),
        (json!(7), "is not a string"),
        (
            json!("/users,/"),
            r#"has "/", which is no shared directory"#,
        ),
        (json!("/a\u{1b}[2J"), r"\u{1b}"),
        (json!("/d,".repeat(1001)), "more than 1000"),
    ] {
        let node = with_ebs_shared_dirs(value);
        node.run(&["mounts"])
            .exits(1)
            .prints("etc/chef/dna.json")
            .prints(cause);
        node.run(&["--force"])
            .exits(0)
            .prints(cause)
            .prints("v1 is applied");
    }
    for value in [json!(""), json!(null), json!(" /users , ")] {
        with_ebs_shared_dirs(value).run(&["mounts"]).exits(0);
    }
}

/// Linux shows every mount of an export under the name by which it was first mounted.
fn show_volume_as(node: &Cookbook, server: &str) {
    let rename =
        format!("; PATH=/usr/bin:/bin; sed -i s/fs-z.fsx.example/{server}/ proc/self/mountinfo");
    node.script(
        "usr/bin/cinc-client",
        &format!(r#""$FIXTURES/chef/cinc-client" "$@" || exit{rename}"#),
    );
}

#[test]
fn what_chef_or_a_mend_has_mounted_is_the_wanted_volume_under_any_name() {
    for server in ["10.0.0.9", "nas.example"] {
        for change_set in [EXISTING, MANAGED] {
            let node = Cookbook::applied(false, &vec![]);
            show_volume_as(&node, server);
            node.update("v2", &vec![VOLUME], change_set);
            node.check().exits(0);
            assert_has(&node.read(TABLE), server);
            node.run(&["mounts"]).exits(0);
            node.update("v3", &vec![], MANAGED);
            assert_ends_with(&node, &vec![]);
        }
    }
}

#[test]
fn a_mount_that_was_there_before_chef_wrote_the_line_is_in_the_way() {
    for is_by_hand in [false, true] {
        let node = Cookbook::applied(false, &vec![]);
        node.kernel(&["mount", "10.0.0.7:/vol1", "/a", "nfs", "defaults"]);
        node.update("v2", &vec![VOLUME], EXISTING);
        if is_by_hand {
            node.run_stock_action();
            node.write(CHECKPOINT, "v2\n");
        }
        for _ in 0..2 {
            node.check()
                .exits(1)
                .complains("10.0.0.7:/vol1 is in the way");
        }
        assert_has(&node.read(FSTAB), "fs-z.fsx.example:/vol1 /a");
        node.lose("/a");
        assert_ends_with(&node, &vec![VOLUME]);
    }
}
