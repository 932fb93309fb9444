//! What an ordinary user can do on a node that root runs.

use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::cookbook::Cookbook;
use crate::harness::*;

pub fn as_nobody(node: &Node, arguments: &[&str]) -> Ran {
    assert!(nix::unistd::geteuid().is_root(), "this test needs root");
    // The build directory may be closed to other users.
    run(Command::new("install")
        .args(["-m755", PROGRAM])
        .arg(node.path("program")))
    .exits(0);
    run(Command::new(node.path("program"))
        .arg("--root")
        .arg(node.path(""))
        .args(arguments)
        .uid(65534)
        .gid(65534))
}

/// Runs the program that [`as_nobody`] has installed. The limit counts every process of `uid`.
fn with_process_limit(node: &Node, uid: u32, limit: u32, argument: &str) -> Ran {
    run(Command::new("prlimit")
        .arg(format!("--nproc={limit}"))
        .arg(node.path("program"))
        .arg("--root")
        .arg(node.path(""))
        .arg(argument)
        .uid(uid))
}

#[test]
#[ignore = "needs root"]
fn an_ordinary_user_can_look_but_is_told_to_use_sudo_for_the_rest() {
    let node = Node::with_applied("v1");
    as_nobody(&node, &["--dry-run"]).exits(0);
    as_nobody(&node, &["fleet"]).exits(0);
    as_nobody(&node, &["doctor"])
        .exits(0)
        .prints("run `doctor` as root");
    for command in ["check", "pause"] {
        as_nobody(&node, &[command])
            .exits(4)
            .complains("Permission denied")
            .complains("needs root");
    }
    let _tick = node.start_applying("v2");
    as_nobody(&node, &["status"])
        .exits(1)
        .prints("n1: applying");
    node.chmod(TRIGGER, 0o600);
    as_nobody(&node, &["status"])
        .exits(3)
        .prints("Permission denied");
}

#[test]
#[ignore = "needs root"]
fn status_sees_the_action_when_proc_hides_other_users() {
    let node = Node::new();
    let _tick = node.start_applying("v1");
    let _hidden = super::Mounted::new("/proc".into(), "proc", "hidepid=2");
    as_nobody(&node, &["status"])
        .exits(1)
        .prints("n1: applying");
}

#[test]
#[ignore = "needs root"]
fn doctor_finds_an_action_that_an_ordinary_user_owns() {
    let node = Node::new();
    std::os::unix::fs::chown(node.path(ACTION), Some(65534), None).expect("this test needs root");
    node.run(&["doctor"])
        .exits(1)
        .prints("belongs to uid 65534");
}

#[test]
#[ignore = "needs root"]
fn the_action_gets_normal_priority() {
    let node = Node::new();
    node.publish("v1");
    node.action("nice; chrt -p $$");
    run(&mut node.command_under(&["nice", "-n19", "chrt", "--idle", "0"], &[]))
        .exits(0)
        .prints("[action] 0\n")
        .prints("SCHED_OTHER");
}

#[test]
#[ignore = "needs root"]
fn a_lack_of_processes_is_not_blamed_on_shared_storage() {
    let node = Node::with_applied("v1");
    as_nobody(&node, &["--dry-run"]).exits(0);
    with_process_limit(&node, 65534, 1, "--dry-run")
        .exits(4)
        .complains("this node has run out of processes");
}

#[test]
#[ignore = "needs root"]
fn a_report_that_a_user_can_have_forged_is_not_believed() {
    let node = Node::with_applied("v1");
    node.chmod(REPORTS, 0o777);
    node.run(&["doctor"])
        .exits(1)
        .prints("any user can write to");
    node.run(&["fleet"]).exits(0);
    std::os::unix::fs::chown(node.path(REPORT), Some(54321), None).unwrap();
    node.run(&["fleet"])
        .exits(1)
        .prints("1 unreadable  n1  an ordinary user");
}

#[test]
#[ignore = "needs root"]
fn a_user_who_copies_the_mark_is_left_alone_and_holds_no_retry() {
    let node = Node::new();
    node.configure(serde_json::json!({"action_runs_chef": true, "kill_grace": "100ms"}));
    node.action(&format!("{BLOCK}; exit 1"));
    node.publish("v1");
    let tick = node.start_blocked(&mut node.command(&[]));
    let limits = procfs::process::Process::new(node.pid("pid"))
        .unwrap()
        .limits()
        .unwrap();
    let procfs::process::LimitValue::Value(mark) = limits.max_file_locks.soft_limit else {
        panic!("no mark")
    };
    let mut user = Running::start(
        Command::new("prlimit")
            .args([&format!("--locks={mark}:"), "setsid", "sleep", "600"])
            .uid(65534),
    );
    let pid = user.pid();
    wait_until("it has the mark", || {
        std::fs::read_to_string(format!("/proc/{pid}/comm")).unwrap() == "sleep\n"
    });
    node.release();
    tick.wait().exits(1);
    node.check().exits(1).prints("Attempt 2");
    assert!(is_alive(pid));
}

#[test]
#[ignore = "needs root"]
fn fleet_reads_every_report_when_it_can_have_no_thread() {
    let node = Node::with_applied("v1");
    (0..400).for_each(|number| {
        crate::fleet::forge(&node, &format!("m{number}"), serde_json::json!({}))
    });
    as_nobody(&node, &["fleet"]).exits(0);
    // A user of its own, so that the limit counts the program and its worker alone.
    with_process_limit(&node, 61234, 2, "fleet")
        .exits(0)
        .prints("401 of 401");
}

#[test]
#[ignore = "needs root"]
fn a_mount_that_a_user_cannot_ask_is_not_called_hung() {
    let node = Cookbook::applied(false, &vec![("fs-a", "/a/home"), ("fs-b", "/b")]);
    node.chmod("a", 0o700);
    as_nobody(&node, &["mounts"]).exits(0).prints("/a/home");
    node.chmod("a", 0o755);
    // Mounts are asked side by side, and this limit leaves a worker for the first alone.
    with_process_limit(&node, 61235, 2, "mounts")
        .exits(0)
        .prints("/b");
}
