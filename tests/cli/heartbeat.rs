//! The heartbeat, and how long the head node believes a report.

use serde_json::json;

use crate::cookbook::*;
use crate::fleet::{cluster, forge, states};
use crate::harness::*;

#[test]
#[cfg_attr(not(feature = "failpoints"), ignore = "needs --features failpoints")]
fn the_first_tick_of_a_half_hour_rewrites_the_report_and_no_other_does() {
    let troubles: [fn(&Node); 3] = [
        |_| {},
        |node| node.write(CONFIG, "{"),
        |node| (node.remove(CHECKPOINT), node.mkdir(CHECKPOINT)).0,
    ];
    for trouble in troubles {
        let node = Node::with_applied("v1");
        trouble(&node);
        node.check();
        node.remove(REPORT);
        node.check();
        node.run(&["doctor"]).prints("n1.json is gone");
        node.pass_half_an_hour();
        node.mkdir(REPORT);
        node.check().prints("will report again");
        node.remove(REPORT);
        node.check();
        assert_eq!(node.json(REPORT)["heartbeat_seconds"], 1800);
        let before = node.snapshot(SHARED);
        node.check();
        assert_eq!(node.snapshot(SHARED), before);
    }
}

#[test]
#[cfg_attr(not(feature = "failpoints"), ignore = "needs --features failpoints")]
fn only_a_heartbeat_that_starts_nothing_asks_the_filesystems() {
    let node = Cookbook::applied(false, &vec![("fs-a", "/a/home")]);
    node.script("opt/slurm/bin/sinfo", ": >asked");
    node.remove("a");
    node.write("a", "");
    let reported = |arguments: &[&str]| {
        node.run(arguments).exits(0);
        node.json(REPORT)["mounts"][0]["status"].clone()
    };
    assert_eq!(reported(&[]), "ok");
    node.pass_half_an_hour();
    assert_eq!([reported(&["--force"]), reported(&[])], ["ok", "ok"]);
    // A note alone may be of a job whose epilog was lost.
    node.set_job(true);
    node.pass_half_an_hour();
    assert_eq!(reported(&[]), "hung");
    assert!(!node.exists("asked"));
}

#[test]
fn a_report_expires_after_two_heartbeats_and_five_minutes_unless_its_action_still_runs() {
    let head = cluster(0);
    for (name, minutes, changes) in [
        ("n2", 64, json!({})),
        ("n3", 66, json!({})),
        ("n4", 3 * 24 * 60, json!({"mounts": []})),
        (
            "n5",
            100,
            json!({"state": "applying", "deadline": in_minutes(120)}),
        ),
        ("n6", 9999, json!({"heartbeat_seconds": null})),
    ] {
        forge(&head, name, changes);
        head.backdate(&format!("{REPORTS}/{name}.json"), minutes * 60);
    }
    assert_eq!(
        states(&head.run(&["fleet", "--json"])),
        "n1=up-to-date n2=up-to-date n3=silent n4=silent n5=applying n6=silent"
    );
    head.run(&["fleet"])
        .exits(1)
        .prints("n3  no report for 1 hour")
        .prints("n4  no report for 3 days");
    assert_eq!(
        head.run(&["fleet", "mounts", "--json", "--nodes", "n4"])
            .exits(1)
            .json()["unknown"],
        json!(["n4"])
    );
    head.run(&["doctor"])
        .prints("would fail the next update: n[3-4,6]");
}

#[test]
#[cfg_attr(not(feature = "failpoints"), ignore = "needs --features failpoints")]
fn a_heartbeat_sets_off_no_automount_and_keeps_its_last_answer() {
    let node = Cookbook::applied(false, &vec![("fs-l@name", "/a")]);
    node.reboot();
    // Whoever asks there gets an error.
    node.remove("a");
    std::os::unix::fs::symlink("a", node.path("a")).unwrap();
    let after_heartbeat = || {
        node.pass_half_an_hour();
        node.check().exits(0);
        node.json(REPORT)["mounts"][0]["status"].clone()
    };
    assert_eq!(after_heartbeat(), "ok");
    node.run(&["mounts"]).exits(1);
    node.remove("a");
    node.mkdir("a");
    assert_eq!(after_heartbeat(), "hung");
}

#[test]
#[cfg_attr(not(feature = "failpoints"), ignore = "needs --features failpoints")]
fn a_heartbeat_that_cannot_store_its_answers_says_so() {
    let node = Cookbook::applied(false, &vec![("fs-a", "/a")]);
    node.mkdir("run/.pcluster-check-update.answers.json.tmp");
    node.pass_half_an_hour();
    node.check()
        .exits(0)
        .prints("so no report shows a hung mount");
}
