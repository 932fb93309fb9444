//! A FUSE mount that takes every request and answers none. A process that waits for such an answer
//! survives SIGKILL, as one on a hard NFS mount can.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread::JoinHandle;

use nix::poll::{PollFd, PollFlags, poll};
use serde_json::json;

use super::Mounted;
use crate::harness::*;

const INIT: u32 = 26;

struct HungMount {
    _mounted: Mounted,
    stop: Arc<AtomicBool>,
    requests: Arc<AtomicUsize>,
    server: Option<JoinHandle<()>>,
}

impl HungMount {
    fn over(node: &Node, directory: &str) -> Self {
        node.mkdir(directory);
        let mut options = File::options();
        let flags = std::os::unix::fs::OpenOptionsExt::custom_flags(
            options.read(true).write(true),
            nix::libc::O_NONBLOCK,
        );
        let device = flags.open("/dev/fuse").expect("this test needs root");
        let options = format!(
            "fd={},rootmode=40755,user_id=0,group_id=0",
            device.as_raw_fd()
        );
        let _mounted = Mounted::new(node.path(directory), "fuse", &options);
        let (stop, requests) = (
            Arc::new(AtomicBool::new(false)),
            Arc::new(AtomicUsize::new(0)),
        );
        let shared = (Arc::clone(&stop), Arc::clone(&requests));
        let server = Some(std::thread::spawn(move || {
            serve(device, &shared.0, &shared.1)
        }));
        Self {
            _mounted,
            stop,
            requests,
            server,
        }
    }
}

/// Closing the device fails every request, which frees whoever is stuck.
impl Drop for HungMount {
    fn drop(&mut self) {
        self.stop.store(true, SeqCst);
        self.server.take().unwrap().join().unwrap();
    }
}

fn serve(mut device: File, stop: &AtomicBool, requests: &AtomicUsize) {
    let mut request = vec![0; 2 << 20];
    // A program that hangs is let go in the end, so that its test fails.
    let started = std::time::Instant::now();
    while !stop.load(SeqCst) && started.elapsed().as_secs() < 90 {
        poll(&mut [PollFd::new(device.as_fd(), PollFlags::POLLIN)], 20u8).unwrap();
        if device.read(&mut request).is_err() {
            continue;
        }
        if request[4..8] == INIT.to_ne_bytes() {
            // Length, no error, the request's id; then protocol 7.22 with no options.
            let words = |words: &[u32]| {
                words
                    .iter()
                    .flat_map(|word| word.to_ne_bytes())
                    .collect::<Vec<_>>()
            };
            let answer = [
                words(&[40, 0]),
                request[8..16].to_vec(),
                words(&[7, 22, 0, 0, 0, 4096]),
            ]
            .concat();
            device.write_all(&answer).unwrap();
        } else {
            requests.fetch_add(1, SeqCst);
        }
    }
}

/// The outer `timeout` is the promise under test: the read timeout, plus one second.
fn within_limit(node: &Node, arguments: &[&str]) -> Ran {
    let arguments = [&["--read-timeout", "500ms"], arguments].concat();
    run(&mut node.command_under(&["timeout", "1.5"], &arguments))
}

#[test]
#[ignore = "needs root"]
fn every_command_gives_up_on_hung_storage_and_closes_its_pipes() {
    let node = Node::with_applied("v1");
    let hung = HungMount::over(&node, SHARED);
    for arguments in [
        &["check"][..],
        &["check"],
        &["--dry-run"],
        &["publish", "v2"],
        &["fleet"],
        &["fleet", "wait"],
        &["fleet", "prune", "--older-than", "1h"],
    ] {
        within_limit(&node, arguments)
            .exits(3)
            .complains("timed out after 500ms");
    }
    within_limit(&node, &["doctor"])
        .exits(1)
        .prints("timed out after 500ms");
    assert_keys(
        &within_limit(&node, &["status", "--json"]).exits(3).json(),
        json!({"state": "unknown", "applied_version": "v1"}),
    );
    assert!(!node.read(LOG).contains("update_trigger does not exist"));

    // The stuck reader of the first tick is still there, and must not be in the way.
    node.write("other/trigger", "v2");
    node.run(&["--trigger-file", &node.text_path("other/trigger")])
        .exits(0);
    assert_eq!(node.runs(), ["v2"]);
    drop(hung);
}

#[test]
#[ignore = "needs root"]
fn a_hung_checkpoint_exits_4() {
    let node = Node::new();
    node.publish("v1");
    node.configure(json!({"checkpoint_file": node.path("hung/checkpoint"), "report": false}));
    let _hung = HungMount::over(&node, "hung");
    within_limit(&node, &[])
        .exits(4)
        .complains("timed out after 500ms");
}

#[test]
#[ignore = "needs root"]
fn hung_reports_do_not_hold_up_the_action() {
    let node = Node::new();
    let hung = HungMount::over(&node, REPORTS);
    node.publish("v1");
    node.action(BLOCK);
    let tick = node.start_blocked(&mut node.command(&["--read-timeout", "1h"]));
    drop(hung);
    node.release();
    tick.wait().exits(0);

    let _hung = HungMount::over(&node, REPORTS);
    node.run(&["--force", "--read-timeout", "500ms"])
        .exits(0)
        .prints("n1.json: timed out");
}

