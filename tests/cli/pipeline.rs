//! The runbook's script for pipelines, as it stands on the page.

use std::process::{Command, Stdio};

use crate::harness::*;
use crate::rollout::{Cluster, GATE};

const RUNBOOK: &str = include_str!("../../docs/runbook.md");

/// Stands in for `pcluster update-cluster`, and notes whether the gate was shut.
const UPDATE: &str = "cd opt/parallelcluster/shared && cp update_gate.json $ROOT/seen-gate
    printf v2 >new && mv new update_trigger";

fn start_pipeline(head: &Node, update: &str) -> Running {
    let (_, rest) = RUNBOOK.split_once("```bash\n").unwrap();
    head.executable("pipeline", rest.split_once("```").unwrap().0);
    // A gate that is slow to shut shows a script that does not wait for it.
    head.script(
        "bin/pcluster-check-update",
        &format!(r#"[ "$1" != rollout ] || sleep 0.3; exec {PROGRAM} --root "$ROOT" "$@""#),
    );
    head.script("update", &format!("touch has-run; {update}"));
    Running::start(
        Command::new(head.path("pipeline"))
            .arg(head.path("update"))
            .env("PATH", head.text_path("bin") + ":/usr/bin:/bin")
            .env("TMPDIR", head.path(""))
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped()),
    )
}

#[test]
fn a_good_update_runs_behind_the_gate_and_exits_0_once_every_node_has_it() {
    let cluster = Cluster::new(3);
    let pipeline = start_pipeline(&cluster.head, UPDATE);
    cluster
        .tick_until_it_ends(pipeline)
        .exits(0)
        .prints("Version v2: converged");
    assert!(cluster.head.exists("seen-gate") && cluster.reached() == 3);
}

#[test]
fn a_bad_update_reaches_one_node_and_exits_1() {
    let cluster = Cluster::new(3);
    cluster.nodes.iter().for_each(|node| node.action(DENIED));
    let pipeline = start_pipeline(&cluster.head, UPDATE);
    cluster.tick_until_it_ends(pipeline).exits(1);
    assert!(cluster.head.exists(GATE) && cluster.reached() == 1);
}

#[test]
fn the_update_does_not_run_if_the_rollout_refuses() {
    let head = Cluster::new(1).head;
    head.write(&format!("{SHARED}/update_failed_marker"), "");
    start_pipeline(&head, UPDATE)
        .wait()
        .exits(2)
        .complains("update_failed_marker");
    assert!(!head.exists("has-run"));
}

#[test]
fn an_update_that_is_rejected_leaves_no_gate() {
    let head = Cluster::new(1).head;
    start_pipeline(&head, "exit 1").wait().exits(1);
    assert!(head.exists("has-run") && !head.exists(GATE));
}
