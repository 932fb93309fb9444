//! Chef's verdict where no proof is needed: the action has a stock name, but there is no client.rb.

use serde_json::json;

use crate::harness::*;

const FAIL: &str = r#"cat "$FIXTURES/chef/failed.log""#;
const CAUSE: &str = "Chef failed: mount[/data]: mount.nfs: access denied by server";

fn tick(old_log: Option<&str>, action: &str) -> Ran {
    let node = Node::new();
    if let Some(old_log) = old_log {
        node.write(CHEF_LOG, old_log);
    }
    node.write(&format!("{CHEF_LOG}.2"), fixture("chef/failed.log"));
    node.backdate(&format!("{CHEF_LOG}.2"), 3600);
    node.action(&format!("log={CHEF_LOG}; {action}"));
    node.publish("v1");
    node.check()
}

#[test]
fn a_fatal_line_fails_the_attempt_and_gives_the_cause() {
    let node = Node::new();
    node.action(&format!("{FAIL} >>{CHEF_LOG}; echo all done"));
    node.publish("v1");
    node.check().exits(1).complains(CAUSE);
    assert_eq!(node.read(CHECKPOINT), "");
    assert_keys(&node.status(), json!({"state": "failed", "reason": CAUSE}));
    node.run(&["fleet"])
        .exits(1)
        .prints("1 failed  n1  mount[/data]: mount.nfs: access denied by server\n");
}

#[test]
fn only_what_this_attempt_appended_counts() {
    let old = fixture("chef/failed.log");
    for action in [
        "true",
        "echo more >>$log",
        "mv $log $log.1; : >$log",
        "cp $log $log.1; : >$log",
        "rm $log",
    ] {
        tick(Some(&old), action).exits(0);
    }
    tick(None, "true").exits(0);
    tick(None, "mkfifo $log").exits(0);
    tick(Some(""), "mv $log.2 $log.3").exits(0);
}

#[test]
fn a_log_that_is_renamed_or_rewritten_in_mid_run_is_followed() {
    let old = fixture("chef/complete.log");
    for action in [
        format!("{FAIL} >>$log; mv $log $log.1; : >$log"),
        format!("mv $log $log.1; {FAIL} >$log"),
        format!("{FAIL} >$log"),
    ] {
        for old_log in [Some(old.as_str()), Some("")] {
            tick(old_log, &action).exits(1).complains(CAUSE);
        }
    }
    tick(Some(&old), &format!("exec 3>>$log; rm $log; {FAIL} >&3"))
        .exits(1)
        .complains(CAUSE);
}

#[test]
fn a_huge_log_is_read_at_both_ends() {
    let grow = "truncate -s +100G $log; echo >>$log";
    tick(None, &format!("{grow}; {FAIL} >>$log"))
        .exits(1)
        .complains(CAUSE);
    tick(None, &format!("{FAIL} >>$log; {grow}"))
        .exits(1)
        .complains(CAUSE);
}

#[test]
fn a_custom_action_is_judged_by_its_status_alone() {
    let node = Node::new();
    node.script("custom", &format!("{FAIL} >>{CHEF_LOG}"));
    node.publish("v1");
    node.run(&["--action", &node.text_path("custom")]).exits(0);
}

#[test]
fn after_a_kill_the_next_tick_learns_whether_chef_had_completed() {
    for (chef_fails, calls) in [
        (false, &["umount a", "mount b"][..]),
        (true, &["umount a", "umount a", "mount b"]),
    ] {
        let node = Node::with_applied("v1");
        node.set_up_mounts();
        node.write(CHEF_LOG, fixture("chef/complete.log"));
        node.action(&format!(r#""$FIXTURES/chef/cookbook.sh"; {BLOCK}"#));
        if chef_fails {
            node.write("deny-mounts", "");
        }
        node.publish("v2");
        node.start_blocked(&mut node.command(&[])).kill();
        node.remove("deny-mounts");
        node.release();
        node.check().exits(0);
        assert_eq!(node.lines("mount-calls"), calls);
    }
}

#[test]
fn the_cause_names_what_failed_and_not_what_reports_it() {
    let guard = "FATAL: Errno::ENOENT: directory[/a] (x line 1) had an error: Errno::ENOENT: execute[Guard resource] (dynamically defined) had an error: Errno::ENOENT: No such file or directory - fuser";
    let child = "FATAL: Chef::Exceptions::ChildConvergeError: Chef run process terminated by signal 9 (KILL)";
    for (line, cause) in [
        (guard, "directory[/a]: No such file or directory - fuser"),
        (
            child,
            "Chef failed: Chef run process terminated by signal 9 (KILL)",
        ),
    ] {
        tick(None, &format!("echo '{line}' >>$log"))
            .exits(1)
            .complains(cause);
    }
    let ansible = r#"printf '%s\n' 'TASK [try] ***' 'fatal: [localhost]: FAILED! => {"msg": "harmless"}' ...ignoring 'TASK [mount /a] ***' \
        'fatal: [localhost]: FAILED! => {"changed": false, "msg": "access denied"}' 'PLAY RECAP ***' 'localhost : ok=1 unreachable=0 failed=1 '; exit 2"#;
    tick(None, ansible)
        .exits(1)
        .complains("status 2: TASK [mount /a]: access denied");
}
