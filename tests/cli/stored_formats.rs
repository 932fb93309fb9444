//! What a release has stored must open in every later one. Never edit these fixtures; add new ones.

use serde_json::json;

use crate::cookbook::*;
use crate::harness::*;

fn install(node: &Node, name: &str, path: &str) {
    node.write(
        path,
        fixture(&format!("format-1/{name}")).replace("@ROOT@", &node.text_path("")),
    );
}

/// The node that wrote the fixtures, just after its second failure at v2.
fn failed_node() -> Node {
    let node = Node::new();
    node.publish("v2");
    let published_at =
        chrono::DateTime::parse_from_rfc3339("2026-03-23T14:05:00.123456789Z").unwrap();
    std::fs::File::open(node.path(TRIGGER))
        .unwrap()
        .set_modified(published_at.into())
        .unwrap();
    install(&node, "state-failed.json", STATE);
    node
}

fn without_warnings(ran: Ran) -> Ran {
    assert!(!ran.stdout.contains("cannot read the record"), "{ran:?}");
    ran
}

#[test]
fn a_settled_node_stays_settled() {
    let node = Node::new();
    node.publish("v1");
    install(&node, "checkpoint", CHECKPOINT);
    install(&node, "state-settled.json", STATE);
    node.check().exits(0).prints("up to date");
    node.remove(CHECKPOINT);
    assert_eq!(node.status()["applied_version"], "v1");
}

#[test]
fn an_attempt_goes_on_from_each_phase() {
    for (name, attempts) in [
        ("state-failed.json", 2),
        ("state-running.json", 3),
        ("state-interrupted.json", 3),
    ] {
        let node = failed_node();
        install(&node, name, STATE);
        assert_keys(
            &node.status(),
            json!({"state": "failed", "applied_version": "v1", "attempts": attempts}),
        );
        without_warnings(node.run(&["--force"]))
            .exits(0)
            .prints(&format!("Attempt {}:", attempts + 1));
    }
    assert_eq!(
        failed_node().status()["last_output"],
        json!(["mount.nfs: access denied"])
    );
}

#[test]
fn both_saved_copies_are_restored() {
    for (version, restored) in [("v2", "a\n"), ("v1", "b\n")] {
        let node = failed_node();
        install(
            &node,
            "saved-files.json",
            &format!("{RECORDS}/saved-files.json"),
        );
        // The copies belong to whoever runs this test.
        let owner = json!({"mode": 0o644, "uid": nix::unistd::geteuid().as_raw(), "gid": nix::unistd::getegid().as_raw()});
        node.edit(&format!("{RECORDS}/saved-files.json"), |saved| {
            for copy in ["base", "dirty"] {
                saved[copy][node.text_path(MAPPING)]["ownership"] = owner.clone();
            }
        });
        node.write(MAPPING, if version == "v2" { "b\n" } else { "a\n" });
        node.publish(version);
        without_warnings(node.run(&["--force"])).exits(0);
        assert_eq!(node.read(MAPPING), restored);
    }
}

#[test]
fn a_pause_still_holds() {
    let node = failed_node();
    install(&node, "pause.json", &format!("{RECORDS}/pause.json"));
    node.check()
        .exits(0)
        .prints("paused by admin until resumed: long job");
}

#[test]
fn a_report_and_its_local_copy_still_open() {
    let node = failed_node();
    install(&node, "report.json", REPORT);
    node.edit(REPORT, |report| report["next_retry_at"] = in_minutes(0));
    assert_keys(
        &node.run(&["fleet", "--json"]).json()["nodes"][0],
        node.json(REPORT),
    );

    // The copy opens, since it still says where reports go. After the upgrade the node reports again.
    let (node, copy) = (failed_node(), format!("{RECORDS}/last-report.json"));
    install(&node, "last-report.json", &copy);
    node.write(SLURM_NAME, "other");
    node.write(CONFIG, "{");
    node.check().exits(2);
    assert_eq!(
        node.json(REPORT)["program_version"],
        env!("CARGO_PKG_VERSION")
    );
}

#[test]
fn a_fleet_can_run_both_releases() {
    let node = failed_node();
    install(&node, "report.json", REPORT);
    let newer = node.neighbour("n2");
    newer.action(DENIED);
    newer.check().exits(1);
    node.run(&["fleet"])
        .exits(1)
        .prints("Program versions: 0.1 on 1 node, 0.6");
    node.edit(REPORT, |report| report["updated_at"] = in_minutes(0));
    node.run(&["fleet", "history"])
        .exits(0)
        .prints("failed on 2 nodes");
}

