//! What the program asks of the kernel.

use crate::harness::*;

/// Each call of every process, with the paths of its descriptors.
fn trace(node: &Node, arguments: &[&str], code: i32) -> Vec<String> {
    run(&mut node.command_under(
        &["strace", "-f", "-y", "-qq", "-o", &node.text_path("trace")],
        arguments,
    ))
    .exits(code);
    let without_pid = |line: &String| line.split_once(' ').unwrap().1.trim_start().to_owned();
    node.lines("trace")
        .iter()
        .map(without_pid)
        .filter(|call| !call.starts_with("<..."))
        .collect()
}

fn name(call: &str) -> &str {
    call.split('(').next().unwrap()
}

#[test]
#[ignore = "needs strace"]
fn an_idle_tick_starts_nothing_syncs_nothing_and_opens_one_shared_file() {
    let node = crate::cookbook::Cookbook::booted(false, &vec![("fs-tls", "/a"), ("fs-fsx", "/b")]);
    node.set(serde_json::json!({"metrics_file": node.path("metrics")}));
    node.check().exits(0);
    let calls = trace(&node, &["check", "--quiet"], 0);
    let count = |prefixes: &[&str]| {
        calls
            .iter()
            .filter(|call| prefixes.iter().any(|it| call.starts_with(it)))
            .count()
    };
    assert_eq!(count(&["execve"]), 1, "only the program's own start");
    assert_eq!(count(&["clone", "fork", "vfork"]), 1);
    assert_eq!(count(&["fsync", "fdatasync", "sync"]), 0);
    // Once for the EBS directories. Its Slurm name is not its host name, so it must also see that it is no login node.
    let opens_dna = |call: &&String| name(call) == "openat" && call.contains("dna.json");
    assert_eq!(calls.iter().filter(opens_dna).count(), 2);
    assert_eq!(
        calls
            .iter()
            .filter(|call| name(call) == "write" && call.contains(&node.text_path(LOG)))
            .count(),
        2
    );

    // Debug builds check with `fcntl` that a descriptor is open before they close it.
    let on_shared = |call: &&String| {
        call.contains(&node.text_path(SHARED)) && !call.contains("F_GETFD") && name(call) != "write"
    };
    let shared: Vec<_> = calls.iter().filter(on_shared).collect();
    assert_eq!(
        shared.iter().map(|call| name(call)).collect::<Vec<_>>(),
        ["openat", "statx", "read", "read", "close"]
    );
    assert_has(shared[0], "update_trigger\", O_RDONLY");
    let main_process = node.lines("trace")[0].split(' ').next().unwrap().to_owned() + " ";
    assert!(
        !node
            .lines("trace")
            .iter()
            .any(|line| line.starts_with(&main_process)
                && line.contains(&format!("<{}", node.text_path(SHARED))))
    );
}

#[test]
#[ignore = "needs strace"]
fn the_record_and_then_the_checkpoint_are_durable_before_the_action_starts() {
    let node = Node::with_applied("v1");
    node.configure(serde_json::json!({"report": false}));
    node.action("exit 1");
    node.publish("v2");
    let step = |call: &String| {
        let (opening, closing) = if name(call) == "fsync" {
            ('<', '>')
        } else {
            ('"', '"')
        };
        let path = call.split_once(opening)?.1.split_once(closing)?.0;
        let verb = ["fsync", "rename", "execve"]
            .into_iter()
            .find(|verb| call.starts_with(verb))?;
        Some(format!("{verb} {}", path.rsplit('/').next()?))
    };
    let steps: Vec<_> = trace(&node, &[], 1)
        .iter()
        .skip(1)
        .filter_map(step)
        .collect();
    let record = |name: &str| {
        [
            format!("fsync .{name}.tmp"),
            format!("rename .{name}.tmp"),
            "fsync pcluster-check-update".into(),
        ]
    };
    let checkpoint = [
        "fsync .update_checkpoint.tmp",
        "rename .update_checkpoint.tmp",
        "fsync scripts",
    ]
    .map(String::from);
    let action = ["execve cluster-update-action.sh".to_owned()];
    let state = record("state.json");
    assert_eq!(
        steps,
        [
            &checkpoint[..1],
            &record("saved-files.json"),
            &state,
            &checkpoint[1..],
            &action,
            &record("failures.root"),
            &record("failures.json"),
            &checkpoint,
            &record("state.root"),
            &state
        ]
        .concat()
    );
}

#[test]
#[ignore = "needs strace"]
fn waiting_reads_no_report_twice_and_none_that_it_does_not_wait_for() {
    let node = Node::with_applied("v1");
    crate::fleet::forge(&node, "n3", serde_json::json!({}));
    let calls = trace(
        &node,
        &["fleet", "wait", "--nodes", "n[1-2]", "--timeout", "2s"],
        1,
    );
    let opens = |file: &str| {
        calls
            .iter()
            .filter(|call| name(call) == "openat" && call.contains(&format!("{file}\"")))
            .count()
    };
    assert!(opens(REPORTS) > 1);
    assert_eq!(opens(REPORT), 1);
    assert_eq!(opens("n3.json"), 0);
}

fn strace_with(injection: &str) -> [&str; 6] {
    ["strace", "-f", "-o", "/dev/null", "-e", injection]
}

#[test]
#[ignore = "needs strace"]
fn slow_storage_does_not_keep_a_wait_past_its_timeout() {
    let head = crate::fleet::cluster(0);
    (2..2000).for_each(|number| {
        crate::fleet::forge(&head, &format!("n{number}"), serde_json::json!({}))
    });
    // Every report is good, so a wait that went on to read them all would succeed.
    let slow = strace_with("inject=openat:delay_enter=100000");
    let ran = run(&mut head.command_under(&slow, &["fleet", "wait", "--timeout", "1s", "--json"]))
        .exits(1)
        .complains("Timed out after 1s");
    assert_eq!(
        ran.json(),
        serde_json::json!({
            "format": 1, "version": null, "converged": false, "skipped": false, "nodes": [], "gone": [],
            "left_out": {}, "login_pools": [], "given_up": [], "rollout": null
        })
    );
}

#[test]
#[ignore = "needs strace"]
fn a_slow_listing_does_not_time_out_while_it_makes_progress() {
    let head = Node::with_applied("v1");
    // The kernel returns some 150 such names at a time.
    for number in 0..1000 {
        head.write(&format!("{REPORTS}/n{number:0>190}.json"), "");
    }
    let slow = strace_with("inject=getdents64:delay_enter=700000");
    run(&mut head.command_under(&slow, &["fleet", "--nodes", "n1", "--read-timeout", "4s"]))
        .exits(0);
}
