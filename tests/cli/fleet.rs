//! `fleet`, `fleet wait` and `fleet prune`.

use std::io::{BufRead, BufReader, Read};

use serde_json::{Value, json};

use crate::harness::*;

/// A head node whose trigger is that many seconds old, and to which `n1` has reported.
pub fn cluster(age: u64) -> Node {
    let head = Node::head();
    head.publish("v1");
    head.backdate(TRIGGER, age);
    head.neighbour("n1").check().exits(0);
    // Only the age of a report shows that the trigger was not backdated.
    head.backdate(REPORT, age);
    head
}

/// Writes n1's report again for another node, with changes.
pub fn forge(head: &Node, name: &str, changes: Value) {
    let mut report = head.json(REPORT);
    report["node"] = name.into();
    report
        .as_object_mut()
        .unwrap()
        .extend(changes.as_object().unwrap().clone());
    std::fs::write(
        head.path(&format!("{REPORTS}/{name}.json")),
        report.to_string(),
    )
    .unwrap();
}

pub fn states(ran: &Ran) -> String {
    let state = |node: &Value| format!("{}={}", node["node"], node["state"]).replace('"', "");
    ran.json()["nodes"]
        .as_array()
        .unwrap()
        .iter()
        .map(state)
        .collect::<Vec<_>>()
        .join(" ")
}

#[test]
fn two_hundred_nodes_go_through_a_publish_failures_and_a_rollback() {
    let head = Node::head();
    let nodes: Vec<_> = (1..=200)
        .map(|number| head.neighbour(&format!("q1-st-cr1-{number}")))
        .collect();
    let tick_all = || {
        for batch in nodes.chunks(50) {
            let ticks: Vec<_> = batch
                .iter()
                .map(|node| Running::start(&mut node.command(&["--quiet"])))
                .collect();
            assert!(ticks.into_iter().all(|tick| tick.wait().code <= 1));
        }
    };
    let publish = |version| head.run(&["publish", "--force", version]).exits(0);
    publish("v1");
    tick_all();
    head.run(&["fleet"])
        .exits(0)
        .prints("200 up-to-date  q1-st-cr1-[1-200]\n");

    for number in [4, 7, 8] {
        nodes[number - 1].action(&format!(
            "[ $PCLUSTER_UPDATE_VERSION = v1 ] || {{ {DENIED}; }}"
        ));
    }
    nodes[99].action("[ $PCLUSTER_UPDATE_VERSION = v1 ] || { echo disk full; exit 1; }");
    publish("v2");
    tick_all();
    assert_eq!(
        head.run(&["fleet"]).exits(1).stdout,
        "Version v2: not converged, 196 of 200 nodes up to date\n\
         196 up-to-date  q1-st-cr1-[1-3,5-6,9-99,101-200]\n  \
         1 failed  q1-st-cr1-100  disk full\n  \
         3 failed  q1-st-cr1-[4,7-8]  mount.nfs: access denied\n\
         Updates failed on 4 nodes in the last 7 days; `fleet history` shows why.\n"
    );

    publish("v1");
    head.run(&["fleet"]).exits(1).prints("200 not yet reported");
    let waiting =
        Running::start(&mut head.command(&["fleet", "wait", "--nodes", "q1-st-cr1-[1-200]"]));
    tick_all();
    waiting.wait().exits(0).prints("converged, 200 of 200");
    assert!(nodes.iter().all(|node| node.runs() == ["v1", "v2", "v1"]));
}

#[test]
fn json_lists_every_node_in_natural_order() {
    let head = cluster(0);
    forge(&head, "n10", json!({}));
    forge(&head, "n2", json!({"state": "failed", "future_key": 1}));
    let ran = head.run(&["fleet", "--json"]).exits(1);
    assert_keys(
        &ran.json(),
        json!({"format": 1, "version": "v1", "converged": false}),
    );
    assert_eq!(states(&ran), "n1=up-to-date n2=failed n10=up-to-date");
    assert_eq!(ran.json()["nodes"][0], head.json(REPORT));
}

#[test]
fn an_empty_fleet_has_not_converged() {
    Node::head()
        .run(&["fleet"])
        .exits(1)
        .prints("No node has reported");
}

#[test]
fn a_report_from_before_a_rollback_proves_nothing() {
    let head = cluster(60);
    head.publish("v1");
    head.run(&["fleet"])
        .exits(1)
        .prints("1 not yet reported  n1");
}

#[test]
fn stated_times_decide_between_silent_and_busy() {
    let head = cluster(0);
    forge(
        &head,
        "n2",
        json!({"state": "applying", "target_version": "v0", "deadline": in_minutes(9)}),
    );
    forge(
        &head,
        "n3",
        json!({"state": "applying", "deadline": in_minutes(-4)}),
    );
    forge(
        &head,
        "n4",
        json!({"state": "failed", "next_retry_at": in_minutes(-4)}),
    );
    assert_eq!(
        states(&head.run(&["fleet", "--json"])),
        "n1=up-to-date n2=applying n3=silent n4=silent"
    );
    head.run(&["fleet"])
        .prints("1 applying  n2  still applying v0");
}