#[test]
#[ignore = "needs root"]
fn hung_dna_files_fail_the_builtin_action_and_leave_no_survivor() {
    let node = crate::builtin::node_of_type("compute");
    node.publish("v1");
    let _hung = HungMount::over(&node, &format!("{SHARED}/dna"));
    for attempt in ["Attempt 1:", "Attempt 2:"] {
        node.run(&["--read-timeout", "500ms"])
            .exits(1)
            .prints(attempt)
            .complains("-dna.json: timed out");
    }
}

#[test]
#[ignore = "needs root"]
fn nothing_starts_while_a_survivor_cannot_be_killed() {
    let node = Node::new();
    let hung = HungMount::over(&node, "hung");
    node.publish("v1");
    // The program itself is on the hung mount, so not even its `exec` returns.
    let tick = Running::start(&mut node.command(&[
        "--kill-grace",
        "100ms",
        "--action",
        &node.text_path("hung/action"),
    ]));
    wait_until("the action is stuck", || hung.requests.load(SeqCst) > 0);
    tick.signal(nix::sys::signal::Signal::SIGTERM)
        .wait()
        .exits(1);
    node.run(&["--kill-grace", "100ms", "--force"])
        .exits(1)
        .complains("cannot be killed");
    node.run(&["fleet"]).prints("cannot be killed");
    assert!(node.runs().is_empty());
    drop(hung);
    node.check().exits(0);
    assert_eq!(node.runs(), ["v1"]);
}

#[test]
#[ignore = "needs root"]
fn a_file_to_restore_on_a_hung_mount_exits_4() {
    let node = Node::new();
    node.publish("v1");
    node.configure(json!({"restore_before_retry": [node.path("hung/file")]}));
    let _hung = HungMount::over(&node, "hung");
    for _ in 0..2 {
        within_limit(&node, &[])
            .exits(4)
            .complains("hung/file: timed out");
    }
}

#[test]
#[ignore = "needs root"]
fn stuck_readers_do_not_pile_up_and_do_not_outlast_a_fresh_mount() {
    let node = Node::with_applied("v1");
    let _hung = HungMount::over(&node, SHARED);
    for _ in 0..8 {
        within_limit(&node, &[])
            .exits(3)
            .complains("timed out after 500ms");
    }
    let is_ours = |it: &procfs::process::Process| {
        it.cmdline()
            .is_ok_and(|words| words.contains(&node.text_path("")))
    };
    assert_eq!(
        procfs::process::all_processes()
            .unwrap()
            .flatten()
            .filter(is_ours)
            .count(),
        3
    );
    nix::mount::umount2(&node.path(SHARED), nix::mount::MntFlags::MNT_DETACH).unwrap();
    node.check().exits(0);
}

#[test]
#[ignore = "needs root"]
fn a_pause_that_is_given_while_a_tick_reads_holds_the_action() {
    let node = Node::with_applied("v1");
    node.publish("v2");
    // A lease makes the reader's `open` wait until it is given up.
    let script = "import fcntl, signal, sys; signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGIO]); f = open(sys.argv[1]); \
                  fcntl.fcntl(f, fcntl.F_SETLEASE, fcntl.F_WRLCK); print(flush=True); signal.sigwait([signal.SIGIO]); print(flush=True); signal.pause()";
    let mut lease = Running::start(
        std::process::Command::new("python3")
            .args(["-c", script])
            .arg(node.path(TRIGGER))
            .stdout(std::process::Stdio::piped()),
    );
    let mut steps = lease.child().stdout.take().unwrap();
    steps.read_exact(&mut [0]).unwrap();
    let tick = Running::start(&mut node.command(&[]));
    steps.read_exact(&mut [0]).unwrap();
    node.run(&["pause"]).exits(0);
    drop(lease);
    tick.wait().exits(0).prints("because updates are paused");
    assert_eq!(
        (node.runs().len(), node.read(CHECKPOINT).as_str()),
        (0, "v1\n")
    );
    assert_keys(
        &node.json(REPORT),
        json!({"state": "paused", "held_by": "pause", "attempts": 0}),
    );
}

#[test]
#[ignore = "needs root and FUSE"]
fn an_unmount_that_is_stuck_in_the_kernel_holds_up_no_update_but_keeps_mends_away() {
    use crate::cookbook::*;
    let node = Cookbook::applied(false, &vec![("fs-a", "/a")]);
    let hung = HungMount::over(&node, "deleted");
    node.set(json!({"read_timeout": "1s"}));
    let umount = node.read("usr/bin/umount");
    node.script(
        "usr/bin/umount",
        "echo $$ >>umounts; read -r _ <deleted/file",
    );
    node.update("v2", &vec![("fs-b", "/a")], MANAGED);
    node.check().exits(1).complains("umount timed out");
    node.check().exits(1).complains("is stuck there");
    assert!(is_alive(node.pid("umounts")));
    let v3 = vec![("fs-b", "/a"), ("fs-c", "/c")];
    node.update("v3", &v3, EXISTING);
    node.check().prints("v3 is applied");
    drop(hung);
    wait_until("it has ended", || !is_alive(node.pid("umounts")));
    node.script("usr/bin/umount", &umount);
    assert_ends_with(&node, &v3);
}
