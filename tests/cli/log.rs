//! The log, and the action's output in it.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixListener, UnixStream};

use chrono::{NaiveDateTime, TimeDelta, Utc};

use crate::harness::*;

fn parse(line: &str) -> (NaiveDateTime, &str) {
    let (time, message) = line.split_once(" - ").unwrap();
    assert_eq!(time.len(), 23, "{line}");
    (
        NaiveDateTime::parse_from_str(time, "%Y-%m-%d %H:%M:%S,%3f").unwrap(),
        message,
    )
}

#[test]
fn an_idle_tick_logs_six_lines_in_local_time() {
    let node = Node::with_applied("v1");
    node.remove(LOG);
    let before = Utc::now().naive_utc() - TimeDelta::seconds(1);
    let ran = run(node.command(&[]).env("TZ", "JST-9")).exits(0);
    let log = node.read(LOG);
    assert_eq!(
        (ran.stdout.as_str(), ran.stderr.as_str()),
        (log.as_str(), "")
    );
    let (times, messages): (Vec<_>, Vec<_>) = log.lines().map(parse).unzip();
    assert!((before..=Utc::now().naive_utc()).contains(&(times[0] - TimeDelta::hours(9))));
    let exists = format!("Trigger {} exists", node.text_path(TRIGGER));
    assert_eq!(
        messages,
        [
            "Update check started",
            &exists,
            "Trigger holds v1",
            "Checkpoint holds v1",
            "Decision: do nothing, because the node is up to date with v1",
            "Update check completed with exit code 0",
        ]
    );
}

#[test]
fn quiet_prints_only_errors() {
    let node = Node::new();
    node.publish("v1");
    node.action(DENIED);
    let ran = node
        .run(&["--quiet"])
        .exits(1)
        .complains(" - [ERROR] attempt 1 at v1 failed");
    assert_eq!((ran.stdout.as_str(), ran.stderr.lines().count()), ("", 1));
    assert_has(
        &node.read(LOG),
        ran.stderr.trim_end_matches(" (root sees more)\n"),
    );
}

#[test]
fn lines_appear_once_when_the_streams_are_appended_to_the_log() {
    let node = Node::with_applied("v1");
    node.write(LOG, "");
    node.publish("a\nb");
    let log = || File::options().append(true).open(node.path(LOG)).unwrap();
    run(node.command(&[]).stdout(log()).stderr(log())).exits(3);
    assert_eq!(node.lines(LOG).len(), 3);
}

#[test]
fn output_is_logged_while_the_action_runs() {
    let node = Node::new();
    node.publish("v1");
    node.action(&format!("echo out; echo err >&2; {BLOCK}"));
    let tick = node.start_blocked(&mut node.command(&[]));
    wait_until("the lines are logged", || {
        node.read(LOG).contains(" - [action] err\n")
    });
    assert_has(&node.read(LOG), " - [action] out\n");
    node.release();
    tick.wait().exits(0);
}

#[test]
fn binary_output_stays_text() {
    let node = Node::new();
    node.publish("v1");
    node.action(r"printf 'crlf\r\n\033[2Ja\rb\000\377\302\233 no newline'");
    node.check()
        .exits(0)
        .prints("[action] crlf\n")
        .prints("[action] \\x1b[2Ja\\rb\\x00\u{fffd}\\u{9b} no newline\n");
}

#[test]
fn gigabytes_of_output_take_little_memory_and_disk_and_keep_both_ends() {
    for flood in [
        "head -c 2G /dev/zero",
        "yes '' | head -c 20M",
        "yes é | tr -d '\\n' | head -c 20M",
    ] {
        let node = Node::new();
        node.publish("v1");
        node.action(&format!(
            "echo first; {flood}; echo; grep VmHWM /proc/$PPID/status >peak; echo last; false"
        ));
        node.run(&["--quiet"]).exits(1);
        let log = node.read(LOG);
        assert!(
            log.len() <= (2 << 20) + (256 << 10),
            "{flood}: {}",
            log.len()
        );
        for part in [
            "[action] first\n",
            "are omitted here\n",
            "[action] last\n",
            "status 1: last\n",
        ] {
            assert!(log.contains(part), "{flood}: {part}");
        }
        assert!(log.lines().all(|line| !parse(line).1.is_empty()));
        let peak_kib: u32 = node
            .read("peak")
            .split_whitespace()
            .nth(1)
            .unwrap()
            .parse()
            .unwrap();
        assert!(peak_kib < 20 << 10, "{flood}: {peak_kib} KiB");
    }
}

