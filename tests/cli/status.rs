//! `status`, and the metrics that hold the same facts.

use serde_json::json;

use crate::harness::*;

#[test]
fn status_follows_a_node_through_its_states() {
    let node = Node::new();
    let expect =
        |code, keys| assert_keys(&node.run(&["status", "--json"]).exits(code).json(), keys);
    expect(
        0,
        json!({"format": 1, "node": "n1", "node_type": null, "state": "up-to-date", "target_version": null}),
    );
    node.publish("v1");
    expect(
        1,
        json!({"state": "pending", "target_version": "v1", "applied_version": null, "attempts": 0}),
    );

    let tick = node.start_applying("v1");
    expect(
        1,
        json!({"state": "applying", "applied_version": null, "attempts": 1, "reason": null}),
    );
    node.publish("v2");
    expect(
        1,
        json!({"state": "applying", "target_version": "v2", "applying_version": "v1"}),
    );
    node.release();
    tick.wait().exits(0);

    node.action(DENIED);
    node.check().exits(1);
    node.check().exits(1);
    let reason = "action exited with status 32: mount.nfs: access denied";
    expect(
        1,
        json!({"state": "failed", "applied_version": "v1", "attempts": 2, "reason": reason}),
    );
    node.publish("a\nb");
    expect(
        3,
        json!({"state": "unknown", "target_version": null, "applied_version": "v1", "attempts": 2}),
    );
    node.publish("v1");
    expect(
        1,
        json!({"state": "pending", "attempts": 0, "reason": null}),
    );
    node.action("");
    node.check().exits(0);
    expect(
        0,
        json!({"state": "up-to-date", "applied_version": "v1", "attempts": 0, "reason": null}),
    );
    assert_eq!(
        node.status()["updated_at"].as_str().unwrap().len(),
        "2026-03-23T14:05:09.123Z".len()
    );
}

#[test]
fn the_screen_shows_the_cause_with_the_last_lines_as_text() {
    let node = Node::with_applied("v1");
    node.action(r"seq 30; printf '\033]0;x\007 \302\233 denied\n'; exit 32");
    node.publish("v2");
    node.check().exits(1);
    let screen = node.run(&["status"]).exits(1).stdout;
    for part in [
        "n1: failed\n",
        "Target       v2\n",
        "Applied      v1\n",
        "Attempts     1\n",
        "at the next tick",
        "| 30\n",
    ] {
        assert_has(&screen, part);
    }
    assert_has(&screen, r"status 32: \x1b]0;x\x07 \u{9b} denied");
    assert!(screen.lines().count() <= 24);
    let ran = node.run(&["status", "--json"]);
    assert!(!ran.stdout.contains(['\x1b', '\u{9b}']));
    assert_eq!(ran.json()["last_output"][9], "\x1b]0;x\x07 \u{9b} denied");
}

#[test]
fn an_attempt_whose_process_is_gone_is_not_applying() {
    let node = Node::new();
    node.start_applying("v1").kill();
    assert_keys(
        &node.status(),
        json!({"state": "failed", "applied_version": null, "deadline": null}),
    );
    node.run(&["status"]).exits(1).prints("never finished");
}

#[test]
fn status_changes_nothing_and_takes_no_lock() {
    let node = Node::new();
    node.publish("v1");
    let before = node.snapshot("");
    node.run(&["status"]).exits(1);
    assert_eq!(node.snapshot(""), before);
    assert!(!node.exists(LOCK));
}

#[test]
fn every_tick_writes_the_metrics() {
    let node = Node::new();
    node.configure(json!({"metrics_file": node.path("textfile/update.prom")}));
    let has = |sample: &str| {
        assert_has(
            &node.read("textfile/update.prom"),
            &format!("\npcluster_check_update_{sample}"),
        )
    };
    let tick = node.start_applying(r#"v"1\"#);
    has("state{state=\"applying\"} 1\n");
    has(r#"info{node="n1",target_version="v\"1\\",applied_version=""} 1"#);
    node.release();
    tick.wait().exits(0);
    node.remove("textfile");
    node.check().exits(0);
    has("state{state=\"up-to-date\"} 1\n");
    has("state{state=\"applying\"} 0\n");
    has("last_tick_timestamp_seconds 1");
    node.action(DENIED);
    node.run(&["--force"]).exits(1);
    has("attempts 1\n");
    has("reason_info{reason=\"action exited with status 32 (root sees more)\"} 1\n");
    node.publish("a\nb");
    node.check().exits(3);
    has("state{state=\"unknown\"} 1\n");
    assert_eq!(node.list("textfile"), ["update.prom"]);
}

#[test]
fn metrics_that_cannot_be_written_stop_no_update() {
    let node = Node::new();
    node.configure(json!({"metrics_file": node.path(SLURM_NAME).join("x.prom")}));
    node.publish("v1");
    node.check()
        .exits(0)
        .prints("[WARNING] cannot write the metrics");
    assert_eq!(node.runs(), ["v1"]);
}

#[test]
fn a_fault_that_stops_every_tick_shows_until_one_gets_past_it() {
    let node = Node::with_applied("v1");
    node.publish("v2");
    node.configure(json!({"checkpoint_file": node.text_path("gone/checkpoint")}));
    std::os::unix::fs::symlink("/proc/self", node.path("gone")).unwrap();
    node.check().exits(4);
    assert_keys(
        &node.status(),
        json!({"state": "failed", "failure_kind": "local"}),
    );
    std::fs::remove_file(node.path("gone")).unwrap();
    node.check().exits(0);
    assert_eq!(node.status()["state"], "up-to-date");
}