#[test]
fn a_config_with_every_key_still_works() {
    let node = Node::new();
    install(&node, "config.json", CONFIG);
    node.write("elsewhere/trigger", "v1");
    node.check().exits(0).prints("for at most 2h");
    assert_eq!(
        node.list("elsewhere"),
        [
            "checkpoint",
            "log",
            "metrics.prom",
            "trigger",
            "update_status"
        ]
    );
    assert_eq!(node.list("elsewhere/update_status"), ["configured.json"]);
}

/// With a broken config, only the stored copy of the last report says where reports go.
#[track_caller]
fn assert_reports_broken_config(node: &Node, copy: &str) {
    install(node, copy, &format!("{RECORDS}/last-report.json"));
    node.write(SLURM_NAME, "other");
    node.write(CONFIG, "{");
    node.check().exits(2);
    assert_eq!(node.json(REPORT)["failure_kind"], "config");
}

fn install_0_2(node: &Node, name: &str, path: &str) {
    install(node, &format!("release-0.2/{name}"), path);
}

#[test]
fn a_missing_mount_and_its_report_still_open() {
    let node = failed_node();
    node.write(CHECKPOINT, "v2\n");
    install_0_2(&node, "state-missing-mount.json", STATE);
    install_0_2(&node, "report.json", REPORT);
    assert_keys(
        &node.run(&["fleet", "--json"]).json()["nodes"][0],
        node.json(REPORT),
    );
    node.write(crate::cookbook::TABLE, "");
    assert_keys(
        &node.status(),
        json!({"state": "pending", "reason": "/b (fs-b): nothing is mounted there"}),
    );

    assert_reports_broken_config(&node, "release-0.2/last-report.json");
    install_0_2(&node, "config.json", CONFIG);
    without_warnings(node.check()).exits(0);
}

#[test]
fn a_running_attempt_keeps_its_mounts() {
    let node = Node::new();
    let tick = node.start_applying("v3");
    wait_until("it has reported", || node.exists(REPORT));
    let supervisor = node.json(STATE)["attempt"]["phase"]["running"]["supervisor"].clone();
    install_0_2(&node, "state-running.json", STATE);

    node.edit(STATE, |state| {
        state["attempt"]["phase"]["running"]["supervisor"] = supervisor
    });
    assert_keys(
        &node.status(),
        json!({"attempts": 2, "failure_kind": "chef"}),
    );
    tick.kill();

    // There is no mapping file, so only the record can say what it held.
    node.write(crate::cookbook::TABLE, "");
    node.configure(json!({"action_runs_chef": true}));
    node.action("");
    node.publish("v2");
    without_warnings(node.check()).exits(1);
    assert_has(
        &node.read(MAPPING),
        "  - efs_fs_id: fs-b\n    mount_dir: /b\n",
    );
}

#[test]
fn both_lists_of_failures_still_open() {
    let node = Node::new();
    let (own, shared) = (
        format!("{RECORDS}/failures.json"),
        format!("{SHARED}/update_history/n1.json"),
    );
    install_0_2(&node, "failures.json", &own);
    install_0_2(&node, "history.json", &shared);
    for file in [&own, &shared] {
        node.edit(file, |history| {
            history["failures"][0]["last_failed_at"] = in_minutes(0)
        });
    }
    assert_eq!(
        node.status()["recent_failures"],
        node.json(&own)["failures"]
    );
    assert_eq!(
        node.run(&["fleet", "history", "--json"]).json(),
        node.json(&shared)
    );
}

#[test]
fn a_halted_rollout_still_holds_and_resumes() {
    let node = Node::with_applied("v1");
    install_0_2(&node, "gate.json", crate::rollout::GATE);
    install_0_2(&node, "rollout.json", &format!("{RECORDS}/rollout.json"));
    node.publish("v4");
    node.check().exits(0).prints("held by a rollout");
    node.run(&["fleet"])
        .prints("halted by admin at")
        .prints("look first");
    node.run(&["rollout", "resume", "--timeout", "1ms"])
        .exits(1)
        .prints("as the canary: n1")
        .prints("0 of 2 nodes");
}