#[test]
fn a_log_that_cannot_be_written_stops_no_update() {
    let node = Node::new();
    node.publish("v1");
    node.mkfifo("fifo");
    for log in [
        &node.text_path("fifo"),
        &node.text_path(SHARED),
        "/dev/full",
    ] {
        let ran = node
            .run(&["--force", "--log-file", log])
            .exits(0)
            .complains("cannot write the log");
        assert_eq!(ran.stderr.lines().count(), 1);
    }
    assert_eq!(node.runs().len(), 3);
}

#[test]
fn streams_that_are_closed_full_or_never_read_stop_no_update() {
    let node = Node::new();
    node.publish("v1");
    node.action("seq 20000");
    for redirection in [">&- 2>&-", ">/dev/full 2>&1"] {
        let script = format!(r#"exec "$@" {redirection}"#);
        run(&mut node.command_under(&["sh", "-c", &script, "sh"], &["--force"])).exits(0);
    }
    assert_eq!(node.read(LOCK), "");
    for keep_reader in [true, false] {
        let (reader, writer) = std::io::pipe().unwrap();
        let _reader = keep_reader.then_some(reader);
        run(node.command(&["--force"]).stdout(writer)).exits(0);
    }
    assert_eq!(node.read(LOG).matches("[action] 20000\n").count(), 4);
}

#[test]
fn idle_ticks_can_be_left_out_of_the_log() {
    let node = Node::with_applied("v1");
    node.configure(serde_json::json!({"log_idle_ticks": false}));
    node.remove(LOG);
    assert_eq!(
        (node.check().exits(0).stdout.as_str(), node.exists(LOG)),
        ("", false)
    );
    for (trigger, code) in [("v2", 0), ("a\nb", 3)] {
        node.publish(trigger);
        node.check().exits(code);
        assert_has(&node.lines(LOG)[0], "Update check started");
        node.remove(LOG);
    }
}

#[test]
fn the_log_is_closed_to_others_but_keeps_a_sites_mode_and_link() {
    let node = Node::with_applied("v1");
    assert_eq!(node.mode(LOG), 0o600);
    node.write("elsewhere", "");
    node.chmod("elsewhere", 0o664);
    node.remove(LOG);
    std::os::unix::fs::symlink(node.path("elsewhere"), node.path(LOG)).unwrap();
    node.check().exits(0);
    assert_eq!(
        (node.mode("elsewhere"), node.lines("elsewhere").len()),
        (0o660, 6)
    );

    node.mkfifo("fifo");
    node.chmod("fifo", 0o666);
    let _reader = File::options()
        .read(true)
        .write(true)
        .open(node.path("fifo"))
        .unwrap();
    node.run(&["--log-file", &node.text_path("fifo")]).exits(0);
    assert_eq!(node.mode("fifo"), 0o666);
}

#[test]
fn the_journal_gets_none_of_the_actions_output_from_any_command() {
    let node = Node::new();
    node.publish("v1");
    node.action(DENIED);
    node.mkdir("run/systemd/journal");
    let socket = node.path("run/systemd/journal/stdout");
    let journal = UnixListener::bind(&socket).unwrap();
    for command in [
        "check",
        "status",
        "status --json",
        "fleet",
        "fleet history --json",
        "doctor",
    ] {
        let stream = OwnedFd::from(UnixStream::connect(&socket).unwrap());
        run(node
            .command(&command.split(' ').collect::<Vec<_>>())
            .stdout(stream));
        let text = std::io::read_to_string(journal.accept().unwrap().0).unwrap();
        assert!(
            text.contains("status 32") && !text.contains("denied"),
            "{text}"
        );
    }
}

#[test]
fn after_a_rotation_the_result_goes_to_the_new_file() {
    let node = Node::new();
    node.publish("v1");
    node.action(&format!("mv {LOG} {LOG}.1; {DENIED}"));
    node.check().exits(1);
    assert_has(&node.read(LOG), "[ERROR] attempt 1 at v1 failed");
    assert_eq!(node.mode(LOG), 0o600);
}
