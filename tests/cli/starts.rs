//! The one way to start work: what holds an update or a mend at the last moment, and the prolog's side of that.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::cookbook::*;
use crate::harness::*;
use crate::slurm::{IDLE, hook, prolog, with_slurm};

fn in_slurm(storage: &Storage) -> Cookbook {
    let node = Cookbook::boot_in_table(with_slurm(Node::new()), false, storage);
    node.write("state", IDLE);
    node.check().exits(0);
    node
}

/// Its next Chef run leaves the swap of /a to the mend.
fn about_to_owe() -> Cookbook {
    let node = in_slurm(&vec![("fs-a", "/a")]);
    node.update("v2", &vec![("fs-b", "/a")], MANAGED);
    node
}

fn block_in_sinfo(node: &Node) {
    node.script("opt/slurm/bin/sinfo", &format!("{BLOCK}; cat state"));
}

fn block_after_chef(node: &Node) {
    node.executable(ACTION, &(node.read(ACTION) + BLOCK));
}

#[test]
fn no_mend_follows_sigterm() {
    for block in [block_after_chef, block_in_sinfo] {
        let node = about_to_owe();
        block(&node);
        let tick = node
            .start_blocked(&mut node.command(&[]))
            .signal(Signal::SIGTERM);
        node.release();
        assert!(!tick.wait().stdout.contains("Mending"));
        assert_eq!(node.mounted(), ["/a fs-a"]);
        assert_ends_with(&node, &vec![("fs-b", "/a")]);
    }
}

#[test]
fn no_mend_starts_after_a_pause_has_returned() {
    let node = about_to_owe();
    block_in_sinfo(&node);
    let tick = node.start_blocked(&mut node.command(&[]));
    assert!(!node.run(&["pause"]).exits(0).stderr.contains("goes on"));
    node.release();
    tick.wait().exits(0).prints("the mend is paused");
    assert_eq!(
        (node.calls().len(), &node.json(REPORT)["state"]),
        (0, &json!("paused"))
    );
}

#[test]
fn no_mend_starts_for_a_version_that_was_rolled_back() {
    for block in [block_after_chef, block_in_sinfo] {
        let node = about_to_owe();
        block(&node);
        let tick = node.start_blocked(&mut node.command(&[]));
        node.update("v1", &vec![("fs-a", "/a")], MANAGED);
        node.release();
        assert!(!tick.wait().exits(0).stdout.contains("Mending"));
        assert_ends_with(&node, &vec![("fs-a", "/a")]);
        assert!(node.calls().is_empty());
    }
}

#[test]
fn a_start_that_is_held_changes_nothing() {
    let holds: [fn(&Cookbook); 3] = [
        |node| node.publish("v1"),
        |node| drop(node.run(&["pause"]).exits(0)),
        |node| node.set_job(true),
    ];
    for hold in holds {
        let node = in_slurm(&vec![]);
        node.set(json!({"during_jobs": "wait", "restore_before_retry": [node.path("saved")]}));
        node.update("v2", &vec![("fs-b", "/b")], EXISTING);
        node.fault("mount[/b] fail");
        node.check().exits(1);
        // A retry would remove this, and rewrite the mapping.
        node.write("saved", "changed");
        block_in_sinfo(&node);
        let files = || {
            [
                STATE,
                CHECKPOINT,
                MAPPING,
                FSTAB,
                "saved",
                "runs",
                &format!("{RECORDS}/saved-files.json"),
            ]
            .map(|file| node.snapshot(file))
        };
        let before = files();
        let tick = node.start_blocked(&mut node.command(&[]));
        hold(&node);
        node.release();
        tick.wait().exits(0);
        assert_eq!(files(), before);
    }
}

#[test]
fn a_mend_gives_way_to_a_new_version_and_has_not_failed() {
    for is_cut_off in [true, false] {
        let node = in_slurm(&vec![]);
        node.update("v2", &vec![("fs-b", "/b"), ("fs-c", "/c")], MANAGED);
        node.fault("mount[/b] hang");
        let tick = node.start_blocked(&mut node.command(&[]));
        node.run(&["pause"])
            .exits(0)
            .complains("the mend that is under way goes on");
        node.run(&["resume"]).exits(0);
        node.update("v3", &vec![], MANAGED);
        if !is_cut_off {
            node.release();
        }
        tick.wait().exits(0).prints(if is_cut_off {
            "The mend was stopped, because v3 has been published"
        } else {
            "leaving /c, because v3"
        });
        assert!(!is_alive(node.pid("pid")) && !node.exists("c/id"));
        assert_keys(
            &node.status(),
            json!({"state": "pending", "failure_kind": null, "recent_failures": []}),
        );
        assert_ends_with(&node, &vec![]);
    }
}

