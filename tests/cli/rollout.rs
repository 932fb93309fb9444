//! `rollout`, with the real binary on a small fleet.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::harness::*;

pub const GATE: &str = "opt/parallelcluster/shared/update_gate.json";

pub struct Cluster {
    pub head: Node,
    pub nodes: Vec<Node>,
}

impl Cluster {
    /// `n1` and so on, all at v1.
    pub fn new(size: usize) -> Self {
        let head = Node::head();
        head.publish("v1");
        let nodes = (1..=size)
            .map(|number| head.neighbour(&format!("n{number}")))
            .collect();
        let cluster = Self { head, nodes };
        cluster.tick_all();
        cluster
    }

    pub fn start(&self, flags: &[&str]) -> Running {
        let driver = Running::start(
            &mut self
                .head
                .command(&[&["rollout", "start", "v2", "--force"], flags].concat()),
        );
        wait_until("v2 is published", || self.head.read(TRIGGER) == "v2");
        driver
    }

    pub fn tick_all(&self) {
        self.nodes.iter().for_each(|node| drop(node.check()));
    }

    pub fn tick_until_it_ends(&self, mut driver: Running) -> Ran {
        wait_until("the driver ends", || {
            self.tick_all();
            driver.child().try_wait().unwrap().is_some()
        });
        driver.wait()
    }

    pub fn await_released(&self, list: &str) {
        wait_until(list, || self.head.json(GATE)["released"] == list);
    }

    pub fn reached(&self) -> usize {
        self.nodes
            .iter()
            .filter(|node| node.runs().contains(&"v2".to_owned()))
            .count()
    }
}

