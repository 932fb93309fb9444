//! Kills, full disks and damaged records.

use serde_json::json;

use crate::harness::*;

#[test]
fn a_killed_update_runs_again_and_so_does_its_rollback() {
    for next in ["v2", "v1"] {
        let node = Node::with_applied("v1");
        node.start_applying("v2").kill();
        node.action("");
        node.publish(next);
        node.check()
            .exits(0)
            .prints("Attempt 1 at v2 never finished");
        node.check().exits(0).prints("up to date");
        assert_eq!(node.runs(), ["v2", next]);
    }
}

#[test]
fn a_damaged_record_counts_as_unfinished_and_stops_nothing() {
    let damages: [fn(&Node, &str); 5] = [
        |node, file| node.write(file, ""),
        |node, file| node.write(file, b"{\"format\": 1, \"attem\xff"),
        |node, file| node.write(file, r#"{"format": 2}"#),
        |node, file| node.mkfifo(file),
        |node, file| node.mkdir(file),
    ];
    for damage in damages {
        let node = Node::with_applied("v1");
        for name in ["state", "pause", "saved-files", "last-report"] {
            let file = format!("{RECORDS}/{name}.json");
            node.remove(&file);
            damage(&node, &file);
        }
        node.check().exits(0).prints("never finished");
        node.check().exits(0).prints("up to date");
        assert_eq!(node.runs(), ["v1"]);
    }
}

#[test]
fn deleted_records_change_nothing_on_a_settled_node() {
    let node = Node::with_applied("v1");
    node.remove(RECORDS);
    node.check().exits(0).prints("up to date");
}

#[test]
fn a_file_size_limit_acts_as_a_full_disk() {
    let node = Node::with_applied("v1");
    node.publish("v2");
    let mut limited = node.command_under(&["sh", "-c", r#"ulimit -f 0; exec "$@""#, "sh"], &[]);
    run(&mut limited)
        .exits(4)
        .complains("cannot write the checkpoint")
        .complains("File too large");
    assert_eq!(node.read(CHECKPOINT), "v1\n");
    node.check().exits(0).prints("Attempt 1:");
    assert_eq!(node.runs(), ["v2"]);
}

#[test]
fn handing_back_leaves_a_finished_checkpoint_alone_and_ends_a_pause() {
    let node = Node::with_applied("v1");
    node.run(&["pause"]).exits(0);
    node.run(&["hand-back"]).exits(0).complains("ends a pause");
    assert_eq!(node.read(CHECKPOINT), "v1\n");
    assert_eq!(node.status()["state"], "up-to-date");
}

#[test]
fn handing_back_prepares_the_stock_scripts_retry() {
    let node = Node::with_applied("v1");
    node.write(MAPPING, "old");
    node.action(&format!("echo new >{MAPPING}; {BLOCK}"));
    node.publish("v2");
    let tick = node.start_blocked(&mut node.command(&[]));
    node.run(&["hand-back"]).exits(5).complains("in progress");
    assert_eq!(node.read(CHECKPOINT), "v2\n");
    tick.kill();
    wait_until("the hand-back is done", || node.read(MAPPING) == "old");
    assert_eq!(node.read(CHECKPOINT), "");
    assert!(!is_alive(node.pid("pid")));
    node.write(CHECKPOINT, "v2\n");
    assert_eq!(node.status()["state"], "up-to-date");
}

/// A node at v1, about to try v2 or to retry it.
fn scenario(failed_before: bool, fails_now: bool) -> Node {
    let node = Node::with_applied("v1");
    node.set_up_mounts();
    node.action(
        r#"[ -s last ] && grep -qs 'State:.[^ZX]' "/proc/$(cat last)/status" && touch overlap
        echo $$ >last; exec "$FIXTURES/chef/cookbook.sh""#,
    );
    node.publish("v2");
    node.write("deny-mounts", "");
    if failed_before {
        node.check().exits(1);
        node.remove("runs");
    }
    if !fails_now {
        node.remove("deny-mounts");
    }
    node
}

pub fn tick_with_fault(node: &Node, fault: &str) -> Ran {
    run(node
        .command(&[])
        .env("PCLUSTER_FAILPOINT_TRACE", node.path("trace"))
        .env("PCLUSTER_FAILPOINT", fault))
}

/// Every step of a run, as `2 rename state.json` for the second of that name.
pub fn steps(node: &Node) -> Vec<String> {
    tick_with_fault(node, "");
    let mut names = node.lines("trace");
    // It is written only if the action is slow.
    names.retain(|name| !name.contains(".activity."));
    let numbered = |(index, name): (usize, &String)| {
        format!(
            "{} {name}",
            names[..=index]
                .iter()
                .filter(|other| *other == name)
                .count()
        )
    };
    let steps: Vec<_> = names.iter().enumerate().map(numbered).collect();
    for expected in [
        "1 rename update_checkpoint",
        "1 end action",
        "2 sync state.json",
        "2 sync n1.json",
    ] {
        assert!(
            steps.iter().any(|step| step == expected),
            "{expected} is not in {steps:?}"
        );
    }
    steps
}

fn assert_converges(node: &Node, version: &str, context: &str) {
    node.remove("deny-mounts");
    if version != "v2" {
        node.publish(version);
    }
    // A child of the killed run holds the lock for an instant after its fork.
    wait_until("a tick gets the lock", || node.check().code != 5);
    let runs = node.runs();
    node.check().exits(0).prints("up to date");
    assert_eq!(node.runs(), runs, "{context}");
    assert_eq!(
        node.list("mnt"),
        [node.read(&format!("mappings/{version}"))],
        "{context}"
    );
    assert!(!node.exists("overlap"), "{context}");
    assert_keys(
        &node.json(REPORT),
        json!({"state": "up-to-date", "applied_version": version}),
    );
}

#[test]
#[cfg_attr(not(feature = "failpoints"), ignore = "needs --features failpoints")]
fn a_kill_at_any_step_is_followed_by_convergence() {
    for (failed_before, fails_now) in [(false, false), (false, true), (true, false)] {
        for step in steps(&scenario(failed_before, fails_now)) {
            for version in ["v2", "v1"] {
                let context =
                    format!("{failed_before} {fails_now}, killed at {step}, then {version}");
                let node = scenario(failed_before, fails_now);
                tick_with_fault(&node, &format!("kill {step}")).exits(-9);
                assert_converges(&node, version, &context);
                // The first report is written while Chef runs, and an unfinished run is rightly repeated.
                let in_chef = step.starts_with("1 ") && step.contains(" n1.");
                if !fails_now && version == "v2" && !in_chef {
                    let mounts_of_b = node
                        .lines("mount-calls")
                        .iter()
                        .filter(|call| *call == "mount b")
                        .count();
                    assert_eq!(
                        mounts_of_b, 1,
                        "a finished difference was replayed: {context}"
                    );
                }
            }
        }
    }
}

/// A reader that comes between two writes finds what a kill there leaves.
#[test]
#[cfg_attr(not(feature = "failpoints"), ignore = "needs --features failpoints")]
fn a_kill_at_any_step_hides_no_cause_from_root() {
    let failed_node = || {
        let node = Node::with_applied("v1");
        node.action(DENIED);
        node.publish("v2");
        node.check().exits(1);
        node
    };
    for step in steps(&failed_node()) {
        let node = failed_node();
        tick_with_fault(&node, &format!("kill {step}")).exits(-9);
        for command in ["status", "fleet --no-slurm", "fleet history"] {
            let arguments: Vec<_> = command.split(' ').chain(["--json"]).collect();
            let seen = node.run(&arguments).stdout;
            assert!(
                seen.contains("access denied") && !seen.contains("root sees more"),
                "killed at {step}, {command} prints {seen}"
            );
        }
    }
}

#[test]
#[cfg_attr(not(feature = "failpoints"), ignore = "needs --features failpoints")]
fn a_full_disk_at_any_write_loses_nothing() {
    for (failed_before, fails_now) in [(false, false), (false, true), (true, false)] {
        let steps = steps(&scenario(failed_before, fails_now));
        let action_end = steps
            .iter()
            .position(|step| step == "1 end action")
            .unwrap();
        for (index, step) in steps
            .iter()
            .enumerate()
            .filter(|(index, _)| *index != action_end)
        {
            let node = scenario(failed_before, fails_now);
            let old_checkpoint = node.read(CHECKPOINT);
            let ran = tick_with_fault(&node, &format!("full {step}"));
            if [" n1.", " last-report.", " failures.", " .swept"]
                .iter()
                .any(|it| step.contains(it))
            {
                ran.exits(fails_now.into());
            } else if index < action_end {
                ran.exits(4).complains("No space left on device");
                assert!(node.runs().is_empty(), "{step}");
                let expected = if step == "1 sync update_checkpoint" {
                    "v2\n"
                } else {
                    &old_checkpoint
                };
                assert_eq!(node.read(CHECKPOINT), expected, "{step}");
            } else {
                ran.exits(1).complains("could not be recorded");
            }
            assert_converges(&node, "v2", step);
        }
    }
}