#[test]
fn the_expected_nodes_are_exactly_those_given() {
    let head = cluster(0);
    forge(&head, "other", json!({"state": "failed"}));
    head.run(&["fleet", "--nodes", "n1"]).exits(0);
    let expected = "n1=up-to-date r1n09=silent r1n10=silent";
    assert_eq!(
        states(
            &head
                .run(&["fleet", "--json", "--nodes", "r[1]n[09-10],n1"])
                .exits(1)
        ),
        expected
    );
    head.write("list", "\u{feff}n1\r\n\r\nr1n[09-10]\r\n n1 \r\n");
    assert_eq!(
        states(&head.run(&["fleet", "--json", "--nodes-from", &head.text_path("list")])),
        expected
    );
    let list = std::fs::File::open(head.path("list")).unwrap();
    assert_eq!(
        states(&run(head
            .command(&["fleet", "--json", "--nodes-from", "-"])
            .stdin(list))),
        expected
    );
}

#[test]
fn a_bad_node_list_is_refused_with_its_cause() {
    let head = cluster(0);
    head.run(&["fleet", "--nodes", "n[1-99999999999]"])
        .exits(2)
        .complains("more than 1000000 names");
    head.run(&["fleet", "--nodes", "../update_trigger"])
        .exits(2)
        .complains("not a node name");
    head.run(&["fleet", "--nodes-from", "-"])
        .exits(2)
        .complains("names no node");
    head.run(&["fleet", "--nodes-from", &head.text_path("gone")])
        .exits(2)
        .complains("gone: No such file");
    head.run(&["fleet", "--nodes", "n1", "wait", "--nodes-from", "-"])
        .exits(2)
        .complains("not both");
}

#[test]
fn silent_nodes_are_ignored_only_from_three_minutes_after_the_publish() {
    let flags = ["fleet", "--nodes", "n[1-2]", "--ignore-silent"];
    cluster(0)
        .run(&flags)
        .exits(1)
        .prints("Silent nodes still count");
    let head = cluster(181);
    head.run(&flags).exits(0).prints("1 silent  n2  no report");
    head.run(&flags[..3]).exits(1);
    head.run(&["fleet", "--nodes", "n2", "--ignore-silent"])
        .exits(1);
}

#[test]
fn a_bad_report_is_unreadable_and_hides_no_other() {
    let head = cluster(0);
    let file = |name| format!("{REPORTS}/{name}.json");
    head.write(&file("bad1"), "{\"format\": 1, \"no");
    forge(&head, "bad2", json!({"padding": "x".repeat(65536)}));
    forge(&head, "bad3", json!({"format": 2}));
    head.mkfifo(&file("bad4"));
    forge(&head, "bad5", json!({}));
    std::fs::rename(head.path(&file("bad5")), head.path("elsewhere")).unwrap();
    std::os::unix::fs::symlink(head.path("elsewhere"), head.path(&file("bad5"))).unwrap();
    head.mkdir(&file("bad6"));
    forge(&head, "bad7", json!({"node": "n1"}));
    forge(&head, "bad8", json!({"state": "silent"}));
    head.write(&file("bad9"), format!("{{\"x\": {}", "[".repeat(60_000)));
    head.write(&format!("{REPORTS}/.n1.json.tmp"), "half");
    let unreadable: Vec<_> = (1..=9)
        .map(|number| format!("bad{number}=unreadable"))
        .collect();
    assert_eq!(
        states(&head.run(&["fleet", "--json"]).exits(1)),
        unreadable.join(" ") + " n1=up-to-date"
    );
    head.run(&["fleet"])
        .prints("3 unreadable  bad[4-6]  not a regular file")
        .prints("format 2 is not known");
}

#[test]
fn a_reports_text_stays_text() {
    let head = cluster(0);
    forge(
        &head,
        "n2",
        json!({"state": "failed", "reason": "a\n9 up-to-date\x1b[2J\u{9b}"}),
    );
    head.run(&["fleet"])
        .prints("n2  a\\n9 up-to-date\\x1b[2J\\u{9b}\n");
    assert!(
        !head
            .run(&["fleet", "--json"])
            .stdout
            .contains(['\x1b', '\u{9b}'])
    );
}

#[test]
fn a_large_healthy_fleet_is_two_short_lines_and_survives_a_closed_pipe() {
    let head = cluster(0);
    for number in 0..2000 {
        forge(&head, &format!("ip-10-0-{number}-7"), json!({}));
    }
    let ran = head.run(&["fleet"]).exits(0).prints("2001 up-to-date");
    assert!(
        ran.stdout.lines().count() == 2 && ran.stdout.len() < 400,
        "{ran:?}"
    );
    for arguments in [
        &["fleet"][..],
        &["fleet", "--json"],
        &["doctor"],
        &["--help"],
    ] {
        let (_, closed) = std::io::pipe().unwrap();
        assert_eq!(
            run(head.command(arguments).stdout(closed)).exits(0).stderr,
            ""
        );
    }
}

