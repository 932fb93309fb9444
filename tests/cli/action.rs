//! How the action is started, watched and ended.

use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::harness::*;

/// A wrapper that starts the program with every signal ignored.
const IGNORING: [&str; 4] = [
    "sh",
    "-c",
    r#"trap '' HUP INT QUIT TERM USR1; exec "$@" 7>/dev/null"#,
    "sh",
];

#[test]
fn the_action_is_told_the_versions_and_the_attempt() {
    let node = Node::new();
    node.action(r#"echo "$PCLUSTER_UPDATE_PREVIOUS_VERSION>$PCLUSTER_UPDATE_VERSION#$PCLUSTER_UPDATE_ATTEMPT" >>told; [ ! -e fail ]"#);
    node.publish("v1");
    node.check().exits(0);
    node.write("fail", "");
    for version in ["v2", "v2", "v3"] {
        node.publish(version);
        node.check().exits(1);
    }
    node.remove("fail");
    node.check().exits(0);
    node.run(&["--force"]).exits(0);
    assert_eq!(
        node.lines("told"),
        [
            ">v1#1", "v1>v2#1", "v1>v2#2", "v1>v3#1", "v1>v3#2", "v3>v3#1"
        ]
    );
}

#[test]
fn the_action_inherits_no_descriptor_and_no_signal_state() {
    let node = Node::new();
    node.publish("v1");
    node.configure(json!({"action": ["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"]}));
    let ran = run(&mut node.command_under(&IGNORING, &[])).exits(0);
    // Only the first 31 signals: the C library keeps the next two for itself.
    let masks: Vec<_> = ran
        .stdout
        .lines()
        .filter(|line| line.contains("[action] Sig"))
        .collect();
    let mask = |line: &&str| u32::from_str_radix(&line[line.len() - 8..], 16).unwrap() << 1;
    assert_eq!(masks.iter().map(mask).collect::<Vec<_>>(), [0, 0]);

    node.configure(json!({}));
    node.action(BLOCK);
    let tick = node.start_blocked(
        node.command_under(&IGNORING, &["--force"])
            .stdin(std::process::Stdio::piped()),
    );
    let action = procfs::process::Process::new(node.pid("pid")).unwrap();
    assert_eq!(action.stat().unwrap().pgrp, action.pid);
    let target = |fd| std::fs::read_link(format!("/proc/{}/fd/{fd}", action.pid)).ok();
    assert_eq!(target(0), Some("/dev/null".into()));
    assert_eq!((3..10).filter_map(target).count(), 0);
    node.release();
    tick.wait().exits(0);
}

#[test]
fn an_argv_is_passed_as_it_is() {
    let node = Node::new();
    node.action(r#"printf '%s\n' "$@" >arguments"#);
    node.configure(json!({"action": [node.path(ACTION), "two words", "$(id)", "*"]}));
    node.publish("v1");
    node.check().exits(0);
    assert_eq!(node.lines("arguments"), ["two words", "$(id)", "*"]);
}

#[test]
fn the_older_stock_script_is_the_fallback() {
    let node = Node::new();
    node.script(
        "opt/parallelcluster/scripts/cfn-hup-update-action.sh",
        "echo older >>runs",
    );
    node.publish("v1");
    node.check().exits(0);
    node.remove(ACTION);
    node.run(&["--force"]).exits(0);
    assert_eq!(node.runs(), ["v1", "older"]);
}

#[test]
fn an_action_that_cannot_start_fails_in_the_systems_words_and_is_retried() {
    let node = Node::new();
    node.publish("v1");
    node.chmod(ACTION, 0o644);
    node.check().exits(1);
    assert_has(
        &node.read(LOG),
        &format!(
            "could not start: {}: Permission denied",
            node.text_path(ACTION)
        ),
    );
    node.remove(ACTION);
    node.check().exits(1).complains("No such file or directory");
    node.action("");
    node.check().exits(0);
    assert_eq!(node.runs(), ["v1"]);
}

#[test]
fn a_failure_names_the_status_and_the_last_meaningful_line() {
    let node = Node::new();
    node.publish("v1");
    node.action("echo 'no route to host'; echo; echo ------; set -x; exit 7");
    node.check()
        .exits(1)
        .complains("action exited with status 7: no route to host\n");
    node.action("kill -USR1 $$");
    node.check()
        .exits(1)
        .complains("action was killed by SIGUSR1\n");
}

#[test]
fn an_action_past_its_deadline_fails() {
    let node = Node::new();
    node.publish("v1");
    node.action(BLOCK);
    node.run(&["--node-bootstrap-timeout", "100ms"])
        .exits(1)
        .complains("timed out after 100ms");
    node.action(&format!("exec >&- 2>&-; {BLOCK}"));
    node.run(&["--node-bootstrap-timeout", "100ms"])
        .exits(1)
        .complains("timed out after 100ms");
    assert_eq!(node.read(CHECKPOINT), "");
}

#[test]
fn a_group_that_ignores_sigterm_is_killed() {
    let node = Node::new();
    node.publish("v1");
    node.action(&format!(
        "trap '' TERM; sleep 600 & echo $! >child; {BLOCK}"
    ));
    let tick = node.start_blocked(&mut node.command(&["--kill-grace", "100ms"]));
    tick.signal(Signal::SIGTERM).wait().exits(1);
    assert!(!is_alive(node.pid("pid")) && !is_alive(node.pid("child")));
}

#[test]
fn a_request_to_stop_ends_the_action_and_the_update_runs_again() {
    for signal in [Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP] {
        let node = Node::with_applied("v1");
        node.publish("v2");
        node.action(&format!("trap 'echo tidying up; exit 0' TERM; {BLOCK}"));
        let tick = node.start_blocked(&mut node.command_under(&["env", "--default-signal"], &[]));
        tick.signal(signal)
            .wait()
            .exits(1)
            .prints("tidying up")
            .complains(&format!("interrupted by {signal}"));
        assert_eq!(node.read(CHECKPOINT), "");
        node.release();
        node.check().exits(0);
        assert_eq!(node.runs(), ["v2", "v2"]);
    }
}

#[test]
fn under_nohup_a_hangup_does_not_stop_the_update() {
    let node = Node::new();
    node.publish("v1");
    node.action(BLOCK);
    let mut tick =
        node.start_blocked(&mut node.command_under(&["env", "--default-signal", "nohup"], &[]));
    // An action that ends at once could outrun a caught signal, so the kernel is asked instead.
    let status = procfs::process::Process::new(tick.pid())
        .unwrap()
        .status()
        .unwrap();
    assert_eq!((status.sigign & 1, status.sigcgt & 1), (1, 0));
    let tick = tick.signal(Signal::SIGHUP);
    node.release();
    tick.wait().exits(0);
}

#[test]
fn sigchld_may_be_inherited_ignored_or_blocked() {
    for option in ["--ignore-signal=CHLD", "--block-signal=CHLD"] {
        let node = Node::new();
        node.publish("v1");
        // With its output closed, the action is waited for through SIGCHLD.
        node.action("exec >&- 2>&-; sleep 0.1; exit 9");
        run(&mut node.command_under(&["env", option], &[]))
            .exits(1)
            .complains("exited with status 9");
        node.action("");
        run(&mut node.command_under(&["env", option], &[])).exits(0);
    }
}

#[test]
fn a_successful_actions_daemon_lives_on_and_can_print() {
    let node = Node::new();
    node.script(
        "daemon",
        &format!("{BLOCK}; head -c 1000000 /dev/zero && touch printed"),
    );
    node.action("./daemon &");
    node.publish("v1");
    node.check().exits(0);
    node.check().exits(0).prints("up to date");
    node.release();
    wait_until("the daemon has printed", || node.exists("printed"));
}

#[test]
fn a_daemon_that_prints_without_end_does_not_hold_up_the_tick() {
    let node = Node::new();
    node.action("yes & echo $! >daemon");
    node.publish("v1");
    let ran = node.run(&["--quiet"]);
    nix::sys::signal::kill(
        nix::unistd::Pid::from_raw(node.pid("daemon")),
        Signal::SIGKILL,
    )
    .unwrap();
    ran.exits(0);
}

#[test]
fn what_a_failed_action_left_running_is_ended() {
    let node = Node::new();
    node.action("sleep 600 & echo $! >child; exit 1");
    node.publish("v1");
    node.check().exits(1);
    assert!(!is_alive(node.pid("child")));
}

#[test]
fn a_survivor_is_ended_whatever_else_the_tick_decides() {
    for (trigger, code) in [("", 0), ("not\na version", 3)] {
        let node = Node::new();
        node.start_applying("v1").kill();
        assert!(is_alive(node.pid("pid")));
        node.publish(trigger);
        node.check().exits(code).prints("Ending process group");
        assert!(!is_alive(node.pid("pid")));
    }
}

#[test]
fn a_survivor_without_its_leader_is_gone_before_the_next_action_starts() {
    let node = Node::new();
    node.publish("v1");
    node.action(&format!(
        "trap '' TERM; sleep 600 & echo $! >child; {BLOCK}"
    ));
    node.start_blocked(&mut node.command(&[])).kill();
    node.release();
    wait_until("the leader has exited", || !is_alive(node.pid("pid")));
    node.action(r#"! grep -qs 'State:.[^ZX]' "/proc/$(cat child)/status""#);
    node.run(&["--kill-grace", "100ms"])
        .exits(0)
        .prints("Ending process group");
}

#[test]
fn a_process_that_reuses_the_id_is_never_signalled() {
    let mut bystander = Running::start(Command::new("sleep").arg("600").process_group(0));
    let stat = procfs::process::Process::new(bystander.child().id() as i32)
        .unwrap()
        .stat()
        .unwrap();
    let differences = [
        ("start_ticks", json!(stat.starttime - 1)),
        ("boot_id", json!("earlier")),
        ("session", json!(-1)),
    ];
    for (key, value) in differences {
        let node = Node::new();
        node.start_applying("v1").kill();
        node.release();
        node.edit(STATE, |state| {
            let group = &mut state["action_group"];
            (group["pid"], group["start_ticks"]) = (json!(stat.pid), json!(stat.starttime));
            group[key] = value;
        });
        node.check().exits(0);
        assert!(is_alive(stat.pid), "{key}");
    }
}
