//! Flags, the config file and defaults.

use serde_json::json;

use crate::harness::*;

fn limit(node: &Node, flags: &[&str]) -> String {
    let ran = node.run(&[flags, &["check", "--force"]].concat()).exits(0);
    ran.stdout
        .split_once("for at most ")
        .unwrap()
        .1
        .lines()
        .next()
        .unwrap()
        .to_owned()
}

#[test]
fn a_flag_beats_the_config_which_beats_the_dna_which_beats_the_default() {
    let node = Node::with_applied("v1");
    assert_eq!(limit(&node, &[]), "30m");
    for (value, expected) in [
        (json!("2400"), "40m"),
        (json!(600), "10m"),
        (json!("soon"), "30m"),
        (json!(0), "30m"),
    ] {
        node.write(
            DNA,
            format!(
                "\u{feff}{}",
                json!({"cluster": {"compute_node_bootstrap_timeout": value}})
            ),
        );
        assert_eq!(limit(&node, &[]), expected);
    }
    node.write(DNA, "{");
    assert_eq!(limit(&node, &[]), "30m");
    node.write(
        CONFIG,
        "\u{feff}\r\n{\r\n  \"node_bootstrap_timeout\": \"2h\"\r\n}\r\n\r\n",
    );
    assert_eq!(limit(&node, &[]), "2h");
    assert_eq!(limit(&node, &["--node-bootstrap-timeout", "90"]), "1m 30s");
}

#[test]
fn a_path_that_the_user_gives_is_not_put_under_the_root() {
    let (node, elsewhere) = (Node::new(), Node::new());
    elsewhere.write("trigger", "v7");
    elsewhere.write(
        "config",
        json!({"checkpoint_file": elsewhere.path("new/checkpoint")}).to_string(),
    );
    let flags = [
        "--config",
        "config",
        "check",
        "--trigger-file",
        "trigger",
        "--log-file",
        "log",
        "--action",
        ACTION,
    ];
    run(node.command(&flags).current_dir(elsewhere.path(""))).exits(0);
    assert_eq!(elsewhere.read("new/checkpoint"), "v7\n");
    assert_eq!(elsewhere.runs(), ["v7"]);
    assert!(
        elsewhere.exists("log") && elsewhere.exists("update_status/n1.json") && !node.exists(LOG)
    );
}

