//! The head node claims no more than the reports prove.

use serde_json::json;

use crate::fleet::{cluster, forge, states};
use crate::harness::*;

#[test]
fn a_backdated_trigger_skips_no_grace() {
    let head = cluster(600);
    head.publish("v2");
    head.backdate(TRIGGER, 600);
    head.neighbour("n2").check().exits(0);
    head.run(&["fleet", "--ignore-silent"]).exits(1);
    head.run(&["fleet", "prune", "--older-than", "1ms"])
        .prints("Removed nothing");
}

#[test]
fn a_node_that_has_just_spoken_of_an_older_version_is_not_left_out() {
    let head = cluster(600);
    forge(
        &head,
        "n2",
        json!({"state": "failed", "target_version": "v0"}),
    );
    head.run(&["fleet", "--ignore-silent"]).exits(1);
    head.backdate(&format!("{REPORTS}/n2.json"), 181);
    head.run(&["fleet", "--ignore-silent"])
        .exits(0)
        .prints("left out of the count: 1 silent");
}

#[test]
fn a_nodes_clock_may_be_hours_off() {
    let head = cluster(0);
    for (name, off) in [("n2", -300), ("n3", 300)] {
        forge(
            &head,
            name,
            json!({"state": "applying", "updated_at": in_minutes(off), "deadline": in_minutes(off + 30)}),
        );
    }
    head.backdate(&format!("{REPORTS}/n3.json"), 34 * 60);
    assert_eq!(
        states(&head.run(&["fleet", "--json"])),
        "n1=up-to-date n2=applying n3=silent"
    );
}

#[test]
fn a_broken_config_is_reported_where_the_last_good_one_said() {
    for broken in ["// comment\n{}", r#"{"verify_mount": true}"#] {
        let (node, shared) = (Node::new(), Node::new());
        node.configure(json!({"trigger_file": shared.path(TRIGGER), "node_name": "n7", "metrics_file": node.path("metrics")}));
        shared.publish("v1");
        node.check().exits(0);
        let good = node.read(CONFIG);
        node.write(CONFIG, broken);
        node.check().exits(2).complains("line 1 column");
        shared
            .run(&["fleet"])
            .exits(1)
            .prints("1 failed  n7  config file");
        assert_eq!(
            shared.run(&["fleet", "history", "--json"]).json()["failures"][0]["failure_kind"],
            "config"
        );
        assert_has(
            &node.read("metrics"),
            "failure_info{failure_kind=\"config\"} 1",
        );
        node.write(CONFIG, good);
        node.check().exits(0);
        shared.run(&["fleet"]).exits(0);
    }
    let node = Node::new();
    node.write(
        CONFIG,
        format!(
            r#"{{"report": false, "metrics_file": "{}",}}"#,
            node.text_path("metrics")
        ),
    );
    node.check().exits(2);
    assert!(node.exists("metrics") && !node.exists(REPORTS));
}

#[test]
fn a_node_reports_again_after_a_boot() {
    let node = Node::with_applied("v1");
    let report = node.json(REPORT);
    assert!(report["booted_at"].as_str().unwrap() < report["updated_at"].as_str().unwrap());
    assert!(node.run(&["status", "--json"]).exits(0).json()["booted_at"].is_string());
    node.edit(&format!("{RECORDS}/last-report.json"), |it| {
        it["report"]["boot_id"] = "earlier".into()
    });
    node.remove(REPORT);
    node.check().exits(0);
    assert_eq!(node.json(REPORT)["boot_id"], report["boot_id"]);
}

#[test]
fn publish_waits_for_its_own_version_and_no_other() {
    let node = Node::with_applied("v1");
    let publishing = Running::start(&mut node.command(&["publish", "v2", "--wait"]));
    wait_until("v2 is published", || node.read(TRIGGER) == "v2");
    node.publish("v1");
    node.check().exits(0);
    publishing
        .wait()
        .exits(1)
        .complains("v2 was replaced by v1");
    node.run(&["publish", "--help"])
        .prints("For a canary, use `rollout start`");
}

#[test]
fn a_wait_can_end_at_the_first_failures() {
    let head = cluster(0);
    forge(&head, "n2", json!({"state": "failed"}));
    forge(
        &head,
        "n3",
        json!({"state": "applying", "attempts": 2, "reason": "denied", "activity": "retrying mount[/a]", "failure_kind": "new", "held_by": "newer"}),
    );
    head.run(&["fleet", "wait", "--max-failed", "1"])
        .exits(1)
        .complains("--max-failed")
        .prints("n3  retrying mount[/a]; retrying after: denied");
    head.run(&["fleet", "wait", "--max-failed", "2", "--timeout", "1ms"])
        .exits(1)
        .complains("Timed out");
    assert_eq!(
        head.run(&["fleet", "--json"]).json()["nodes"][2]["failure_kind"],
        "new"
    );
}