#[test]
fn what_release_0_3_stores_still_opens() {
    let node = failed_node();
    let put = |name: &str, path: &str| install(&node, &format!("release-0.3/{name}"), path);
    node.write(CHECKPOINT, "v1\n");
    put("state-adopted.json", STATE);
    assert_keys(
        &node.status(),
        json!({"applied_version": "v1", "is_adopted": true}),
    );

    for file in [CLIENT_RB, crate::cookbook::TABLE] {
        node.write(file, "");
    }
    node.write(MAPPING, "efs:\n  - efs_fs_id: fs-a\n    mount_dir: /a\n");
    node.write(CHECKPOINT, "v2\n");
    put("state-failed-mend.json", STATE);
    let report: serde_json::Value =
        serde_json::from_str(&fixture("format-1/release-0.3/report.json")).unwrap();
    assert_keys(
        &node.status(),
        json!({"state": "failed", "reason": report["reason"], "mounts": report["mounts"]}),
    );

    put("report.json", REPORT);
    put("gate-next.json", crate::rollout::GATE);
    put(
        "refusal.json",
        &format!("{SHARED}/update_refusals/20260323T140500.123456789Z-1.json"),
    );
    let fleet = node.run(&["fleet", "--json"]).json();
    assert_eq!(
        (&fleet["given_up"], &fleet["nodes"][0]["mounts"]),
        (&json!(["n1"]), &report["mounts"])
    );
    assert_eq!(fleet["rollout"]["started"]["by"], "root");
}

#[test]
fn a_failure_from_release_0_3_or_0_4_opens_whole() {
    const CAUSE: &str = "mount.nfs: access denied";
    for (release, extensions) in [("0.3", &["json"][..]), ("0.4", &["json", "root"])] {
        let node = failed_node();
        let files = [
            ("state-failed", format!("{RECORDS}/state")),
            ("failures", format!("{RECORDS}/failures")),
            ("last-report", format!("{RECORDS}/last-report")),
            ("report-failed", format!("{REPORTS}/n1")),
            ("history", format!("{SHARED}/update_history/n1")),
        ];
        for (name, path) in files {
            for extension in extensions {
                install(
                    &node,
                    &format!("release-{release}/{name}.{extension}"),
                    &format!("{path}.{extension}"),
                );
            }
        }
        assert_keys(
            &node.status(),
            json!({"state": "failed", "applied_version": "v1", "cause": CAUSE, "last_output": [CAUSE]}),
        );
        let reported = &node.run(&["fleet", "--json"]).json()["nodes"][0];
        assert_eq!(reported["program_version"], format!("{release}.0"));
        let history = node
            .run(&["fleet", "history", "--since", "3000d", "--json"])
            .json();
        assert_keys(
            &history["failures"][0],
            json!({"version": "v2", "cause": CAUSE}),
        );
        without_warnings(node.check()).exits(0).prints("Attempt 2:");
    }
}

#[test]
fn a_gate_that_release_0_4_put_in_a_halted_ones_place_still_holds() {
    let node = failed_node();
    node.remove(STATE);
    install(
        &node,
        "release-0.4/gate-after-halt.json",
        crate::rollout::GATE,
    );
    node.check().exits(0).prints("held by a rollout");
    node.publish("v1");
    node.check().exits(0).prints("v1 is applied");
}

fn install_0_5(node: &Node, name: &str, path: &str) {
    install(node, &format!("release-0.5/{name}"), path);
}

/// The fixtures are of a login node that booted with v1, applied v1.1 and v1.2, and whose late
/// `OnNodeUpdated` has failed once at v2.
#[test]
fn a_failed_late_script_from_release_0_5_opens_whole() {
    let node = failed_node();
    for (name, path) in [
        ("state-failed", format!("{RECORDS}/state")),
        ("failures", format!("{RECORDS}/failures")),
        ("report-failed", format!("{REPORTS}/n1")),
        ("history", format!("{SHARED}/update_history/n1")),
    ] {
        for extension in ["json", "root"] {
            install_0_5(
                &node,
                &format!("{name}.{extension}"),
                &format!("{path}.{extension}"),
            );
        }
    }
    let status = node.status();
    assert_keys(
        &status,
        json!({"state": "failed", "applied_version": "v1.2", "attempts": 1}),
    );
    assert_eq!(status["last_output"][1], "mount.nfs: access denied");
    assert_keys(
        &node.run(&["fleet", "--json"]).json()["nodes"][0],
        json!({"pool": "p1", "program_version": "0.5.0"}),
    );
    let history = node.run(&["fleet", "history", "--since", "3000d", "--json"]);
    assert_eq!(history.json()["failures"][0]["cause"], status["cause"]);

    assert_reports_broken_config(&node, "release-0.5/last-report.json");

    node.remove(CONFIG);
    node.action(DENIED);
    without_warnings(node.check()).exits(1).prints("Attempt 2:");
    assert_keys(
        &node.json(STATE),
        json!({"previous_version": "v1.1", "boot_version": {"known": "v1"}}),
    );
}

