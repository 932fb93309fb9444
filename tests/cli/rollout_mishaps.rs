//! Ordinary events that must neither open a rollout's gate nor end the rollout.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::fleet::forge;
use crate::harness::*;
use crate::rollout::{Cluster, GATE};

const SCONTROL: &str = "opt/slurm/bin/scontrol";

/// Slurm's answer is in the file `slurm`, and it fails once for each time that `restarting` is written.
fn with_slurm(size: usize) -> Cluster {
    let cluster = Cluster::new(size);
    cluster.head.write(SLURM_NAME, "head");
    cluster.head.script(SCONTROL, "if rm restarting 2>/dev/null; then echo 'Unable to contact slurm controller' >&2; exit 1; fi; cat slurm");
    set_states(&cluster, &vec!["IDLE"; size]);
    cluster
}

fn set_states(cluster: &Cluster, states: &[&str]) {
    let line = |(index, state)| format!("NodeName=n{} State={state}\n", index + 1);
    cluster.head.write(
        "slurm.new",
        states.iter().enumerate().map(line).collect::<String>(),
    );
    std::fs::rename(cluster.head.path("slurm.new"), cluster.head.path("slurm")).unwrap();
}

fn halted_at_a_failed_canary() -> Cluster {
    let cluster = Cluster::new(3);
    cluster.nodes[0].action(DENIED);
    let driver = cluster.start(&["--canary", "n1"]);
    cluster.tick_until_it_ends(driver).exits(1);
    cluster
}

#[test]
fn a_driver_goes_on_without_its_terminal_and_a_dead_one_shows() {
    let cluster = Cluster::new(2);
    let head = &cluster.head;
    let has_driver = || head.run(&["fleet", "--json"]).json()["rollout"]["has_driver"].clone();
    let driver = Running::start(&mut head.command_under(
        &["env", "--default-signal"],
        &["rollout", "start", "--next"],
    ));
    wait_until("the gate is shut", || head.exists(GATE));
    let driver = driver.signal(Signal::SIGHUP);
    head.publish("v2");
    cluster.nodes[1].check().prints("held by a rollout");
    cluster.await_released("n2");
    assert_eq!(has_driver(), true);
    driver.kill();
    assert_eq!(has_driver(), false);
    head.run(&["fleet"]).prints("no driver is running");
    head.run(&["doctor"]).prints("no driver is running");
}

#[test]
fn rewriting_the_trigger_with_the_same_version_keeps_the_gate() {
    let cluster = Cluster::new(2);
    let head = &cluster.head;
    let driver = Running::start(&mut head.command(&["rollout", "start", "--next"]));
    wait_until("the gate is shut", || head.exists(GATE));
    for text in ["", "v1"] {
        head.publish(text);
        head.run(&["fleet"])
            .prints("The rollout of the next version is under way");
    }
    driver.kill();
    let driver = Running::start(&mut head.command(&["rollout", "resume"]));
    head.publish("v2");
    cluster.nodes[1].check().prints("held by a rollout");
    cluster.tick_until_it_ends(driver).exits(0);
}

#[test]
fn nodes_that_fall_silent_together_do_not_get_the_gate_lifted() {
    let cluster = Cluster::new(4);
    let driver = cluster.start(&["--batch", "1", "--nodes", "n[1-4]"]);
    cluster.nodes[0].check().exits(0);
    cluster.await_released("n1");
    driver.kill();
    cluster.nodes[0].check().exits(0);
    for number in 1..=4 {
        cluster
            .head
            .backdate(&format!("{REPORTS}/n{number}.json"), 600);
    }
    cluster
        .head
        .run(&["rollout", "resume"])
        .exits(1)
        .prints("3 nodes never started");
    cluster.tick_all();
    assert_eq!(cluster.reached(), 1);
}

#[test]
fn reports_of_dead_nodes_do_not_widen_the_batch() {
    let cluster = Cluster::new(4);
    (0..40).for_each(|number| forge(&cluster.head, &format!("dead{number}"), json!({})));
    let driver = cluster.start(&["--batch", "25%", "--canary", "n1"]);
    cluster.nodes[1..]
        .iter()
        .for_each(|node| drop(node.check()));
    wait_until("the canary has run", || {
        cluster.nodes[0].check().code == 0 && cluster.reached() == 1
    });
    cluster.await_released("n2");
    driver.kill();
}