#[test]
fn a_filter_changes_what_is_shown_and_not_the_exit_code() {
    let head = cluster(0);
    for name in ["n2", "n3"] {
        forge(&head, name, json!({"state": "failed"}));
    }
    assert_eq!(
        head.run(&["fleet", "--state", "failed,silent", "--hostlist"])
            .exits(1)
            .stdout,
        "n[2-3]\n"
    );
    assert_eq!(
        head.run(&["fleet", "--state", "paused", "--hostlist"])
            .exits(1)
            .stdout,
        ""
    );
    assert_eq!(
        states(
            &head
                .run(&["fleet", "--state", "up-to-date", "--json"])
                .exits(1)
        ),
        "n1=up-to-date"
    );
    head.run(&["fleet", "--state", "broken"]).exits(2);
}

#[test]
fn lists_as_people_make_them_give_the_right_nodes_or_a_cause() {
    let head = cluster(0);
    let from = |list: &str| {
        head.write("list", list);
        head.run(&["fleet", "--nodes-from", &head.text_path("list")])
    };
    from("n1.cluster.pcluster\nn1\n").exits(0).prints("1 of 1");
    from("NODELIST\nn1\n")
        .exits(2)
        .complains("line 1: \"NODELIST\" is a column heading");
    from("\r\nn1 idle~\r\n")
        .exits(2)
        .complains("line 2: \"idle~\" is a second word");
}

#[test]
fn a_pause_on_the_head_node_is_refused() {
    let head = Node::head();
    head.run(&["pause"]).exits(2).complains("rollout halt");
    assert!(!head.exists(RECORDS));
}

#[test]
fn a_usage_error_cannot_steer_the_terminal() {
    let node = Node::new();
    let text = "\x1b[2J\r\n\u{202e}\u{200f}\u{9b}x";
    for arguments in [
        &[text][..],
        &["publish", text],
        &["publish", &format!("--{text}")],
        &["--read-timeout", text],
        &["--node-name", text],
        &["fleet", "--state", text],
        &["fleet", "--nodes", text],
    ] {
        let said = node.run(arguments).exits(2).stderr;
        assert!(
            !said.contains(['\x1b', '\r', '\u{202e}', '\u{200f}', '\u{9b}'])
                && said.contains("[2J"),
            "{said:?}"
        );
    }
}

#[test]
fn slurm_says_which_nodes_count_and_is_never_guessed_at() {
    let head = cluster(600);
    let fleet = || {
        run(head
            .command(&["fleet", "--slurm", "--read-timeout", "1s"])
            .env("PATH", head.path("none")))
    };
    let answer = |nodes: &[(&str, &str)]| {
        let lines: Vec<_> = nodes
            .iter()
            .map(|(name, state)| {
                format!("echo NodeName={name} State={state} BootTime=2020-01-01T00:00:00")
            })
            .collect();
        head.script("opt/slurm/bin/scontrol", &lines.join("\n"));
    };
    fleet().exits(3).complains("scontrol is neither in");
    head.script(
        "opt/slurm/bin/scontrol",
        "echo 'Unable to contact slurm controller' >&2; exit 1",
    );
    fleet().exits(3).complains("Unable to contact");
    head.script("opt/slurm/bin/scontrol", "exec /bin/sleep 600");
    fleet().exits(3).complains("timed out");
    head.write(SLURM_NAME, "ip-10-0-0-1");
    answer(&[("n1", "IDLE+POWERED_DOWN")]);
    fleet().exits(0).prints("converged, 0 of 0");
    answer(&[("n1", "IDLE"), ("head", "IDLE NodeHostName=ip-10-0-0-1")]);
    fleet().exits(0).prints("converged, 1 of 1");
    answer(&[("n1", "IDLE"), ("n2", "IDLE+POWERING_UP"), ("n3", "DOWN")]);
    forge(
        &head,
        "login",
        json!({"node_type": "LoginNode", "target_version": "v0"}),
    );
    fleet().exits(1).prints("1 of 2 nodes");
    head.backdate(&format!("{REPORTS}/login.json"), 4000);
    fleet().exits(0).prints("1 booting, 1 down, 1 silent");
}