#[test]
fn a_report_from_release_0_5_keeps_its_wait_for_a_publish() {
    let node = Node::new();
    node.publish("v0");
    let published_at = chrono::DateTime::parse_from_rfc3339("2026-12-29T05:58:12.585769640Z");
    let trigger = std::fs::File::open(node.path(TRIGGER)).unwrap();
    trigger.set_modified(published_at.unwrap().into()).unwrap();
    install_0_5(&node, "report-ahead.json", REPORT);
    assert_keys(
        &node.run(&["fleet", "--json"]).json()["nodes"][0],
        node.json(REPORT),
    );
}

#[test]
fn a_gate_from_release_0_5_holds_both_of_its_halted_versions() {
    let node = Node::with_applied("v0");
    install_0_5(&node, "gate-after-two-halts.json", crate::rollout::GATE);
    for halted in ["v3", "v2"] {
        node.publish(halted);
        node.check().exits(0).prints("held by a rollout");
    }
    node.publish("v1");
    node.check().exits(0).prints("v1 is applied");
}

/// Replaces all of the node's records with a release's files, each of which is given as `name>record`.
fn install_records(node: &Node, release: &str, files: &[&str]) {
    node.remove(RECORDS);
    for (name, record) in files.iter().flat_map(|file| file.split_once('>')) {
        install(
            node,
            &format!("release-{release}/{name}"),
            &format!("{RECORDS}/{record}"),
        );
    }
}

/// The fixtures are of a node whose line for fs-a had `ro`, and that failed to mount fs-b in its place.
#[test]
fn a_sites_line_that_release_0_5_or_0_6_remembered_comes_back_with_the_rollback() {
    let state = [
        "state-failed-swap.json>state.json",
        "state-failed-swap.root>state.root",
    ];
    let lines = [&state[..], &["fstab-lines.json>fstab-lines.json"]].concat();
    for (release, files) in [("0.5", &state[..]), ("0.6", &lines)] {
        let storage = vec![("fs-a", "/a")];
        let node = Cookbook::applied(false, &storage);
        node.update("v2", &vec![("fs-b", "/a")], EXISTING);
        node.fault("mount[/a] fail");
        node.check().exits(1);
        install_records(&node, release, files);
        assert_has(node.status()["cause"].as_str().unwrap(), "access denied");
        node.update("v1", &storage, EXISTING);
        assert_ends_with(&node, &storage);
        assert_eq!(node.lines("listed-options"), ["ro,_netdev,noresvport"]);
    }
}

#[test]
fn a_mount_that_release_0_5_kept_from_being_owed_is_owed() {
    let (node, storage) = (Cookbook::booted(false, &vec![]), vec![("fs-a", "/a")]);
    node.update("v0", &storage, NO_STORAGE);
    node.set(json!({"mend_mounts": false}));
    node.run(&["--force"]).exits(1);
    install_records(&node, "0.5", &["state-ahead.json>state.json"]);
    assert_eq!(node.status()["owes_mounts"], true);
    node.set(json!({}));
    assert_ends_with(&node, &storage);
}

/// The node booted with v1 on the last day of 2026. Its dna, which is older here, no longer says so.
#[test]
fn a_launch_that_release_0_6_recorded_still_waits_for_its_publish() {
    let node = Cookbook::booted(false, &vec![]);
    node.set(json!({"node_bootstrap_timeout": "3650d"}));
    node.update("v0", &vec![], NO_STORAGE);
    for file in [DNA, TRIGGER] {
        let file = std::fs::File::open(node.path(file)).unwrap();
        file.set_modified(std::time::UNIX_EPOCH).unwrap();
    }
    install_records(&node, "0.6", &["state-ahead.json>state.json"]);
    assert_eq!(node.status()["held_by"], "publish");
}

#[test]
fn a_volume_that_release_0_6_mounted_is_known_under_its_other_name() {
    let node = Cookbook::applied(false, &vec![("fs-z:vol1", "/a")]);
    node.write(
        TABLE,
        node.read(TABLE).replace("fs-z.fsx.example", "nas.example"),
    );
    node.run(&["mounts"]).exits(1);
    let record = format!("{RECORDS}/mount-origins.json");
    install(&node, "release-0.6/mount-origins.json", &record);
    node.run(&["mounts"]).exits(0);
}

#[test]
fn a_login_nodes_report_from_release_0_6_opens_whole() {
    let node = failed_node();
    install(&node, "release-0.6/report-login.json", REPORT);
    install(
        &node,
        "release-0.6/report-login.root",
        &format!("{REPORTS}/n1.root"),
    );
    let (shown, mut stored) = (node.run(&["fleet", "--json"]).json(), node.json(REPORT));
    assert_has(
        shown["nodes"][0]["cause"].as_str().unwrap(),
        "access denied",
    );
    stored
        .as_object_mut()
        .unwrap()
        .retain(|key, _| key != "cause" && key != "reason");
    assert_keys(&shown["nodes"][0], stored);
}
