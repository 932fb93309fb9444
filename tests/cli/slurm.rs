//! Slurm's hooks, where systemd is not running. `tests/system` has them under real Slurm and systemd.

use std::process::Command;

use serde_json::json;

use crate::harness::*;

const JOBS: &str = "run/pcluster-check-update.jobs";

fn hook(node: &Node, job: u32, arguments: &[&str]) -> Command {
    let mut command = node.command(&[&["slurm"], arguments].concat());
    command.env("SLURM_JOB_ID", job.to_string());
    command
}

fn prolog(node: &Node, job: u32) -> Ran {
    run(&mut hook(node, job, &["prolog"]))
}

fn waiting_node() -> Node {
    let node = Node::with_applied("v1");
    node.configure(json!({"during_jobs": "wait"}));
    node.script("opt/slurm/bin/squeue", "cat running");
    node.write("running", "1 2");
    node
}

#[test]
fn many_jobs_that_start_at_once_wait_for_one_update() {
    for (body, code) in [("", 0), (DENIED, 1)] {
        let node = Node::with_applied("v1");
        node.remove(LOG);
        assert_eq!(
            (prolog(&node, 1).exits(0).stderr.as_str(), node.exists(LOG)),
            ("", false)
        );
        node.action(&format!("{BLOCK}; {body}"));
        node.publish("v2");
        let prologs: Vec<_> = (1..=8)
            .map(|job| Running::start(&mut hook(&node, job, &["prolog"])))
            .collect();
        wait_until("all wait", || {
            node.lines(LOG)
                .iter()
                .filter(|it| it.ends_with("waits for v2"))
                .count()
                == 8
        });
        node.release();
        prologs
            .into_iter()
            .for_each(|it| drop(it.wait().exits(code)));
        assert_eq!(node.runs(), ["v2"]);
    }
}

#[test]
fn only_a_failed_update_fails_the_prolog_and_the_backoff_holds() {
    let node = Node::with_applied("v1");
    node.action(DENIED);
    node.publish("v2");
    for _ in 0..16 {
        prolog(&node, 1)
            .exits(1)
            .complains("has failed at v2: action exited with status 32: mount.nfs: access denied");
    }
    assert_eq!(node.runs().len(), 15);
    node.run(&["pause"]).exits(0);
    prolog(&node, 1).exits(0);
    node.run(&["resume"]).exits(0);
    node.publish("a\nb");
    prolog(&node, 1)
        .exits(0)
        .complains("warning: cannot read the trigger");
    node.publish("v3");
    node.write(crate::rollout::GATE, "{");
    prolog(&node, 1).exits(0);
    node.remove(crate::rollout::GATE);
    node.configure(json!({"restore_before_retry": [node.path("etc")]}));
    prolog(&node, 1).exits(1).complains("cannot save a copy");
    assert_eq!(node.runs().len(), 15);
}

#[test]
fn at_its_timeout_the_job_starts_and_the_update_goes_on() {
    let node = Node::with_applied("v1");
    node.action(BLOCK);
    node.publish("v2");
    run(&mut hook(&node, 1, &["prolog", "--timeout", "300ms"]))
        .exits(0)
        .complains("still not applied after 300ms");
    node.release();
    wait_until("it is applied", || node.status()["state"] == "up-to-date");
}

#[test]
fn a_new_node_does_not_wait_but_an_overwritten_dna_does_not_make_a_node_new() {
    let node = Node::new();
    node.write(DNA, fixture("dna/compute.json"));
    node.publish("v0");
    prolog(&node, 1).exits(0);
    assert!(node.runs().is_empty());
    let tick = node.start_applying("v0");
    assert_eq!(prolog(&node, 1).exits(0).stderr, "");
    tick.kill();
    node.action(&format!("sed -i s/v0/v1/ {DNA}; {DENIED}"));
    node.publish("v1");
    node.check().exits(1);
    prolog(&node, 1).exits(1);
}

#[test]
fn with_wait_no_action_starts_until_the_last_job_has_ended() {
    let node = waiting_node();
    prolog(&node, 1).exits(0);
    node.publish("v2");
    assert_keys(
        &node.run(&["fleet", "--json"]).exits(1).json()["nodes"][0],
        json!({"state": "pending", "held_by": "job"}),
    );
    prolog(&node, 2).exits(0);
    run(&mut hook(&node, 1, &["epilog"])).exits(0);
    node.check().exits(0).prints("held by a running job");
    node.run(&["--force"]).exits(1).complains("a running job");
    assert_keys(
        &node.json(REPORT),
        json!({"state": "pending", "held_by": "job", "target_version": "v2"}),
    );
    assert!(node.runs().is_empty());
    run(&mut hook(&node, 2, &["epilog"])).exits(0);
    prolog(&node, 3).exits(0);
    assert_eq!(
        (node.runs(), node.list(JOBS)),
        (vec!["v2".to_owned()], vec!["3".to_owned()])
    );
}

#[test]
fn a_job_without_an_epilog_holds_nothing_for_ever() {
    let ends: [fn(&Node); 5] = [
        |node| node.write("running", ""),
        |node| {
            (
                node.remove("running"),
                node.backdate(&format!("{JOBS}/1"), 3700),
            )
                .0
        },
        |node| node.configure(json!({})),
        |node| drop(node.run(&["hand-back"]).exits(0)),
        |node| (node.write("running", "2"), drop(prolog(node, 2).exits(0))).0,
    ];
    for end in ends {
        let node = waiting_node();
        prolog(&node, 1).exits(0);
        node.publish("v2");
        node.check().exits(0).prints("held by a running job");
        end(&node);
        node.check().exits(0);
        assert_eq!(node.runs(), ["v2"]);
    }
}

#[test]
fn the_scripts_fail_only_for_a_failed_update() {
    let node = Node::new();
    for (code, expected) in [(0, 0), (1, 1), (2, 0), (4, 0), (137, 0)] {
        node.script(
            "bin/pcluster-check-update",
            &format!("[ \"$*\" = 'slurm prolog' ] && exit {code}"),
        );
        run(Command::new(concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/packaging/slurm/prolog.sh"
        ))
        .env("PATH", node.path("bin")))
        .exits(expected);
    }
}
