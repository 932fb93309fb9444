//! Our output beside that of the tools that define it.

use std::process::Command;

use fastrand::Rng;
use serde_json::{Value, json};

use crate::builtin::{EXTRA, TEMPLATE};
use crate::cookbook::{Cookbook, Storage};
use crate::harness::*;

/// Few keys, so that two objects often share one.
fn random_object(random: &mut Rng, depth: u32) -> Value {
    let member = |random: &mut Rng| {
        let key = random
            .choice(["a", "b", "c", "", "é\"\n"])
            .unwrap()
            .to_owned();
        let value = match random.u8(..if depth == 0 { 5 } else { 11 }) {
            0 => Value::Null,
            1 => json!(random.bool()),
            2 => json!(random.i32(..)),
            3 => json!(random.f64() + 0.001),
            4 => json!(random.char('\0'..='\u{2fff}')),
            5 => json!([random_object(random, depth - 1)]),
            _ => random_object(random, depth - 1),
        };
        (key, value)
    };
    Value::Object((0..random.usize(..5)).map(|_| member(random)).collect())
}

#[test]
#[ignore = "needs jq"]
fn the_merge_is_jqs() {
    let node = crate::builtin::node_of_type("compute");
    node.publish("v0");
    let mut random = Rng::with_seed(5);
    let mut template: Value = serde_json::from_str(&fixture("dna/compute.json")).unwrap();
    let mut extra = json!({});
    for _ in 0..10 {
        for case in 0..100 {
            template[format!("case{case}")] = random_object(&mut random, 3);
            extra[format!("case{case}")] = random_object(&mut random, 3);
        }
        node.write(TEMPLATE, template.to_string());
        node.write(EXTRA, extra.to_string());
        node.run(&["--force"]).exits(0);
        let jq = run(Command::new("jq")
            .args(["-s", ".[0] * .[1]"])
            .args([node.path(TEMPLATE), node.path(EXTRA)]));
        // As text, so that the order of the keys counts too.
        assert_eq!(node.json(DNA).to_string(), jq.exits(0).json().to_string());
    }
}

#[test]
#[ignore = "needs promtool"]
fn promtool_accepts_the_metrics_of_every_state() {
    let node = Node::new();
    node.configure(json!({"metrics_file": node.path("metrics")}));
    let lint = || {
        run(Command::new("promtool")
            .args(["check", "metrics"])
            .stdin(std::fs::File::open(node.path("metrics")).unwrap()))
        .exits(0)
    };
    let tick = node.start_applying(r#"v"}\"#);
    lint();
    node.release();
    tick.wait().exits(0);
    lint();
    node.action(r#"printf '"} 1\r\\\377\033'; false"#);
    node.run(&["--force"]).exits(1);
    lint();
    node.run(&["pause", "--for", "1h", "--reason", "a\n\"b\""])
        .exits(0);
    node.check().exits(0);
    lint();
    node.publish("a\nb");
    node.check().exits(3);
    lint();
}

#[test]
#[ignore = "needs ClusterShell's nodeset"]
fn host_lists_expand_and_fold_as_nodeset_reads_them() {
    let nodeset = |list: &str| {
        let names = run(Command::new("nodeset").args(["--expand", list]))
            .exits(0)
            .stdout;
        names
            .split_whitespace()
            .map(str::to_owned)
            .collect::<std::collections::BTreeSet<_>>()
    };
    let head = Node::head();
    for list in [
        "n1",
        "n[1-3,7],m2",
        "n[008-101]",
        "n[8-12],n[08-12]",
        "q[1-2]-st-c5-[9-11]",
        "r[01-02]c[1,3]n[0-1]-ib",
        "n[1-5],n[3-9]",
    ] {
        let nodes = &head.run(&["fleet", "--json", "--nodes", list]).json()["nodes"];
        let ours = nodes
            .as_array()
            .unwrap()
            .iter()
            .map(|node| node["node"].as_str().unwrap().to_owned());
        assert_eq!(nodeset(list), ours.collect(), "{list}");
        let table = head.run(&["fleet", "--nodes", list]).stdout;
        let folded = table.lines().nth(1).unwrap().split("  ").nth(1).unwrap();
        assert_eq!(nodeset(folded), nodeset(list), "{folded}");
    }
}

#[test]
#[ignore = "needs promtool"]
fn the_alerts_fire_when_they_should_and_use_metrics_that_exist() {
    run(Command::new("promtool").args(["test", "rules", &format!("{FIXTURES}/alerts-test.yml")]))
        .exits(0);
    let node = Node::new();
    node.configure(json!({"metrics_file": node.path("metrics")}));
    node.action(DENIED);
    node.publish("v1");
    node.check().exits(1);
    let _retry = node.start_applying("v1");
    let with_mounts = Cookbook::applied(true, &Storage::default());
    with_mounts.set(json!({"metrics_file": with_mounts.path("metrics")}));
    with_mounts.check().exits(0);
    let metrics = node.read("metrics") + &with_mounts.read("metrics");
    let rules = include_str!("../../../packaging/alerts.yml");
    for name in rules
        .split(|c: char| !c.is_alphabetic() && c != '_')
        .filter(|it| it.starts_with("pcluster_check"))
    {
        assert_has(&metrics, &format!("# TYPE {name} gauge"));
    }
}