#[test]
fn a_bad_config_names_the_file_and_the_key() {
    let node = Node::new();
    node.publish("v1");
    for (config, named) in [
        (r#"{"read_timeuot": 5}"#, "read_timeuot"),
        (r#"{"read_timeout": 0}"#, "read_timeout"),
        (r#"{"kill_grace": -1}"#, "kill_grace"),
        (r#"{"dna_timeout": true}"#, "dna_timeout"),
        (
            r#"{"node_bootstrap_timeout": 1e99}"#,
            "node_bootstrap_timeout",
        ),
        (r#"{"report": "yes"}"#, "report"),
        (r#"{"action": []}"#, "action"),
        (r#"{"action": ["a", 1]}"#, "action"),
        (r#"{"log_file": ""}"#, "log_file"),
        (r#"{"node_name": "../x"}"#, "node_name"),
        (r#"{"restore_before_retry": "/x"}"#, "restore_before_retry"),
        (
            r#"{"report": true, "report": false}"#,
            "duplicate field `report`",
        ),
        (r#"{"report": true,}"#, "line 1 column 17"),
        ("\n// no comments\n{}", "line 2 column 1"),
        ("{} {}", "trailing characters"),
        ("[]", "not a JSON object"),
        ("", "empty"),
        (&" ".repeat(2 << 20), "larger than 1 MiB"),
    ] {
        node.write(CONFIG, config);
        let ran = node
            .check()
            .exits(2)
            .complains(&node.text_path(CONFIG))
            .complains(named);
        assert_has(&node.read(LOG), &ran.stderr);
    }
    assert!(node.runs().is_empty());
}

#[test]
fn bad_usage_exits_2() {
    let node = Node::new();
    node.run(&["--config", &node.text_path("missing")])
        .exits(2)
        .complains("missing: No such file");
    for flags in [
        &["--read-timeout", "0"][..],
        &["--node-name", "a/b"],
        &["--frobnicate"],
        &["fleet", "prune"],
    ] {
        node.run(flags).exits(2);
    }
}

#[test]
fn the_name_comes_from_the_setting_then_slurm_then_the_host() {
    let node = Node::new();
    node.write(SLURM_NAME, "\u{feff}q1-st-cr1-1\r\n");
    assert_eq!(node.status()["node"], "q1-st-cr1-1");
    assert_eq!(
        node.run(&["status", "--json", "--node-name", "given"])
            .json()["node"],
        "given"
    );
    let host = nix::unistd::gethostname().unwrap().into_string().unwrap();
    for unusable in ["", "../../escape"] {
        node.write(SLURM_NAME, unusable);
        assert_eq!(node.status()["node"], host.split('.').next().unwrap());
    }
}

#[test]
fn the_example_config_is_valid_and_holds_the_defaults() {
    let node = Node::new();
    let example = include_str!("../../packaging/pcluster-check-update.example.json");
    node.write(
        CONFIG,
        example.replace("\"/", &format!("\"{}/", node.text_path(""))),
    );
    node.publish("v1");
    node.check().exits(0);
    assert!(node.exists(CHECKPOINT) && node.exists(LOG) && node.exists(REPORT));
}

#[test]
fn help_lists_only_the_settings_that_matter_but_all_are_accepted() {
    let node = Node::with_applied("v1");
    for (command, shown, hidden) in [
        (&["fleet", "wait"][..], "--trigger-file", "--kill-grace"),
        (&["pause"], "--log-file", "--trigger-file"),
        (&["status"], "--node-name", "--action"),
    ] {
        let help = node
            .run(&[command, &["--help"]].concat())
            .exits(0)
            .prints(shown)
            .prints("--root");
        assert!(!help.stdout.contains(hidden), "{command:?}");
    }
    node.run(&["check", "--help"]).prints("--dna-timeout");
    node.run(&["fleet", "wait", "--kill-grace", "1", "--action", "builtin"])
        .exits(0);
}

#[test]
fn every_config_key_is_in_the_manual_and_the_man_page() {
    let node = Node::new();
    node.configure(json!({"?": 1}));
    let refusal = node.check().exits(2).stderr;
    let keys: Vec<_> = refusal
        .split_once("expected one of")
        .unwrap()
        .1
        .split('`')
        .skip(1)
        .step_by(2)
        .collect();
    assert!(keys.len() > 15);
    for key in keys {
        assert_has(
            include_str!("../../docs/settings.md"),
            &format!("| `{key}` |"),
        );
        assert_has(
            include_str!("../../packaging/man/config.5"),
            &format!(".B {key}\n"),
        );
    }
}

#[test]
fn a_keyword_is_the_same_in_any_letter_case() {
    let node = Node::with_applied("v1");
    node.configure(
        json!({"during_jobs": "WAIT", "action": "Builtin", "node_bootstrap_timeout": "30M"}),
    );
    assert_eq!(node.status()["during_jobs"], "wait");
    for flags in [&["--force"][..], &["--force", "--action", "BUILTIN"]] {
        node.run(flags).prints("running builtin, for at most 30m\n");
    }
    node.run(&["fleet", "--state", "Failed", "--hostlist"])
        .prints("n1");
}

#[test]
fn a_tick_keeps_the_name_that_it_began_with() {
    let node = Node::new();
    node.publish("v1");
    node.action(&format!("echo other >{SLURM_NAME}"));
    node.check().exits(0);
    assert_eq!(node.list(REPORTS), ["n1.json"]);
    assert_eq!(node.json(REPORT)["state"], "up-to-date");
}