#[test]
fn a_mend_does_not_forgive_a_damaged_record() {
    for damage in [
        "{",
        r#"{"format": 1, "applied_version": "v1", "mounts": {"owed": 7}}"#,
    ] {
        let node = in_slurm(&vec![("fs-a", "/a")]);
        node.lose("/a");
        node.write(STATE, damage);
        node.run(&["mounts", "mend"]).exits(0);
        node.check().exits(0).prints("never finished");
        assert!(!node.check().exits(0).stdout.contains("Attempt"));
    }
}

#[test]
fn the_prolog_admits_a_node_that_has_the_version_whatever_stopped_an_earlier_tick() {
    let node = with_slurm(Node::with_applied("v1"));
    node.configure(json!({"restore_before_retry": [node.path("etc")]}));
    node.publish("v2");
    node.check().exits(4);
    node.publish("v1");
    assert_eq!(prolog(&node, 1).exits(0).stderr, "");
}

/// Starts a tick that mends, and returns once `program`, with this body, blocks in that mend.
fn start_mend(node: &Cookbook, storage: &Storage, program: &str, body: &str) -> Running {
    node.script(program, &format!("PATH=/usr/bin:/bin; {body}"));
    node.update("v2", storage, MANAGED);
    node.start_blocked(&mut node.command(&[]))
}

