//! Which nodes the head node expects when it is given no flag, and what its commands then say.

use serde_json::{Value, json};

use crate::cookbook::*;
use crate::fleet::{cluster, forge, states};
use crate::harness::*;
use crate::rollout::{Cluster, GATE};

/// `nodes` is such as `n1=IDLE+CLOUD n2=MIXED`. Slurm fails while the file `down` exists.
pub fn set_slurm(head: &Node, nodes: &str) {
    head.write(SLURM_NAME, "head");
    let line = |node: &str| format!("NodeName={}\n", node.replace('=', " State="));
    head.write("slurm", nodes.split(' ').map(line).collect::<String>());
    head.script("opt/slurm/bin/scontrol", "if [ -e down ]; then echo >>refused; echo 'Unable to contact slurm controller'; exit 1; fi; cat slurm");
}

pub fn left_out(head: &Node, code: i32) -> Value {
    head.run(&["fleet", "--json"]).exits(code).json()["left_out"].clone()
}

#[test]
fn slurm_is_asked_by_default_and_only_parallelclusters_names_must_report() {
    let head = cluster(600);
    forge(&head, "q-dy-cr-2", json!({"target_version": "v0"}));
    set_slurm(
        &head,
        "n1=IDLE q-dy-cr-2=IDLE+CLOUD+POWERED_DOWN lab=DOWN vendor-vm-1=ALLOCATED+CLOUD",
    );
    assert_eq!(
        left_out(&head, 0),
        json!({"powered-down": ["q-dy-cr-2"], "unmanaged": ["lab", "vendor-vm-1"]})
    );
    head.run(&["fleet", "--no-slurm"]).exits(1);
    head.run(&["fleet", "--no-slurm", "wait", "--slurm"])
        .exits(2);
    head.remove(&format!("{REPORTS}/q-dy-cr-2.json"));
    set_slurm(&head, "n1=IDLE+CLOUD n2=DOWN n3=IDLE");
    assert_eq!(
        states(&head.run(&["fleet", "--json"]).exits(1)),
        "n1=up-to-date n3=silent"
    );
}

#[test]
fn a_node_that_is_down_counts_after_a_failure_and_all_may_not_be_down() {
    let head = cluster(600);
    set_slurm(&head, "n1=IDLE n2=DOWN");
    for (changes, age, code) in [
        (json!({"state": "failed"}), 600, 1),
        (json!({"state": "failed"}), 4000, 1),
        (json!({"state": "failed", "target_version": "v0"}), 600, 0),
        (json!({}), 600, 0),
    ] {
        forge(&head, "n2", changes);
        head.backdate(&format!("{REPORTS}/n2.json"), age);
        assert_eq!(left_out(&head, code).get("down").is_some(), code == 0);
    }
    set_slurm(&head, "n1=IDLE+POWERED_DOWN n2=DOWN");
    head.run(&["fleet"])
        .exits(1)
        .prints("Slurm has these nodes down: n2");
    set_slurm(&head, "n1=IDLE+POWERED_DOWN n2=DOWN+POWERED_DOWN");
    head.run(&["fleet"]).exits(0);
    head.run(&["rollout", "start", "--next"])
        .exits(2)
        .complains("none to try the version on");
}

#[test]
#[cfg_attr(not(feature = "failpoints"), ignore = "needs --features failpoints")]
fn the_default_wait_for_the_next_version_lasts_an_hour_and_its_15_minutes_begin_at_the_publish() {
    for (minutes, code) in [(50, 0), (61, 1)] {
        let node = Node::with_applied("v1");
        node.jump(0);
        let output = std::fs::File::create(node.path("output")).unwrap();
        let wait = Running::start(
            node.command(&["fleet", "wait", "--next"])
                .stdout(output.try_clone().unwrap())
                .stderr(output),
        );
        wait_until("it waits", || node.read("output").contains("next version"));
        node.jump(minutes * 60);
        if code == 0 {
            node.publish("v2");
            wait_until("it has seen v2", || {
                node.read("output").contains("Version v2")
            });
            node.check().exits(0);
        }
        wait.wait().exits(code);
    }
}