#[test]
fn a_bad_version_reaches_only_the_canary_and_its_rollback_is_not_held() {
    let cluster = Cluster::new(4);
    for node in &cluster.nodes {
        node.action(&format!(r#"echo "$PCLUSTER_UPDATE_FAILED_VERSION" >failed; [ $PCLUSTER_UPDATE_VERSION = v1 ] || {{ {DENIED}; }}"#));
    }
    let driver = cluster.start(&["--canary", "n3", "--max-failed", "2"]);
    cluster.tick_all();
    cluster.await_released("n3");
    // Only once: ticks without end would use up the canary's eager retries.
    cluster.tick_all();
    driver
        .wait()
        .exits(1)
        .prints("Admitted 1 node as the canary: n3")
        .prints("access denied")
        .prints("the canary n3 failed")
        .prints("update-cluster");
    let (head, held) = (&cluster.head, &cluster.nodes[0]);
    assert_has(&head.read(LOG), "Admitted 1 node as the canary");
    let before = (
        head.snapshot(SHARED),
        held.snapshot(RECORDS),
        held.read(CHECKPOINT),
    );
    held.check().exits(0).prints("held by a rollout");
    assert_eq!(
        (
            head.snapshot(SHARED),
            held.snapshot(RECORDS),
            held.read(CHECKPOINT)
        ),
        before
    );
    assert_keys(
        &held.status(),
        json!({"state": "pending", "held_by": "rollout", "attempts": 0}),
    );
    head.neighbour("new")
        .check()
        .exits(0)
        .prints("held by a rollout");
    cluster.nodes[2].check().exits(1).prints("its retry is due");
    assert_eq!(cluster.reached(), 1);

    head.run(&["fleet"])
        .exits(1)
        .prints("The rollout of v2 was halted by ");
    head.run(&["doctor"]).prints("the canary n3 failed");
    head.run(&["publish", "--force", "v2"])
        .exits(2)
        .complains("gated");
    head.run(&["publish", "--force", "v1"]).exits(0);
    assert!(!head.exists(GATE));
    cluster.nodes[2].check().exits(0);
    assert_eq!(cluster.nodes[2].read("failed"), "v2\n");
}

#[test]
fn no_more_than_the_batch_is_at_work_and_a_killed_driver_is_resumed() {
    let cluster = Cluster::new(6);
    cluster.nodes[5].run(&["pause"]).exits(0);
    let driver = cluster.start(&["--batch", "2", "--nodes", "n[1-6]"]);
    cluster.nodes[0].check().exits(0);
    cluster.await_released("n1");
    // The canary goes last, so that the driver chooses its first batch from all the others.
    for index in [1, 2, 3, 4, 5, 0] {
        cluster.nodes[index].check().exits(0);
    }
    cluster.await_released("n[2-3]");
    cluster.head.run(&["rollout", "resume"]).exits(5);
    let busy = &cluster.nodes[1];
    busy.action(BLOCK);
    let tick = busy.start_blocked(&mut busy.command(&[]));
    cluster.nodes[2].check().exits(0);
    cluster.await_released("n[2,4]");
    driver.kill();
    cluster.nodes[4]
        .check()
        .exits(0)
        .prints("held by a rollout");
    let outsider = cluster.head.neighbour("outsider");
    outsider.check().exits(0).prints("held by a rollout");
    busy.release();
    tick.wait().exits(0);

    let driver = Running::start(&mut cluster.head.command(&["rollout", "resume"]));
    cluster
        .tick_until_it_ends(driver)
        .exits(0)
        .prints("5 of 6")
        .prints("1 paused  n6")
        .prints("the gate is lifted");
    outsider.check().exits(0);
    assert_eq!((cluster.reached(), outsider.runs().len()), (5, 1));
}

#[test]
fn a_halt_holds_even_a_released_node_until_the_rollout_is_resumed() {
    let cluster = Cluster::new(3);
    let driver = cluster.start(&["--soak", "1h"]);
    cluster.nodes[0].check().exits(0);
    cluster.await_released("n1");
    cluster
        .head
        .run(&["rollout", "halt", "--reason", "look\nfirst"])
        .exits(0);
    driver
        .wait()
        .exits(1)
        .prints("look\\nfirst")
        .prints("`rollout resume`");
    cluster.tick_all();
    assert_eq!(cluster.reached(), 0);
    assert_eq!(
        cluster.head.run(&["fleet", "--json"]).json()["rollout"]["halted"]["reason"],
        "look\nfirst"
    );

    let soaking = Running::start(&mut cluster.head.command(&["rollout", "resume"]));
    wait_until("the canary has run", || {
        cluster.tick_all();
        cluster.reached() > 0
    });
    cluster.await_released("");
    soaking.kill();
    let soaking =
        Running::start(
            &mut cluster
                .head
                .command(&["rollout", "resume", "--timeout", "2s"]),
        );
    cluster
        .tick_until_it_ends(soaking)
        .exits(1)
        .prints("Timed out");
    assert_eq!(cluster.reached(), 1);
    cluster.nodes[2].action(DENIED);
    let driver = Running::start(&mut cluster.head.command(&["rollout", "resume", "--soak", "0"]));
    cluster
        .tick_until_it_ends(driver)
        .exits(1)
        .prints("1 node failed, and --max-failed is 0");
    let driver =
        Running::start(
            &mut cluster
                .head
                .command(&["rollout", "resume", "--max-failed", "1"]),
        );
    cluster.tick_until_it_ends(driver).exits(0);
}

#[test]
fn a_stopped_driver_leaves_the_gate_shut_and_only_force_or_release_passes_it() {
    for signal in [Signal::SIGINT, Signal::SIGTERM] {
        let cluster = Cluster::new(2);
        let driver = Running::start(&mut cluster.head.command_under(
            &["env", "--default-signal"],
            &["rollout", "start", "v2", "--force"],
        ));
        wait_until("v2 is published", || cluster.head.read(TRIGGER) == "v2");
        driver
            .signal(signal)
            .wait()
            .exits(1)
            .prints("The gate stays shut");
        cluster.tick_all();
        cluster.nodes[0].run(&["--force"]).exits(0);
        assert_eq!(cluster.reached(), 1);
        cluster.head.run(&["rollout", "release"]).exits(0);
        cluster.tick_all();
        assert_eq!(cluster.reached(), 2);
    }
}

#[test]
fn next_gates_what_parallelcluster_publishes_but_never_its_rollback() {
    let cluster = Cluster::new(2);
    let head = &cluster.head;
    let next = || {
        let driver = Running::start(&mut head.command_under(
            &["env", "--default-signal"],
            &["rollout", "start", "--next"],
        ));
        wait_until("the gate is shut", || head.exists(GATE));
        driver
    };
    next().signal(Signal::SIGTERM).wait().exits(1);
    assert!(head.exists(GATE));
    head.run(&["rollout", "release"]).exits(0);
    next().signal(Signal::SIGINT).wait().exits(1);
    assert!(!head.exists(GATE));
    head.run(&["rollout", "start", "--next", "--timeout", "1ms"])
        .exits(1)
        .prints("Timed out");
    assert!(!head.exists(GATE));

    let driver = next();
    head.publish("v2");
    cluster.nodes[1]
        .check()
        .exits(0)
        .prints("held by a rollout");
    cluster.await_released("n2");
    cluster.nodes[1].action(DENIED);
    cluster.nodes[1].check().exits(1);
    driver.wait().exits(1);
    head.run(&["rollout", "start", "--next"])
        .exits(2)
        .complains("was halted");
    head.publish("v1");
    cluster.nodes[1].check().prints("run the action for v1");
    head.run(&["rollout", "resume"])
        .exits(1)
        .prints("v1 was published in the place of v2");
    assert!(!head.exists(GATE));
}

#[test]
fn an_unreadable_gate_holds_the_node_but_not_an_idle_tick() {
    let node = Node::with_applied("v1");
    node.write(GATE, "{");
    node.check().exits(0);
    node.publish("v2");
    node.check().exits(3).complains("update_gate.json");
    assert_keys(
        &node.json(REPORT),
        json!({"state": "pending", "held_by": "rollout"}),
    );
    node.run(&["doctor"]).exits(1);
    node.run(&["publish", "v3"]).exits(0);
    node.check().exits(0);
    assert_eq!(node.runs(), ["v3"]);
}

#[test]
fn a_released_node_that_cannot_report_does_not_start() {
    let cluster = Cluster::new(1);
    let driver = cluster.start(&[]);
    cluster.nodes[0].check().exits(0);
    cluster.await_released("n1");
    driver.kill();
    cluster.head.remove(REPORTS);
    cluster.head.write(REPORTS, "in the way");
    cluster.nodes[0]
        .check()
        .exits(0)
        .prints("does not start after all");
    assert_eq!(
        (
            cluster.reached(),
            cluster.nodes[0].read(CHECKPOINT).as_str()
        ),
        (0, "v1\n")
    );
}

#[test]
fn a_start_that_cannot_keep_its_promise_publishes_nothing() {
    let head = Cluster::new(1).head;
    crate::fleet::forge(&head, "old", json!({"program_version": null}));
    let start = |flags: &[&str]| head.run(&[&["rollout", "start"], flags].concat()).exits(2);
    start(&["v2"]).complains("--force");
    start(&["v2", "--force"]).complains("that old would obey");
    start(&["v2", "--force", "--nodes", "n[1-2]"]).complains("that n2 would obey");
    start(&["v2", "--force", "--nodes", "n1", "--canary", "n9"]).complains("n9 is not one of");
    start(&["v1", "--force", "--nodes", "n1"]).complains("already published");
    start(&["v2", "--batch", "0"]);
    start(&["v2", "--next"]);
    head.run(&["rollout", "halt"])
        .exits(2)
        .complains("no rollout");
    assert!(head.read(TRIGGER) == "v1" && !head.exists(GATE));
    head.run(&[
        "rollout",
        "start",
        "v2",
        "--force",
        "--allow-ungated",
        "--timeout",
        "1ms",
    ])
    .exits(1);
}

#[test]
#[cfg_attr(not(feature = "failpoints"), ignore = "needs --features failpoints")]
fn a_driver_that_dies_before_it_publishes_opens_no_earlier_gate() {
    let cluster = Cluster::new(2);
    cluster.start(&[]).kill();
    let mut start = cluster.head.command(&["rollout", "start", "v3", "--force"]);
    run(start
        .env("PCLUSTER_FAILPOINT_TRACE", cluster.head.path("trace"))
        .env("PCLUSTER_FAILPOINT", "kill 1 write update_trigger"))
    .exits(-9);
    cluster.tick_all();
    let driver = Running::start(&mut cluster.head.command(&["rollout", "resume"]));
    cluster.tick_until_it_ends(driver).exits(0);
    assert!(cluster.nodes.iter().all(|node| node.runs() == ["v1", "v3"]));
}
