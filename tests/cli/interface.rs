//! Every name that a release has shown its users is still there. The fixture is what `names` found
//! in that release's binary.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::cookbook::*;
use crate::harness::*;

fn add_commands(node: &Node, command: &[&str], names: &mut BTreeSet<String>) {
    let help = node.run(&[command, &["-h"]].concat()).exits(0).stdout;
    let mut section = "";
    for line in help.lines() {
        match line.split_whitespace().next() {
            Some(heading) if !line.starts_with(' ') => section = heading,
            Some(name) if section == "Commands:" && name != "help" => {
                add_commands(node, &[command, &[name]].concat(), names)
            }
            Some(flag) if flag.starts_with("--") => {
                _ = names.insert(format!("flag {}", [command, &[flag]].concat().join(" ")))
            }
            _ => {}
        }
    }
}

fn add_keys(prefix: &str, value: &Value, names: &mut BTreeSet<String>) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| add_keys(prefix, item, names)),
        Value::Object(members) => {
            for (key, member) in members {
                names.insert(format!("{prefix} {key}"));
                add_keys(&format!("{prefix} {key}"), member, names);
            }
        }
        _ => {}
    }
}

/// The flags, settings, JSON keys, checks and metrics of a node that fails, retries and is paused.
fn names() -> BTreeSet<String> {
    let (node, mut names) = (
        Cookbook::applied(false, &vec![("fs-a", "/a")]),
        BTreeSet::new(),
    );
    add_commands(&node, &[], &mut names);

    node.configure(json!({"unknown": 1}));
    let error = node.run(&["status"]).exits(2).stderr;
    let keys = error
        .split_once("expected one of")
        .unwrap()
        .1
        .split('`')
        .skip(1)
        .step_by(2);
    names.extend(keys.map(|key| format!("setting {key}")));

    node.set(json!({"metrics_file": node.path("metrics")}));
    let mut look = || {
        for command in [
            "status",
            "mounts",
            "doctor",
            "fleet",
            "fleet mounts",
            "fleet history",
        ] {
            let words: Vec<_> = command.split(' ').chain(["--json"]).collect();
            let output = node.run(&words).json();
            add_keys(&format!("json {command}:"), &output, &mut names);
            let checks = output["checks"].as_array().into_iter().flatten();
            names.extend(checks.map(|check| format!("check {}", check["name"].as_str().unwrap())));
        }
        for line in node
            .lines("metrics")
            .iter()
            .filter(|line| !line.starts_with('#'))
        {
            let mut words = line.split(['{', ',', ' ']);
            let metric = words.next().unwrap();
            names.insert(format!("metric {metric}"));
            names.extend(
                words.filter_map(|word| {
                    Some(format!("metric {metric} {}", word.split_once("=\"")?.0))
                }),
            );
        }
    };
    node.check().exits(0);
    look();
    node.share("v2", &vec![("fs-b", "/b")], EXISTING);
    node.run(&["rollout", "start", "v2", "--timeout", "1ms"])
        .exits(1);
    node.run(&["rollout", "halt"]).exits(0);
    node.fault("mount[/b] fail");
    node.run(&["--force"]).exits(1);
    look();
    node.fault("mount[/b] hang");
    let retry = node.start_blocked(&mut node.command(&[]));
    look();
    node.release();
    retry.wait();
    node.run(&["pause", "--for", "1h"]).exits(0);
    node.check().exits(0);
    look();
    names
}

#[test]
fn every_name_of_release_0_5_is_still_there_and_no_command_flag_or_setting_is_new() {
    let (released, names) = (fixture("interface-0.5.txt"), names());
    let lost: Vec<_> = released
        .lines()
        .filter(|name| !names.contains(*name))
        .collect();
    assert!(
        released.lines().count() > 200 && lost.is_empty(),
        "{lost:?}"
    );
    let is_feature = |name: &&String| name.starts_with("flag ") || name.starts_with("setting ");
    let new: Vec<_> = names
        .iter()
        .filter(is_feature)
        .filter(|name| !released.lines().any(|it| it == *name))
        .collect();
    assert!(new.is_empty(), "{new:?}");
}
