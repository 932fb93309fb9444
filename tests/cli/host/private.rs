//! What the action prints, and what Chef logs, stays with root.

use std::os::unix::fs::{lchown, symlink};
use std::os::unix::process::CommandExt;
use std::process::Command;

use serde_json::json;

use crate::cookbook::*;
use crate::harness::*;
use crate::host::users::as_nobody;
use crate::slurm::{prolog, with_slurm};

const SECRET: &str = "opensesame";
/// Prints the secret, which the script's own text must not hold.
const LEAK: &str = "printf 'cannot fetch https://example.org/?Signature=open%s\\n' sesame";
const HISTORY: &str = "opt/parallelcluster/shared/update_history/n1.json";

/// No file and no command gives the secret to an ordinary user, and root finds it in `roots_commands`.
#[track_caller]
fn assert_private(node: &Node, roots_commands: &[&str]) {
    // Not the stand-in's own log, which a site closes or not as it likes.
    let mut grep = Command::new("grep");
    grep.args([
        "-rls",
        "--exclude=chef-client.log",
        "--exclude=program",
        SECRET,
    ])
    .arg(node.path(""));
    assert_eq!(run(grep.uid(65534).gid(65534)).stdout, "");
    for command in [
        "status",
        "fleet --no-slurm",
        "fleet history",
        "fleet mounts --no-slurm",
        "mounts",
        "doctor",
        "check --dry-run",
    ] {
        for format in [None, Some("--json")] {
            let arguments: Vec<_> = command.split(' ').chain(format).collect();
            let (root, user) = (node.run(&arguments), as_nobody(node, &arguments));
            let seen = user.stdout + &user.stderr;
            assert!(!seen.contains(SECRET), "{arguments:?}: {seen}");
            assert_eq!(user.code, root.code, "{arguments:?}: {seen}");
            if roots_commands
                .iter()
                .any(|name| command.trim_end_matches(" --no-slurm") == *name)
            {
                assert_has(&root.stdout, SECRET);
                assert_has(&seen, "(root sees more)");
            }
        }
    }
}

const ALL: &[&str] = &["status", "fleet", "fleet history"];

#[test]
#[ignore = "needs root"]
fn the_actions_output_stays_with_root_through_failures_a_retry_a_timeout_and_a_refusal() {
    let node = with_slurm(Node::with_applied("v1"));
    node.configure(json!({"metrics_file": node.path("metrics")}));
    node.action(&format!("{LEAK}; exit 7"));
    node.publish("v2");
    assert!(!node.run(&["--quiet"]).exits(1).stderr.contains(SECRET));
    assert_private(&node, ALL);
    assert_has(&node.read(LOG), SECRET);
    let seen = |arguments: &[&str]| as_nobody(&node, arguments).json();
    let expected = json!({"node": "n1", "failure_kind": "action", "cause": "action exited with status 7 (root sees more)"});
    assert_keys(&seen(&["status", "--json"]), expected.clone());
    assert_keys(
        &seen(&["fleet", "--no-slurm", "--json"])["nodes"][0],
        expected.clone(),
    );
    assert_keys(
        &seen(&["fleet", "history", "--json"])["failures"][0],
        expected,
    );

    assert!(!prolog(&node, 1).exits(1).stderr.contains(SECRET));
    assert_has(node.lines(LOG).last().unwrap(), SECRET);
    assert_private(&node, ALL);

    node.action(&format!("{LEAK}; {BLOCK}"));
    let retry = node.start_blocked(&mut node.command(&[]));
    wait_until("the activity is noted", || {
        node.status()["activity"].is_string()
    });
    assert_has(node.status()["activity"].as_str().unwrap(), SECRET);
    assert_private(&node, ALL);
    retry.kill();

    node.publish("v3");
    node.run(&["--node-bootstrap-timeout", "500ms"])
        .exits(1)
        .complains("timed out");
    assert_private(&node, ALL);
}

