//! Each login pool must have its `Count` of nodes.

use serde_json::json;

use crate::expected::{left_out, set_slurm};
use crate::fleet::{cluster, forge};
use crate::harness::*;

const CONFIGURATION: &str = "opt/parallelcluster/shared/cluster-config.yaml";
const TEMPLATES: &str = "opt/parallelcluster/shared/launch-templates-config.json";

pub fn set_pools(head: &Node, pools: &[(&str, u32)]) {
    let entries: String = pools
        .iter()
        .map(|(name, count)| format!("  - Count: {count}\n    Name: {name}\n"))
        .collect();
    head.write(CONFIGURATION, format!("LoginNodes:\n  Pools:\n{entries}"));
    let template = |&(name, _): &(&str, u32)| {
        (
            name.to_owned(),
            json!({"LaunchTemplate": {"Name": name, "Version": "$Latest", "LogicalId": name}}),
        )
    };
    let pools: serde_json::Map<_, _> = pools.iter().map(template).collect();
    head.write(
        TEMPLATES,
        json!({"Queues": {}, "LoginPools": pools}).to_string(),
    );
}

/// Its one compute node is up to date, and the publish is ten minutes old.
fn head_with(pools: &[(&str, u32)]) -> Node {
    let head = cluster(600);
    set_slurm(&head, "n1=IDLE");
    set_pools(&head, pools);
    head
}

fn report(head: &Node, name: &str, pool: Option<&str>, version: &str) {
    forge(
        head,
        name,
        json!({"node_type": "LoginNode", "pool": pool, "target_version": version}),
    );
    head.backdate(&format!("{REPORTS}/{name}.json"), 600);
}

#[test]
fn a_short_pool_holds_up_every_command_that_a_silent_compute_node_does() {
    let head = head_with(&[("p1", 2)]);
    let login = head.neighbour("image");
    login.write(
        DNA,
        r#"{"cluster": {"node_type": "LoginNode", "pool_name": "p1"}}"#,
    );
    login.check().exits(0);
    assert!(
        !head.exists(&format!("{REPORTS}/image.json")),
        "it took a Slurm name"
    );
    assert_eq!(login.status()["pool"], "p1");
    head.run(&["fleet"])
        .exits(1)
        .prints("2 of 3 nodes")
        .prints("Pool p1: 1 of 2 login nodes has not reported")
        .prints("lacks this program");
    assert_eq!(
        head.run(&["fleet", "--json"]).json()["login_pools"],
        json!([{"name": "p1", "count": 2, "reporting": 1}])
    );
    head.run(&["fleet", "wait", "--timeout", "1ms"]).exits(1);
    head.run(&["fleet", "mounts"]).exits(1).prints("Pool p1");
    head.run(&["doctor"]).prints("Pool p1");
    head.run(&["rollout", "start", "--next"])
        .exits(2)
        .complains("Pool p1");
    for flags in [
        &["--ignore-silent"][..],
        &["--no-slurm"],
        &["--nodes", "n1"],
    ] {
        head.run(&[&["fleet"], flags].concat()).exits(0);
    }
    report(&head, "second", Some("p1"), "v1");
    head.run(&["fleet"]).exits(0);
}

#[test]
fn a_silent_node_is_replaced_only_by_its_own_pool_or_a_report_without_one() {
    let head = head_with(&[("p1", 1), ("p2", 1)]);
    report(&head, "stuck", Some("p1"), "v0");
    for name in ["a", "b"] {
        report(&head, name, Some("p2"), "v1");
    }
    report(&head, "old", None, "v0");
    report(&head, "unlisted", Some("p9"), "v0");
    assert_eq!(left_out(&head, 1), json!({"replaced": ["unlisted"]}));
    report(&head, "b", None, "v1");
    assert_eq!(
        left_out(&head, 0),
        json!({"replaced": ["old", "stuck", "unlisted"]})
    );
}

#[test]
fn the_pools_of_parallelcluster_3_15_are_not_waited_for() {
    let head = head_with(&[("p1", 2)]);
    head.write(TEMPLATES, r#"{"Queues": {}}"#);
    head.run(&["fleet"]).exits(0);
}

#[test]
fn a_file_that_cannot_be_used_is_named_and_never_makes_the_fleet_converge() {
    let (huge, aliases) = (
        " ".repeat(17 << 20),
        format!("a: &a [{}]\nb: [*a]", "x,".repeat(200_000)),
    );
    for (file, content, cause) in [
        (CONFIGURATION, None, "No such file"),
        (CONFIGURATION, Some("LoginNodes: ["), "line"),
        (CONFIGURATION, Some(""), "not a YAML mapping"),
        (CONFIGURATION, Some(&huge), "larger than 16 MiB"),
        (CONFIGURATION, Some(&aliases), "1 MiB in anchors"),
        (
            CONFIGURATION,
            Some("LoginNodes: {Pools: [{Name: p1, Count: two}]}"),
            "no usable Count",
        ),
        (TEMPLATES, None, "does not exist"),
        (TEMPLATES, Some("{"), "not a complete JSON"),
        (TEMPLATES, Some(&huge), "larger than 16 MiB"),
    ] {
        let head = head_with(&[("p1", 1)]);
        match content {
            Some(content) => head.write(file, content),
            None => head.remove(file),
        }
        head.run(&["fleet"])
            .exits(1)
            .prints(file.rsplit('/').next().unwrap())
            .prints(cause);
        for file in [CONFIGURATION, TEMPLATES] {
            head.write(file, "[");
        }
        head.run(&["fleet"]).exits(1);
    }
}

#[test]
fn files_as_people_save_them_give_the_same_pools() {
    let head = head_with(&[("p1", 2)]);
    let saved = |text: &str| format!("\u{feff}{}\r\n\r\n", text.replace('\n', "\r\n"));
    head.write(TEMPLATES, saved(&head.read(TEMPLATES)));
    for text in [
        saved(&head.read(CONFIGURATION)),
        "LoginNodes: {Pools: [{Name: 'p1', Count: \"2\"}]}".into(),
        "Size: &n 2\nLoginNodes: {Pools: [{Name: p1, Count: *n}]}".into(),
        "Usual: &u {Count: 2}\nLoginNodes: {Pools: [{Name: p1, <<: *u}]}".into(),
    ] {
        head.write(CONFIGURATION, &text);
        assert_eq!(
            head.run(&["fleet", "--json"]).json()["login_pools"][0]["count"],
            2,
            "{text}"
        );
    }
}

#[test]
#[cfg_attr(not(feature = "failpoints"), ignore = "needs --features failpoints")]
fn a_short_pool_delays_a_rollout_for_three_minutes_and_never_halts_it() {
    let cluster = crate::rollout::Cluster::new(1);
    set_slurm(&cluster.head, "n1=IDLE");
    set_pools(&cluster.head, &[("p1", 5)]);
    cluster.head.jump(0);
    let driver = cluster.start(&["--allow-ungated"]);
    wait_until("the canary has succeeded", || {
        cluster.tick_all();
        cluster.head.read(LOG).contains("canary has succeeded")
    });
    assert!(cluster.head.exists(crate::rollout::GATE));
    cluster.head.jump(200);
    driver.wait().exits(0).prints("on 1 of 6 nodes");
}