#[test]
fn a_node_that_slurm_does_not_know_counts_while_it_speaks() {
    let head = cluster(600);
    set_slurm(&head, "n1=IDLE+CLOUD");
    for (changes, age, code) in [
        (json!({"state": "failed"}), 600, 1),
        (json!({"state": "failed"}), 4000, 0),
        (json!({"target_version": "v0"}), 600, 0),
    ] {
        forge(&head, "stray", changes);
        head.backdate(&format!("{REPORTS}/stray.json"), age);
        assert_eq!(
            left_out(&head, code).get("not-in-slurm").is_some(),
            code == 0
        );
    }
}

#[test]
fn a_silent_login_node_counts_until_its_pool_is_complete_without_it() {
    let head = cluster(600);
    set_slurm(&head, "n1=IDLE+CLOUD");
    forge(&head, "live", json!({"node_type": "LoginNode"}));
    forge(
        &head,
        "old",
        json!({"node_type": "LoginNode", "target_version": "v0"}),
    );
    let (report, configuration) = (
        format!("{REPORTS}/old.json"),
        format!("{SHARED}/cluster-config.yaml"),
    );
    head.backdate(&report, 600);
    assert_eq!(left_out(&head, 1), json!({}));
    head.backdate(&report, 4000);
    assert_eq!(left_out(&head, 0), json!({"silent": ["old"]}));
    head.write(
        &format!("{SHARED}/launch-templates-config.json"),
        r#"{"Queues": {}}"#,
    );
    head.write(
        &configuration,
        "LoginNodes:\n  Pools:\n  - Count: 1\n  - Count: 1\n",
    );
    assert_eq!(left_out(&head, 1), json!({}));
    head.write(
        &configuration,
        "LoginNodes:\n  Pools:\n  - Count: 1\n  - Count: 0\n",
    );
    assert_eq!(left_out(&head, 0), json!({"replaced": ["old"]}));
}

#[test]
fn without_slurms_answer_fleet_shows_the_reports_and_a_wait_goes_on() {
    let head = cluster(0);
    set_slurm(&head, "n1=IDLE+CLOUD");
    head.write("down", "");
    head.run(&["fleet"])
        .exits(3)
        .prints("not converged")
        .prints("1 up-to-date  n1")
        .complains("--no-slurm");
    head.run(&["fleet", "wait", "--timeout", "1s"]).exits(3);
    head.remove("refused");
    let wait = Running::start(&mut head.command(&["fleet", "wait"]));
    wait_until("Slurm has refused twice", || {
        head.lines("refused").len() > 1
    });
    head.remove("down");
    wait.wait().exits(0);
}

#[test]
fn a_wait_for_the_next_version_ends_with_that_one_and_not_with_its_rollback() {
    for (last, code) in [("v2", 0), ("v1", 1)] {
        let node = Node::with_applied("v1");
        let output = || {
            std::fs::File::options()
                .append(true)
                .create(true)
                .open(node.path("output"))
                .unwrap()
        };
        let wait = Running::start(
            node.command(&["fleet", "wait", "--next"])
                .stdout(output())
                .stderr(output()),
        );
        wait_until("it waits", || node.read("output").contains("next version"));
        node.publish("v2");
        wait_until("it has seen v2", || {
            node.read("output").contains("Version v2")
        });
        node.publish(last);
        node.check().exits(0);
        wait.wait().exits(code);
    }
    Node::with_applied("v1")
        .run(&["fleet", "wait", "--next", "--timeout", "1ms"])
        .exits(1)
        .complains("no new version");
}