#[test]
fn the_prolog_waits_for_a_mend_although_no_mount_is_missing_at_that_moment() {
    let wanted = vec![("fs-h", "/data/home")];
    let about_to_move_it_aside = (
        vec![("fs-p", "/data"), wanted[0]],
        "usr/bin/umount",
        format!(r#"{BLOCK}; "$FIXTURES/chef/kernel" umount "$2""#),
    );
    let still_mounting_it = (
        vec![],
        "usr/bin/cinc-client",
        format!(r#""$FIXTURES/chef/cinc-client" "$@"; [ ! -e data/home/id ] || {{ {BLOCK}; }}"#),
    );
    for (before, program, body) in [about_to_move_it_aside, still_mounting_it] {
        let node = in_slurm(&before);
        let tick = start_mend(&node, &wanted, program, &body);
        let waiting = Running::start(&mut hook(&node, 1, &["prolog"]));
        wait_until("it waits", || node.read(LOG).contains("Job 1 waits"));
        node.release();
        assert_eq!(waiting.wait().exits(0).stderr, "");
        assert_eq!(node.mounted(), as_mounts(&wanted));
        tick.wait().exits(0);
    }
}

#[test]
fn a_mend_that_hangs_delays_a_job_only_until_the_prologs_timeout() {
    let node = in_slurm(&vec![("fs-a", "/a")]);
    let _tick = start_mend(&node, &vec![("fs-b", "/a")], "usr/bin/umount", BLOCK);
    run(&mut hook(&node, 1, &["prolog", "--timeout", "5s"]))
        .exits(0)
        .complains("a mend is still running after 5s");
}

#[test]
fn the_prolog_passes_a_mend_that_only_unmounts_what_is_no_longer_wanted() {
    let kept = vec![("fs-a", "/a")];
    let node = in_slurm(&vec![kept[0], ("fs-p", "/old")]);
    let _tick = start_mend(&node, &kept, "usr/bin/umount", BLOCK);
    assert_eq!(prolog(&node, 1).exits(0).stderr, "");
    assert!(!node.read(LOG).contains("Job 1 waits"));
}

#[test]
fn the_prolog_neither_gives_up_nor_refuses_while_another_run_has_the_lock() {
    for has_failed in [false, true] {
        let node = with_slurm(Node::with_applied("v1"));
        node.publish("v2");
        if has_failed {
            node.action(DENIED);
            node.check().exits(1);
            node.action("");
        }
        let lock = std::fs::File::open(node.path(LOCK)).unwrap();
        lock.lock().unwrap();
        let waiting = Running::start(&mut hook(&node, 1, &["prolog"]));
        wait_until("it waits", || node.read(LOG).contains("Job 1 waits"));
        // The lock stays taken until a second prolog has answered, by when the first would have.
        run(&mut hook(&node, 2, &["prolog", "--timeout", "2s"]));
        lock.unlock().unwrap();
        assert_eq!(waiting.wait().exits(0).stderr, "");
        assert_eq!(node.read(CHECKPOINT).trim(), "v2");
    }
}

#[test]
fn a_second_jobs_prolog_updates_nothing_under_a_long_first_job() {
    let node = with_slurm(Node::with_applied("v1"));
    node.configure(json!({"during_jobs": "wait"}));
    prolog(&node, 1).exits(0);
    node.backdate(&format!("{JOBS}/1"), 24 * 3600);
    node.publish("v2");
    node.check().exits(0).prints("held by a running job");
    prolog(&node, 2).exits(0);
    assert_eq!(
        (node.runs().len(), node.list(JOBS)),
        (0, vec!["1".into(), "2".into()])
    );
}

#[test]
#[cfg_attr(not(feature = "failpoints"), ignore = "needs --features failpoints")]
fn the_prolog_and_a_pause_see_a_tick_that_has_passed_its_last_check_and_recorded_nothing() {
    let node = with_slurm(Node::with_applied("v1"));
    let mut command = node.command(&["--force"]);
    command
        .env("PCLUSTER_FAILPOINT_TRACE", node.path("trace"))
        .env("PCLUSTER_FAILPOINT", "stop 1 write update_checkpoint");
    let mut tick = Running::start(&mut command);
    wait_until("the tick is stopped", || is_stopped(tick.pid()));
    node.run(&["pause"]).exits(0).complains("is just starting");
    node.run(&["resume"]).exits(0);
    let waiting = Running::start(&mut hook(&node, 1, &["prolog"]));
    wait_until("the prolog waits", || {
        node.read(LOG).contains("Job 1 waits")
    });
    let tick = tick.signal(Signal::SIGCONT);
    waiting.wait().exits(0);
    assert_eq!(node.runs(), ["v1"]);
    tick.wait().exits(0);
}

#[test]
#[cfg_attr(not(feature = "failpoints"), ignore = "needs --features failpoints")]
fn a_tick_sees_a_job_that_was_noted_after_it_asked_slurm() {
    let cluster = crate::rollout::Cluster::new(1);
    let node = &cluster.nodes[0];
    node.configure(json!({"during_jobs": "wait"}));
    let _driver = cluster.start(&[]);
    node.check().exits(0);
    cluster.await_released("n1");
    // A node that a rollout admits writes its report between that question and its claim.
    let mut command = node.command(&[]);
    command
        .env("PCLUSTER_FAILPOINT_TRACE", node.path("trace"))
        .env("PCLUSTER_FAILPOINT", "stop 1 remove last-report.json");
    let mut tick = Running::start(&mut command);
    wait_until("the tick is stopped", || is_stopped(tick.pid()));
    node.write(&format!("{JOBS}/1"), "");
    tick.signal(Signal::SIGCONT)
        .wait()
        .exits(0)
        .prints("held by a running job");
    assert_eq!(node.runs(), ["v1"]);
}

#[test]
fn of_a_prolog_and_a_tick_that_race_one_always_sees_the_other() {
    let node = with_slurm(Node::with_applied("v1"));
    node.script(
        "opt/slurm/bin/sinfo",
        &format!("[ -e {JOBS}/1 ] && cat state || echo '{IDLE}'"),
    );
    node.configure(json!({"during_jobs": "wait", "report": false}));
    // The loop keeps the action busy for long enough to meet a job that starts beside it.
    node.action("for _ in 1 2 3 4 5 6 7 8; do ls job-runs >>overlaps 2>/dev/null; done; true");
    for round in 0..60 {
        let tick = Running::start(&mut node.command(&["--force"]));
        // Each of these moves the prolog a little later into the tick.
        (0..round % 6).for_each(|_| drop(node.run(&["--version"])));
        assert_eq!(prolog(&node, 1).exits(0).stderr, "");
        node.write("job-runs", "");
        tick.wait();
        node.remove("job-runs");
        run(&mut hook(&node, 1, &["epilog"])).exits(0);
    }
    assert_eq!(node.lines("overlaps"), [""; 0]);
    assert!(!node.runs().is_empty(), "no tick ever won");
}