#[test]
#[ignore = "needs root"]
fn chefs_log_and_a_mends_output_stay_with_root() {
    let node = Cookbook::applied(false, &vec![]);

    // A copy of the stand-in for Chef, whose failed command prints the secret.
    node.script("usr/bin/cinc-client", r#"PATH=/usr/bin:/bin; mkdir -p own; cp "$FIXTURES"/chef/* own; sed -i 's|"access denied"|"open""sesame"|' own/cinc-client; exec bash own/cinc-client "$@""#);
    node.script("usr/bin/mount", &format!("{LEAK}; exit 32"));
    node.fault("mount[/a] fail");
    for (version, change_set, kind) in [("v2", EXISTING, "chef"), ("v3", MANAGED, "mounts")] {
        node.update(version, &vec![("fs-a", "/a")], change_set);
        assert!(!node.run(&["--quiet"]).exits(1).stderr.contains(SECRET));
        assert_eq!(
            as_nobody(&node, &["status", "--json"]).json()["failure_kind"],
            kind
        );
        assert_private(&node, ALL);
    }
    node.run(&["mounts", "mend"]).exits(1).complains(SECRET);
    assert_private(&node, ALL);
}

#[test]
#[ignore = "needs root"]
fn a_rollouts_halt_shows_root_the_cause_and_stores_none() {
    let cluster = crate::rollout::Cluster::new(2);
    cluster.nodes[0].action(&format!("{LEAK}; exit 1"));
    cluster
        .tick_until_it_ends(cluster.start(&[]))
        .exits(1)
        .prints(SECRET);
    assert_private(&cluster.head, &["fleet", "fleet history"]);
}

/// A node that has failed under release 0.3, with the secret wherever that put the cause.
fn failed_under_0_3() -> Node {
    let node = Node::new();
    node.publish("v2");
    for (name, path) in [
        ("state-failed.json", STATE),
        ("failures.json", &format!("{RECORDS}/failures.json")),
        ("history.json", HISTORY),
        ("report-failed.json", REPORT),
        ("last-report.json", &format!("{RECORDS}/last-report.json")),
        ("activity.json", "run/pcluster-check-update.activity.json"),
    ] {
        let text = fixture(&format!("format-1/release-0.3/{name}"));
        node.write(path, text.replace("access denied", SECRET));
    }
    let now = in_minutes(0);
    for file in [HISTORY, &format!("{RECORDS}/failures.json")] {
        node.edit(file, |history| {
            history["failures"][0]["last_failed_at"] = now.clone()
        });
    }
    node
}

#[test]
#[ignore = "needs root"]
fn the_first_tick_closes_what_release_0_3_left_open_and_loses_none_of_it() {
    let node = failed_under_0_3();
    for suffix in ["", ".1", "-20260323.gz"] {
        node.write(&format!("{LOG}{suffix}"), SECRET);
    }
    let history = node.json(HISTORY);
    node.run(&["pause"]).exits(0);
    node.check().exits(0);
    assert_private(&node, &["status", "fleet history"]);
    assert_eq!(node.run(&["fleet", "history", "--json"]).json(), history);
    assert_keys(
        &node.status(),
        json!({"recent_failures": history["failures"], "last_output": ["mount.nfs: opensesame"]}),
    );
    as_nobody(&node, &["fleet", "history"]).prints("the update did not succeed");
}

#[test]
#[ignore = "needs root"]
fn prune_closes_the_files_of_a_departed_node_and_keeps_their_times() {
    let node = failed_under_0_3();
    for local in ["var", "run"] {
        node.remove(local);
    }
    node.backdate(REPORT, 600);
    node.backdate(HISTORY, 600);
    let before = [REPORT, HISTORY].map(|file| node.snapshot(file));
    let history = node.json(HISTORY);
    node.run(&["fleet", "prune", "--older-than", "1d"]).exits(0);
    assert_private(&node, &["fleet history"]);
    assert_eq!([REPORT, HISTORY].map(|file| node.snapshot(file)), before);
    assert_eq!(node.run(&["fleet", "history", "--json"]).json(), history);
}

#[test]
#[ignore = "needs root"]
fn another_users_link_or_file_in_the_logs_place_is_renamed_aside() {
    let plants: [fn(&Node); 3] = [
        |node| node.write(LOG, "theirs"),
        |node| node.mkfifo(LOG),
        |node| symlink(node.path("target"), node.path(LOG)).unwrap(),
    ];
    for plant in plants {
        let node = Node::new();
        node.write("target", "theirs");
        node.mkdir("var/log/parallelcluster");
        node.chmod("var/log/parallelcluster", 0o1777);
        plant(&node);
        node.chmod("var/log/parallelcluster", 0o1777);
        lchown(node.path(LOG), Some(65534), None).unwrap();
        node.check().exits(0);
        assert_has(&node.read(LOG), "check started");
        assert_eq!(
            (node.mode(LOG), node.list("var/log/parallelcluster").len()),
            (0o600, 2)
        );
        assert_eq!(
            (node.read("target").as_str(), node.mode("target")),
            ("theirs", 0o644)
        );
    }
}