#[test]
fn wait_prints_a_line_for_each_change() {
    let head = Node::head();
    let (first, second) = (head.neighbour("n1"), head.neighbour("n2"));
    head.publish("v1");
    let mut waiting = Running::start(&mut head.command(&["fleet", "wait", "--nodes", "n[1-2]"]));
    let mut lines = BufReader::new(waiting.child().stdout.take().unwrap())
        .lines()
        .map(Result::unwrap);
    let mut last = String::new();
    let mut expect = |text: &str| {
        while last != text {
            let next = lines.next().unwrap();
            assert_ne!(std::mem::replace(&mut last, next), last);
        }
    };
    expect("Version v1: 2 silent");
    first.check().exits(0);
    expect("Version v1: 1 up-to-date, 1 silent");
    second.check().exits(0);
    expect("Version v1: converged, 2 of 2 nodes up to date");
    waiting.wait().exits(0);
}

#[test]
fn a_wait_that_times_out_names_the_laggards() {
    let head = cluster(0);
    forge(
        &head,
        "n2",
        json!({"state": "failed", "reason": "action exited with status 32: denied", "cause": "denied"}),
    );
    head.run(&["fleet", "wait", "--timeout", "1s"])
        .exits(1)
        .complains("Timed out")
        .prints("Version v1: 1 up-to-date, 1 failed (denied)\n")
        .prints("1 failed  n2  denied\n");
    assert_eq!(
        head.run(&["fleet", "--json", "wait", "--timeout", "50ms"])
            .exits(1)
            .json()["converged"],
        false
    );
}

#[test]
fn the_wait_can_be_switched_off() {
    let head = Node::head();
    head.configure(json!({"cluster_readiness_check_enabled": false}));
    head.run(&["fleet", "wait"]).exits(0).prints("skipped");
    assert_eq!(
        head.run(&["fleet", "wait", "--json"]).exits(0).json(),
        json!({
            "format": 1, "version": null, "converged": false, "skipped": true,
            "nodes": [], "gone": [], "left_out": {}, "login_pools": [], "given_up": [], "rollout": null
        })
    );
    head.run(&["fleet"]).exits(1);
}

#[test]
fn prune_removes_only_old_reports_of_silent_nodes() {
    for (age, left) in [(0, "bad gone n1 recent"), (181, "bad n1 recent")] {
        let head = cluster(age);
        forge(&head, "gone", json!({"target_version": "v0"}));
        forge(&head, "recent", json!({"target_version": "v0"}));
        head.write(&format!("{REPORTS}/bad.json"), "");
        for old in ["gone", "bad"] {
            head.backdate(&format!("{REPORTS}/{old}.json"), 7200);
        }
        head.run(&["fleet", "prune", "--older-than", "2m"]).exits(0);
        assert_eq!(head.list(REPORTS).join(" ").replace(".json", ""), left);
    }
}

fn on_terminal(head: &Node, arguments: &[&str], no_color: &str) -> String {
    let terminal = nix::pty::openpty(None, None).unwrap();
    let mut command = head.command(arguments);
    command
        .env_clear()
        .env("TERM", "xterm")
        .env("NO_COLOR", no_color)
        .stdout(terminal.slave);
    run(&mut command);
    // Everything was written before the exit, and the read ends with an error once it is taken.
    nix::fcntl::fcntl(
        &terminal.master,
        nix::fcntl::F_SETFL(nix::fcntl::OFlag::O_NONBLOCK),
    )
    .unwrap();
    let mut shown = Vec::new();
    let _ = std::fs::File::from(terminal.master).read_to_end(&mut shown);
    String::from_utf8(shown).unwrap()
}

#[test]
fn a_terminal_gets_colour_and_a_progress_bar() {
    let head = cluster(0);
    assert_has(
        &on_terminal(&head, &["fleet"], ""),
        "\x1b[32mup-to-date\x1b[0m",
    );
    assert_has(&on_terminal(&head, &["fleet"], "1"), "1 up-to-date  n1");
    let waiting = ["fleet", "wait", "--timeout", "1s", "--nodes", "n[1-2]"];
    assert_has(
        &on_terminal(&head, &waiting, ""),
        "[============>           ] 1/2",
    );
}

#[test]
fn a_node_that_failed_and_was_then_paused_has_still_failed() {
    let node = Node::with_applied("v1");
    node.action(DENIED);
    node.publish("v2");
    node.check().exits(1);
    node.run(&["pause"]).exits(0);
    node.check().exits(0);
    node.run(&["fleet", "--state", "failed", "--hostlist"])
        .exits(1)
        .prints("n1");
    assert_eq!(
        node.run(&["doctor", "--json"]).doctor_check("state")["result"],
        "failed"
    );
}