#[test]
fn a_slurm_error_and_a_scale_down_do_not_stop_a_rollout() {
    let cluster = with_slurm(3);
    let driver = cluster.start(&["--slurm", "--batch", "1", "--canary", "n1"]);
    cluster.head.write("restarting", "");
    wait_until("Slurm has failed", || !cluster.head.exists("restarting"));
    cluster.nodes[1].check().exits(0);
    wait_until("the canary has run", || {
        cluster.nodes[0].check().code == 0 && cluster.reached() == 1
    });
    cluster.await_released("n2");
    let leaving = &cluster.nodes[1];
    leaving.action(BLOCK);
    let _at_work = leaving.start_blocked(&mut leaving.command(&[]));
    set_states(&cluster, &["IDLE", "IDLE+POWERING_DOWN", "IDLE"]);
    cluster
        .tick_until_it_ends(driver)
        .exits(0)
        .prints("Unable to contact");
}

#[test]
fn the_default_canary_has_no_job() {
    let cluster = with_slurm(3);
    set_states(&cluster, &["ALLOCATED", "MIXED", "IDLE"]);
    let _driver = cluster.start(&["--slurm"]);
    cluster.tick_all();
    wait_until("there is a canary", || {
        cluster.head.json(GATE)["canary"]["nodes"] != ""
    });
    assert_eq!(cluster.head.json(GATE)["canary"]["nodes"], "n3");
}

#[test]
fn resume_keeps_the_node_list_unless_its_record_is_damaged() {
    let cluster = Cluster::new(3);
    let head = &cluster.head;
    cluster.start(&["--nodes", "n[1-2]"]).kill();
    head.run(&["rollout", "resume", "--batch", "2", "--timeout", "1ms"])
        .exits(1);
    let record = head.read(&format!("{RECORDS}/rollout.json"));
    head.write(&format!("{RECORDS}/rollout.json"), "{");
    head.run(&["rollout", "resume", "--timeout", "1ms"])
        .exits(1)
        .prints("Timed out");
    head.write(&format!("{RECORDS}/rollout.json"), record);
    let mut driver = Running::start(&mut head.command(&["rollout", "resume", "--batch", "2"]));
    wait_until("the driver ends", || {
        cluster.nodes[..2]
            .iter()
            .for_each(|node| drop(node.check()));
        driver.child().try_wait().unwrap().is_some()
    });
    driver.wait().exits(0).prints("2 of 2");
}

#[test]
#[cfg_attr(not(feature = "failpoints"), ignore = "needs --features failpoints")]
fn no_kill_of_a_start_that_is_held_takes_a_node_past_a_halt() {
    let cluster = halted_at_a_failed_canary();
    let (head, halted) = (&cluster.head, cluster.head.read(GATE));
    let play = |failpoint: &str| {
        let node = head.neighbour("late");
        node.write(CHECKPOINT, "v1\n");
        head.edit(GATE, |gate| {
            (gate["halted"], gate["released"]) = (json!(null), "late".into())
        });
        // It cannot report its start, so it takes that back.
        head.remove(REPORTS);
        head.write(REPORTS, "in the way");
        let ran = run(node
            .command(&[])
            .env("PCLUSTER_FAILPOINT_TRACE", node.path("trace"))
            .env("PCLUSTER_FAILPOINT", failpoint));
        head.write(GATE, &halted);
        node.check().exits(0).prints("held by a rollout");
        assert!(node.runs().is_empty(), "{failpoint}");
        (ran, node.lines("trace"))
    };
    let (whole, steps) = play("");
    whole.exits(0).prints("does not start after all");
    assert_eq!(
        steps, ["remove last-report.json"; 2],
        " it wrote no record and no checkpoint"
    );
    for (index, step) in steps.iter().enumerate() {
        let count = steps[..=index].iter().filter(|it| *it == step).count();
        play(&format!("kill {count} {step}")).0.exits(-9);
    }
}