#[test]
fn the_mounts_of_a_node_that_is_behind_are_unknown_and_a_failed_node_fails_doctor() {
    let node = Cookbook::applied(false, &vec![("fs-a", "/a")]);
    node.update("v2", &vec![("fs-a", "/a"), ("fs-b", "/b")], EXISTING);
    node.run(&["pause"]).exits(0);
    node.check().exits(0);
    node.run(&["fleet", "mounts"])
        .exits(1)
        .prints("right on 0 of 1")
        .prints("unknown on n1");
    node.run(&["resume"]).exits(0);
    node.fault("mount[/b] fail");
    node.check().exits(1);
    node.set(json!({"metrics_file": node.path("etc/fstab/metrics")}));
    let doctor = node.run(&["doctor", "--json"]).exits(1);
    let check = |name| doctor.doctor_check(name);
    assert_eq!(
        [&check("state")["result"], &check("metrics")["result"]],
        ["failed", "failed"]
    );
    assert!(!check("mounts").to_string().contains("drift"));
}

#[test]
fn the_failed_nodes_include_those_that_are_retrying() {
    let head = cluster(0);
    forge(&head, "n2", json!({"state": "applying", "attempts": 2}));
    forge(&head, "n3", json!({"state": "applying", "attempts": 1}));
    assert_eq!(
        head.run(&["fleet", "--state", "failed", "--hostlist"])
            .stdout,
        "n2\n"
    );
}

#[test]
fn a_login_node_is_the_canary_only_where_no_compute_node_can_be() {
    for (is_paused, canary) in [(false, "n2"), (true, "n1")] {
        let cluster = Cluster::new(2);
        cluster.nodes[0].write(DNA, fixture("dna/login.json"));
        cluster.nodes[0].configure(json!({"node_name": "n1"}));
        is_paused.then(|| cluster.nodes[1].run(&["pause"]).exits(0));
        let _driver = cluster.start(&[]);
        cluster.tick_all();
        cluster.await_released(canary);
        assert_eq!(
            cluster.head.json(GATE)["limits"]["batch"],
            json!({"percent": 50})
        );
    }
}

#[test]
fn after_a_halt_the_fix_can_have_a_canary_too() {
    let cluster = Cluster::new(3);
    let (head, next) = (
        &cluster.head,
        ["rollout", "start", "--next", "--force", "--canary", "n1"],
    );
    cluster.nodes[0].action(&format!(
        "[ $PCLUSTER_UPDATE_VERSION != v2 ] || {{ {DENIED}; }}"
    ));
    cluster
        .tick_until_it_ends(cluster.start(&["--canary", "n1"]))
        .exits(1);
    head.run(&["fleet"]).prints("halted by the driver");
    head.run(&next[..3]).exits(2).complains("--next --force");
    head.run(&[&next[..], &["--timeout", "1ms"]].concat())
        .exits(1);
    head.run(&["fleet"]).prints("The rollout of v2 was halted");

    let driver = Running::start(&mut head.command(&next));
    wait_until("the gate waits", || head.json(GATE)["version"].is_null());
    cluster.nodes[1].check().prints("held by a rollout");
    head.publish("v3");
    cluster.nodes[1].check().prints("held by a rollout");
    cluster
        .tick_until_it_ends(driver)
        .exits(0)
        .prints("as the canary: n1");
    assert_eq!(cluster.reached(), 1);
}

#[test]
fn resume_keeps_a_rollout_away_from_slurm() {
    let cluster = Cluster::new(2);
    set_slurm(&cluster.head, "n1=IDLE");
    cluster.head.write("down", "");
    cluster.start(&["--no-slurm"]).kill();
    cluster
        .tick_until_it_ends(Running::start(
            &mut cluster.head.command(&["rollout", "resume"]),
        ))
        .exits(0);
}

#[test]
fn next_is_refused_while_a_node_fails_at_an_update_that_has_no_gate() {
    let cluster = Cluster::new(1);
    cluster.head.publish("v2");
    cluster.nodes[0].action(DENIED);
    cluster.tick_all();
    cluster
        .head
        .run(&["rollout", "start", "--next", "--force"])
        .exits(2)
        .complains("under way");
    assert!(!cluster.head.exists(GATE));
}
