//! What gives way to a new version, and what goes on behind a rollout's gate.

use serde_json::json;

use crate::cookbook::*;
use crate::harness::*;
use crate::rollout::GATE;
use crate::slurm::{IDLE, prolog, with_slurm};

/// Publishes `version` behind a gate that admits nobody.
fn publish_gated(node: &Cookbook, version: &str) {
    node.run(&[
        "rollout",
        "start",
        version,
        "--allow-ungated",
        "--nodes",
        "other",
        "--timeout",
        "1ms",
    ])
    .exits(1);
}

/// Returns once the tick, if it still runs, has had three looks at the trigger.
fn pass_looks(node: &Node, tick: &mut Running) {
    for _ in 0..6 {
        node.jump(11);
        let pid = tick.pid();
        wait_until("it has had its turn", || is_stopped(pid) || !is_alive(pid));
        let _ = nix::sys::signal::kill(nix::unistd::Pid::from_raw(pid), nix::sys::signal::SIGCONT);
    }
}

#[test]
#[cfg_attr(not(feature = "failpoints"), ignore = "needs --features failpoints")]
fn an_attempt_gives_way_only_while_chef_retries_and_only_to_a_version_that_may_start() {
    type Hold = fn(&Cookbook);
    let cases: [(Hold, bool); 4] = [
        (|node| node.publish("v1"), true),
        (|node| publish_gated(node, "v3"), false),
        (|node| (node.run(&["pause"]), node.publish("v1")).1, false),
        (
            |node| {
                node.append(
                    CHEF_LOG,
                    "INFO: Processing service[x] action start (a::b line 1)\n",
                );
                node.publish("v1");
            },
            false,
        ),
    ];
    for (publish, gives_way) in cases {
        let node = Cookbook::applied(false, &vec![]);
        node.update("v2", &vec![("fs-a", "/a")], EXISTING);
        node.fault("mount[/a] hang");
        node.jump(0);
        let mut tick = node.start_blocked(node.command(&[]).env("PCLUSTER_LOCKSTEP", "1"));
        publish(&node);
        wait_until("it has looked", || {
            pass_looks(&node, &mut tick);
            !gives_way || !is_alive(tick.pid())
        });
        assert_eq!(is_alive(tick.pid()), !gives_way);
        if gives_way {
            tick.wait().exits(1);
            node.run(&["fleet", "history"])
                .prints("v1 has been published: retrying mount[/a]");
            node.share("v1", &vec![], EXISTING);
            assert_ends_with(&node, &vec![]);
        }
    }
}

/// It has applied v2 under a job, and so owes the swap of /a.
fn owing() -> Cookbook {
    let node = Cookbook::boot_in_table(with_slurm(Node::new()), false, &vec![("fs-a", "/a")]);
    node.check().exits(0);
    node.update("v2", &vec![("fs-b", "/a")], MANAGED);
    node.check().exits(0);
    node
}

#[test]
fn a_held_mend_names_its_mount_and_follows_at_the_first_tick_after_the_job() {
    let node = owing();
    assert_eq!(
        node.json(REPORT)["reason"],
        "held by a running job; /a (fs-b): fs-a is mounted there"
    );
    node.run(&["pause"]).exits(0);
    assert_has(
        node.status()["reason"].as_str().unwrap(),
        "until resumed; /a (fs-b)",
    );
    node.run(&["resume"]).exits(0);
    node.write("state", IDLE);
    node.check().exits(0);
    assert_eq!(node.mounted(), ["/a fs-b"]);
    assert!(
        !node
            .list(RECORDS)
            .iter()
            .any(|name| name.starts_with("mend"))
    );
}

#[test]
fn a_mend_goes_on_behind_a_gate_and_the_rollout_does_not_notice() {
    let node = owing();
    publish_gated(&node, "v3");
    let assert_held = |trouble: &str| {
        let report = node.run(&["fleet", "--no-slurm", "--json"]).json()["nodes"][0].clone();
        assert_keys(
            &report,
            json!({"state": "pending", "held_by": "rollout", "attempts": 0, "owes_mounts": false, "target_version": "v3"}),
        );
        assert_has(report["reason"].as_str().unwrap(), trouble);
    };
    node.check().exits(0);
    assert_held("held by a rollout; /a (fs-b)");
    node.write("state", IDLE);
    node.fault("mount[/a] fail");
    node.check().exits(1);
    assert_held("the mend failed");
    prolog(&node, 1).exits(1).complains("has failed at v2");
    node.remove("fault");
    assert_eq!(prolog(&node, 2).exits(0).stderr, "");
    assert_eq!(node.mounted(), ["/a fs-b"]);
    wait_until("a tick gets the lock", || node.check().code == 0);
    assert_held("held by a rollout");
    assert!(node.exists(GATE) && node.read(CHECKPOINT) == "v2\n");
}

#[test]
fn a_second_read_of_the_trigger_that_fails_is_exit_3_and_no_fault_of_the_node() {
    for arguments in [&["--force"][..], &[]] {
        let node = with_slurm(Node::with_applied("v1"));
        node.configure(json!({"during_jobs": "Wait"}));
        node.publish("v2");
        node.script(
            "opt/slurm/bin/sinfo",
            &format!("rm {TRIGGER}; mkdir {TRIGGER}; echo {IDLE}"),
        );
        node.run(arguments)
            .exits(3)
            .complains("cannot read the trigger");
        node.remove(TRIGGER);
        node.publish("v2");
        assert_eq!(
            (node.runs().len(), &node.status()["state"]),
            (0, &json!("pending"))
        );
    }
}

#[test]
#[cfg_attr(not(feature = "failpoints"), ignore = "needs --features failpoints")]
fn a_rotation_of_chefs_log_does_not_leave_an_attempt_retrying() {
    for is_renamed in [true, false] {
        let node = Cookbook::applied(false, &vec![]);
        node.update("v2", &vec![("fs-a", "/a")], EXISTING);
        node.fault("mount[/a] hang");
        node.jump(0);
        let mut tick = node.start_blocked(node.command(&[]).env("PCLUSTER_LOCKSTEP", "1"));
        pass_looks(&node, &mut tick);
        assert_eq!(node.status()["activity"], "retrying mount[/a]");
        let rotated = node.path(&format!("{CHEF_LOG}.1"));
        if is_renamed {
            std::fs::rename(node.path(CHEF_LOG), &rotated).unwrap();
        }
        std::fs::write(node.path(CHEF_LOG), "").unwrap();
        pass_looks(&node, &mut tick);
        if is_renamed {
            let line = "INFO: Processing service[x] action start (a::b line 1)\n";
            std::fs::write(&rotated, std::fs::read_to_string(&rotated).unwrap() + line).unwrap();
        }
        pass_looks(&node, &mut tick);
        node.publish("v1");
        pass_looks(&node, &mut tick);
        assert!(is_alive(tick.pid()), "{}", node.read(LOG));
    }
}
