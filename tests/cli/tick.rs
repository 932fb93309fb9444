//! The decision table.

use nix::sys::signal::Signal;

use crate::harness::*;

#[test]
fn a_new_version_runs_once_and_so_does_a_rollback() {
    let node = Node::new();
    for version in ["v1", "v2", "v1"] {
        node.publish(version);
        node.check()
            .exits(0)
            .prints("the trigger differs from the checkpoint");
        node.run(&[]).exits(0).prints("up to date");
        assert_eq!(node.read(CHECKPOINT), format!("{version}\n"));
    }
    assert_eq!(node.runs(), ["v1", "v2", "v1"]);
}

#[test]
fn an_absent_or_blank_trigger_touches_no_checkpoint() {
    let node = Node::new();
    node.check()
        .exits(0)
        .prints("does not exist")
        .prints("nothing is published");
    for blank in ["", "\n", " \r\n\r\n", "\u{feff}"] {
        node.publish(blank);
        node.run(&["--force"])
            .exits(0)
            .prints("nothing is published");
    }
    assert!(!node.exists(CHECKPOINT) && node.runs().is_empty());
}

#[test]
fn the_shared_directory_is_never_created() {
    let node = Node::new();
    node.remove(SHARED);
    node.check().exits(0);
    node.run(&["publish", "v1"])
        .exits(3)
        .complains("No such file or directory");
    assert!(!node.exists(SHARED));
}

#[test]
fn the_way_an_editor_saves_a_file_starts_no_update() {
    let node = Node::new();
    let forms = ["v1", "v1\n", "v1\r\n", "\u{feff}v1\r\n", "\n\n  v1\t\n\n"];
    for trigger in forms {
        for checkpoint in forms {
            node.publish(trigger);
            node.write(CHECKPOINT, checkpoint);
            node.check().exits(0).prints("up to date with v1\n");
        }
    }
    assert!(node.runs().is_empty());
}

#[test]
fn a_version_never_reaches_a_shell() {
    let node = Node::new();
    let version = format!(
        "$(touch {0}) `touch {0}`; ../x %s \\n '\"",
        node.text_path("owned")
    );
    node.publish(&version);
    node.check().exits(0);
    assert_eq!(node.runs(), [version]);
    assert!(!node.exists("owned"));
}

#[test]
fn a_trigger_that_is_not_a_version_exits_3_with_the_cause() {
    let node = Node::with_applied("v1");
    for (content, cause) in [
        (b"a\nb".to_vec(), "more than one line"),
        (b"a\x1b[2J".to_vec(), "control character"),
        (b"\xff\xfev\x001\x00".to_vec(), "not UTF-8"),
        (vec![b'x'; 1025], "longer than 1024 bytes"),
        ([&b"v2"[..], &[b' '; 65536]].concat(), "larger than 64 KiB"),
    ] {
        node.publish(content);
        node.check()
            .exits(3)
            .complains(&node.text_path(TRIGGER))
            .complains(cause);
    }
    assert_eq!(node.read(CHECKPOINT), "v1\n");
    assert!(node.runs().is_empty());
}

#[test]
fn a_trigger_that_is_not_a_file_is_never_called_absent() {
    let node = Node::new();
    node.mkfifo(TRIGGER);
    node.check().exits(3).complains("not a regular file");
    node.remove(TRIGGER);
    node.mkdir(TRIGGER);
    node.check().exits(3).complains("not a regular file");
    node.remove(TRIGGER);
    std::os::unix::fs::symlink("nowhere", node.path(TRIGGER)).unwrap();
    node.check().exits(3).complains("symbolic link to nothing");
    assert!(!node.read(LOG).contains("does not exist"));
}

#[test]
fn a_garbage_checkpoint_runs_the_action() {
    let node = Node::with_applied("v1");
    for garbage in [vec![0xff; 9], b"v1\nv1".to_vec(), vec![0; 100_000]] {
        node.write(CHECKPOINT, garbage);
        node.check().exits(0).prints("Checkpoint holds no version");
    }
    assert_eq!(node.runs().len(), 3);
}

#[test]
fn an_unreadable_checkpoint_exits_4() {
    let node = Node::new();
    node.publish("v1");
    node.mkfifo(CHECKPOINT);
    node.check().exits(4).complains(&node.text_path(CHECKPOINT));
    assert!(node.runs().is_empty());
}

#[test]
fn the_checkpoint_is_written_before_the_action_runs() {
    let node = Node::new();
    node.action(&format!("cp {CHECKPOINT} seen"));
    node.publish("v1");
    node.check().exits(0);
    assert_eq!(node.read("seen"), "v1\n");
}

#[test]
fn modes_do_not_depend_on_the_umask() {
    let node = Node::new();
    node.publish("v1");
    node.write(LOCK, "");
    run(&mut node.command_under(&["sh", "-c", r#"umask 077; exec "$@""#, "sh"], &[])).exits(0);
    let saved = format!("{RECORDS}/saved-files.json");
    let files = [
        CHECKPOINT, LOG, STATE, REPORT, RECORDS, REPORTS, LOCK, &saved,
    ];
    assert_eq!(
        files.map(|file| node.mode(file)),
        [0o644, 0o600, 0o644, 0o644, 0o755, 0o755, 0o600, 0o600]
    );
}

#[test]
fn a_second_run_exits_5_and_starts_nothing() {
    let node = Node::new();
    let first = node.start_applying("v1");
    node.publish("v2");
    node.run(&["--force"])
        .exits(5)
        .prints("another run holds the lock");
    node.run(&["--dry-run"])
        .exits(0)
        .prints("another run is applying v1");
    node.release();
    first.wait().exits(0);
    node.check().exits(0);
    assert_eq!(node.runs(), ["v1", "v2"]);
}

#[test]
fn simultaneous_ticks_run_the_action_once() {
    let node = Node::new();
    node.publish("v1");
    let ticks: Vec<_> = (0..12)
        .map(|_| Running::start(&mut node.command(&[])))
        .collect();
    assert!(
        ticks
            .into_iter()
            .all(|tick| [0, 5].contains(&tick.wait().code))
    );
    assert_eq!(node.runs(), ["v1"]);
}

#[test]
fn a_dry_run_only_prints() {
    let node = Node::new();
    node.publish("v1");
    node.configure(serde_json::json!({"metrics_file": node.path("metrics.prom")}));
    let before = node.snapshot("");
    node.run(&["--dry-run"])
        .exits(0)
        .prints("Decision: run the action for v1");
    node.run(&["--dry-run", "check", "--force"])
        .exits(0)
        .prints("--force was given");
    node.run(&["--dry-run", "publish", "v2"]).exits(2);
    assert_eq!(node.snapshot(""), before);
}

#[test]
fn force_runs_an_applied_version_again() {
    let node = Node::with_applied("v1");
    node.run(&["check", "--force"]).exits(0);
    assert_eq!(node.runs(), ["v1"]);
}

#[test]
fn a_head_node_neither_runs_nor_reports() {
    let head = Node::head();
    head.check().exits(2).complains("head node");
    head.publish("v1");
    head.check().exits(2).complains("head node");
    head.run(&["--dry-run"]).exits(2);
    assert!(head.runs().is_empty() && !head.exists(REPORTS) && !head.exists(CHECKPOINT));
}

#[test]
fn a_version_that_the_stock_script_applied_counts() {
    let node = Node::new();
    node.start_applying("v1")
        .signal(Signal::SIGTERM)
        .wait()
        .exits(1);
    node.write(CHECKPOINT, "v1\n");
    node.check().exits(0).prints("up to date");
    assert_eq!(node.status()["applied_version"], "v1");
}
