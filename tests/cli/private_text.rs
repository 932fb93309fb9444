//! How long the action's text is kept, and when the files of earlier releases are closed.

use serde_json::json;

use crate::harness::*;

const HISTORIES: &str = "opt/parallelcluster/shared/update_history";

/// The names of the files that have `text`, and only of those that anyone may read if `mode` says so.
fn files_with(node: &Node, text: &str, mode: u32) -> Vec<String> {
    let files = node.snapshot("").into_iter().map(|it| it.0);
    let has_it = |file: &String| {
        std::fs::read_to_string(node.path(file)).is_ok_and(|it| it.contains(text))
            && node.mode(file) & mode != 0
    };
    files
        .filter(has_it)
        .map(|file| file.rsplit('/').next().unwrap().to_owned())
        .collect()
}

#[test]
fn a_text_goes_with_its_failure_except_from_the_log_and_the_two_histories() {
    let node = Node::new();
    node.publish("v1");
    node.action(&format!("echo open''sesame; {BLOCK}; exit 1"));
    let tick = node.start_blocked(&mut node.command(&[]));
    wait_until("it is the activity", || {
        node.status()["activity"] == "opensesame"
    });
    node.release();
    tick.wait().exits(1);
    node.action("");
    node.check().exits(0);
    assert_eq!(
        files_with(&node, "opensesame", 0o777),
        ["n1.root", "failures.root", "pcluster-check-update.log"]
    );
    assert_eq!(node.list(REPORTS), ["n1.json"]);
}

#[test]
fn the_first_tick_closes_old_files_whatever_else_is_wrong_and_no_later_one_does() {
    let troubles: [fn(&Node); 3] = [
        |node| node.write(CONFIG, "{"),
        |node| node.configure(json!({"report": false})),
        |node| node.publish("a\nb"),
    ];
    for trouble in troubles {
        let node = Node::new();
        let put = |name: &str, path: &str| {
            node.write(path, fixture(&format!("format-1/release-0.3/{name}.json")))
        };
        put("state-failed", STATE);
        put("report-failed", REPORT);
        put("history", &format!("{HISTORIES}/n1.json"));
        node.run(&["pause"]).exits(0);
        node.configure(json!({"report": false}));
        // Without a trigger, shared storage may not be mounted.
        node.check();
        assert_eq!(
            files_with(&node, "access denied", 0o004),
            ["n1.json", "n1.json"]
        );
        node.publish("v2");
        put("state-failed", STATE);
        trouble(&node);
        node.check();
        assert_eq!(files_with(&node, "access denied", 0o004), [""; 0]);
        node.write(&format!("{LOG}.1"), "");
        node.pass_half_an_hour();
        node.check();
        assert_eq!(node.mode(&format!("{LOG}.1")), 0o644);
    }
}

#[test]
fn the_sweep_and_prune_remove_what_kills_left_over_an_hour_ago() {
    for command in ["check", "fleet prune --older-than 1d"] {
        let node = Node::with_applied("v1");
        for folder in [REPORTS, HISTORIES] {
            for (name, age) in [
                (".n2.json.tmp", 3700),
                ("n2.root", 3700),
                (".n3.json.tmpAb12Cd", 3500),
                ("n3.root", 3500),
                ("n4.root", 3700),
                ("n4.json", 0),
            ] {
                node.write(&format!("{folder}/{name}"), "");
                node.backdate(&format!("{folder}/{name}"), age);
            }
        }
        node.action(DENIED);
        node.publish("v2");
        node.run(&command.split(' ').collect::<Vec<_>>());
        for folder in [REPORTS, HISTORIES] {
            let mut left = node.list(folder);
            left.retain(|name| !name.starts_with("n1") && name != ".swept");
            assert_eq!(
                left,
                [".n3.json.tmpAb12Cd", "n3.root", "n4.json", "n4.root"]
            );
        }
    }
}

#[test]
#[ignore = "needs strace"]
fn a_read_error_leaves_the_history_for_the_next_tick_and_a_damaged_copy_counts_as_absent() {
    let (node, copy) = (Node::new(), format!("{HISTORIES}/n1.root"));
    let fail = |version: &str, wrapper: &[&str]| {
        node.remove(RECORDS);
        node.action(&format!("echo cause of {version}; exit 1"));
        node.publish(version);
        run(&mut node.command_under(wrapper, &[])).exits(1)
    };
    fail("v1", &[]);
    let inject = [
        "strace",
        "-f",
        "-o",
        "/dev/null",
        "-P",
        &node.text_path(&copy),
        "-e",
        "inject=openat:error=ESTALE",
    ];
    fail("v2", &inject).prints("Stale file handle");
    node.check().exits(1);
    node.run(&["fleet", "history"])
        .prints("cause of v1")
        .prints("cause of v2");
    node.write(&copy, "{");
    fail("v3", &[]);
    node.run(&["fleet", "history"])
        .prints("cause of v3")
        .prints("Version v1 failed");
}
