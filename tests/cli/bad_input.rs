//! Bad input gets an error that names the file and the cause.

use serde_json::json;

use crate::harness::*;

#[test]
fn a_config_behind_a_link_to_nowhere_is_broken_and_not_absent() {
    for link in [CONFIG, "etc/parallelcluster"] {
        let node = Node::new();
        node.publish("v1");
        node.remove(link);
        std::os::unix::fs::symlink("/nowhere", node.path(link)).unwrap();
        node.check()
            .exits(2)
            .complains("is a symbolic link to nothing");
        assert!(node.runs().is_empty());
    }
}

#[test]
fn a_damaged_dna_is_named() {
    let node = Node::new();
    node.write(DNA, r#"{"cluster": {"node_type": "Comp"#);
    node.publish("v1");
    node.check()
        .exits(0)
        .prints(&format!("[WARNING] cannot read {}", node.text_path(DNA)));
    node.run(&["doctor"])
        .exits(1)
        .prints("dna.json: EOF while parsing");
}

#[test]
fn an_action_with_a_bad_first_line_is_explained() {
    for (line, cause) in [
        ("#!/usr/bin/env bash\r", "ends in a carriage return"),
        ("#!/bin/nosh -e", "names /bin/nosh, which does not exist"),
        ("#! ", "names no program"),
    ] {
        let node = Node::new();
        node.write(ACTION, format!("{line}\necho hello\n"));
        node.chmod(ACTION, 0o755);
        node.publish("v1");
        node.check().exits(1).complains(cause);
        node.run(&["doctor"]).exits(1).prints(cause);
    }
}

#[test]
fn a_second_word_in_a_node_list_is_refused() {
    let node = Node::with_applied("v1");
    let fleet = |list: &str| {
        node.write("list", list);
        node.run(&["fleet", "--nodes-from", &node.text_path("list")])
    };
    for word in ["inval", "4", "n2"] {
        fleet(&format!("n1\nn1 {word}\n"))
            .exits(2)
            .complains(&format!("line 2: \"{word}\" is a second word"));
    }
    fleet("n1, n[1, 1]\r\n").exits(0);
    fleet(&format!("n[{}1]", "1,".repeat(5_000_000)))
        .exits(2)
        .complains("more than 1000000 names");
}

#[test]
fn an_error_quotes_at_most_200_bytes_of_its_input() {
    let (node, long) = (Node::with_applied("v1"), "Q".repeat(100_000));
    let assert_short = |ran: Ran| {
        let quoted = ran
            .stdout
            .matches('Q')
            .count()
            .max(ran.stderr.matches('Q').count());
        assert!(
            (1..=200).contains(&quoted),
            "{quoted} bytes in {}",
            &ran.stderr[..ran.stderr.len().min(2000)]
        );
    };
    for config in [
        json!({&long: 1}),
        json!({"report": long}),
        json!({"during_jobs": long}),
        json!({"kill_grace": long}),
        json!({"log_file": long}),
    ] {
        node.configure(config);
        assert_short(node.run(&["status"]).exits(2));
    }
    node.remove(CONFIG);
    assert_short(node.run(&["--kill-grace", &long]).exits(2));
    node.write(STATE, json!({"format": long}).to_string());
    assert_short(node.run(&["status"]));
}

#[test]
fn a_damaged_ledger_is_a_damaged_record_to_every_command() {
    let node = Node::with_applied("v1");
    node.edit(STATE, |state| {
        state["mounts"] = serde_json::json!({"owed": 7})
    });
    node.run(&["status"])
        .exits(1)
        .complains("cannot read the record");
    assert_eq!(
        node.run(&["doctor", "--json"]).doctor_check("records")["result"],
        "warning"
    );
    node.run(&["--dry-run"]).prints("never finished");
    node.run(&["hand-back"]).exits(0);
    assert_eq!(node.read(CHECKPOINT), "");
}
