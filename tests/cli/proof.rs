//! What an attempt that runs Chef must show, and the causes that it gives.

use serde_json::json;

use crate::harness::*;

const BEGIN: &str = "@ INFO: *** Cinc Client 18.4.12 ***\n@ INFO: Run List is [recipe[aws-parallelcluster-entrypoints::update]]\n";
const COMPLETE: &str = "@ INFO: Cinc Client Run complete in 2.1 seconds\n";
const MOUNTING: &str =
    "  * mount[/a] action mount@ INFO: Processing mount[/a] action mount (env::storage line 71)\n";
const STACKTRACE: &str =
    "@ ERROR: Running exception handlers\n@ FATAL: Stacktrace dumped to /x\n@ FATAL: ------\n";

/// Its action takes the target's dna, appends `log` to Chef's, and then runs `rest`.
fn node_logging(log: &str, rest: &str) -> Node {
    let node = Node::new();
    node.write(CLIENT_RB, "");
    node.write(CHEF_LOG, "");
    node.write(
        "log",
        log.replace("@ I", "[2026-02-03T10:01:07+00:00] I")
            .replace("@ W", "[2026-02-03T10:01:07+00:00] W")
            .replace("@ E", "[2026-02-03T10:01:07+00:00] E")
            .replace("@ F", "[2026-02-03T10:01:07+00:00] F"),
    );
    node.write("dna", fixture("dna/compute.json").replace("v0", "v1"));
    node.action(&format!("cp dna {DNA}; cat log >>{CHEF_LOG}; {rest}"));
    node.publish("v1");
    node
}

fn command_failed(resource: &str, stdout: &str, stderr: &str) -> String {
    let class = "Mixlib::ShellOut::ShellCommandFailed";
    format!(
        "{class}: efs[mount efs] (env::storage line 191) had an error: {class}: {resource} (env::storage line 71) had an error: \
         {class}: Expected process to exit with [0], but received '32'\n---- Begin output of x ----\nSTDOUT: {stdout}\n\
         STDERR: {stderr}\n---- End output of x ----\nRan x returned 32\n"
    )
}

#[test]
fn a_complete_run_for_the_target_succeeds_however_its_log_is_saved() {
    let log = format!("{BEGIN}{MOUNTING}{COMPLETE}");
    for log in [
        log.clone(),
        format!("\u{feff}{}", log.replace('\n', "\r\n\r\n")),
        log.trim_end().to_owned(),
    ] {
        node_logging(&log, "").check().exits(0);
    }
}

#[test]
fn each_shape_of_failure_gives_its_cause() {
    let denied = command_failed("mount[/a]", "", "mount.nfs4: access denied");
    let frames = "  File \"/sbin/mount.efs\", line 3, in main\n    fail()\n".repeat(40);
    let traceback =
        format!("Traceback (most recent call last):\n{frames}FileNotFoundError: '/sbin/status'");
    let failed = |message: &str| format!("{BEGIN}{MOUNTING}{STACKTRACE}@ FATAL: {message}");
    let waited = "@ WARN: Cinc Client 23 is running, will wait for it to finish and then run.\n";
    let no_run = "Chef's log shows no run of the update recipe";
    let cases = [
        (failed(&denied), "", "mount[/a]: mount.nfs4: access denied"),
        (
            format!("{waited}{COMPLETE}{}", failed(&denied)),
            "",
            "mount[/a]: mount.nfs4: access denied",
        ),
        (
            format!("{waited}{COMPLETE}"),
            "",
            "Chef never finished; it was waiting for another Chef run to end",
        ),
        (
            failed(&command_failed("mount[/a]", "", &traceback)),
            "",
            "mount[/a]: FileNotFoundError: '/sbin/status'",
        ),
        (
            failed(&command_failed("bash[Wait (a while)]", "", "")),
            "",
            "bash[Wait (a while)]: its command exited with status 32",
        ),
        (
            failed(&format!(
                "Chef::Exceptions::MultipleFailures: Multiple failures occurred:\n* Errno::EROFS occurred in chef run: directory[/p] (a::b line 4) had an error: Errno::EROFS: Read-only file system\n* E occurred in delayed notification: {denied}"
            )),
            "",
            "directory[/p]: Read-only file system",
        ),
        (
            failed(
                "Mixlib::ShellOut::CommandTimeout: execute[prepare] (a::b line 4) had an error: Mixlib::ShellOut::CommandTimeout: Command timed out after 600s:\n---- Begin output of x ----\nSTDOUT: starting\nSTDERR: \n",
            ),
            "",
            "execute[prepare]: Command timed out after 600s",
        ),
        (
            format!(
                "{BEGIN}Missing Cookbooks:\n-----\nNo such cookbook: slurm\n{STACKTRACE}@ FATAL: Net::HTTPServerException: 412 \"Precondition Failed\"\n"
            ),
            "",
            "No such cookbook: slurm",
        ),
        (
            format!(
                "{BEGIN}{STACKTRACE}@ ERROR: {denied}@ FATAL: Chef::Exceptions::ChildConvergeError: exit code 1\n"
            ),
            "",
            "mount[/a]: mount.nfs4: access denied",
        ),
        (
            format!("{BEGIN}{MOUNTING}"),
            "",
            "Chef never finished; it was running mount[/a]",
        ),
        (
            String::new(),
            "echo 'FATAL: Configuration error in client.rb'; seq 50",
            "Configuration error in client.rb",
        ),
        (
            String::new(),
            "echo 'cinc-client: not found'; set -x; true",
            &format!("{no_run}: cinc-client: not found"),
        ),
        (
            format!(
                "{}{COMPLETE}",
                BEGIN.replace("entrypoints::update", "site::backup")
            ),
            "",
            no_run,
        ),
        (
            format!("{BEGIN}{COMPLETE}"),
            ": >var/log/chef-client.log",
            no_run,
        ),
        (
            format!("{BEGIN}{COMPLETE}"),
            "sed -i s/v1/v0/ etc/chef/dna.json",
            "Chef applied v0, not v1",
        ),
    ];
    for (log, rest, cause) in cases {
        let node = node_logging(&log, rest);
        node.check().exits(1);
        let report = node.run(&["fleet", "--json"]).json()["nodes"][0].take();
        assert_eq!(
            (&report["state"], &report["failure_kind"]),
            (&json!("failed"), &json!("chef")),
            "{cause}"
        );
        assert_has(
            &format!("<{}", report["cause"].as_str().unwrap()),
            &format!("<{cause}"),
        );
        assert_eq!(node.read(CHECKPOINT), "");
    }
}

#[test]
fn each_way_to_end_has_its_kind() {
    let complete = format!("{BEGIN}{COMPLETE}");
    let node = node_logging(&complete, "echo hook failed; exit 3");
    node.check().exits(1);
    assert_keys(
        &node.status(),
        json!({"failure_kind": "action", "cause": "hook failed"}),
    );

    let node = node_logging(&format!("{BEGIN}{MOUNTING}"), BLOCK);
    node.start_blocked(&mut node.command(&[])).kill();
    assert_eq!(node.status()["failure_kind"], "interrupted");
    node.action(BLOCK);
    node.write(CHEF_LOG, "");
    node.run(&["--node-bootstrap-timeout", "100ms"])
        .exits(1)
        .complains("timed out after 100ms: Chef had not started: ")
        .complains("-dna.json does not exist");
    assert_eq!(node.status()["failure_kind"], "timeout");

    node.mkfifo(CHECKPOINT);
    node.check().exits(4);
    assert_eq!(node.json(REPORT)["failure_kind"], "local");
}

#[test]
fn the_setting_decides_whether_proof_is_needed() {
    let node = node_logging("", "");
    node.script("wrapper", ACTION);
    let wrapper = node.path("wrapper");
    for (config, code) in [
        (json!({}), 1),
        (json!({"action_runs_chef": false}), 0),
        (json!({"action": wrapper}), 0),
        (json!({"action": wrapper, "action_runs_chef": true}), 1),
    ] {
        node.configure(config);
        node.run(&["--force"]).exits(code);
    }
}

#[test]
fn a_mapping_that_cannot_be_read_is_no_proof() {
    let node = node_logging(
        &format!("{BEGIN}{COMPLETE}"),
        &format!("echo 'efs: [' >{MAPPING}"),
    );
    node.check()
        .exits(1)
        .complains("shared_storages_data.yaml is not a storage mapping");
    assert_eq!(node.status()["failure_kind"], "mounts");
}

#[test]
#[ignore = "takes 30 s"]
fn the_head_node_hears_what_chef_is_doing() {
    let node = node_logging(
        &format!("{BEGIN}{MOUNTING}@ INFO: Retrying execution of mount[/a], 9 attempts left\n"),
        BLOCK,
    );
    let _tick = node.start_blocked(&mut node.command(&[]));
    wait_until("it reports", || {
        node.exists(REPORT) && node.json(REPORT)["activity"] == "Chef is running (root sees more)"
    });
    node.run(&["fleet"]).prints("retrying mount[/a]");
    let time = |value: &serde_json::Value| {
        chrono::DateTime::parse_from_rfc3339(value.as_str().unwrap()).unwrap()
    };
    let waited = time(&node.json(REPORT)["updated_at"])
        - time(&node.json(STATE)["attempt"]["first_started_at"]);
    assert!(waited.num_seconds() >= 29, "more than two reports a minute");
}

#[test]
fn an_emptied_trigger_clears_no_failure_and_a_missing_one_is_unknown() {
    let node = Node::with_applied("v1");
    node.configure(json!({"metrics_file": node.path("metrics")}));
    node.publish("");
    node.remove(STATE);
    node.check().exits(0);
    assert_keys(
        &node.json(REPORT),
        json!({"state": "up-to-date", "applied_version": "v1"}),
    );
    node.action(DENIED);
    node.publish("v2");
    node.check().exits(1);
    node.publish("");
    node.check().exits(0);
    assert_keys(
        &node.json(REPORT),
        json!({"state": "failed", "attempts": 1, "next_retry_at": null}),
    );
    node.run(&["fleet"]).exits(1).prints("1 failed");

    node.remove(SHARED);
    node.mkdir(SHARED);
    node.check()
        .exits(0)
        .prints("[WARNING]")
        .prints("probably not mounted");
    node.run(&["status"]).exits(3).prints("n1: unknown");
    let doctor = node.run(&["doctor", "--json"]);
    assert_eq!(doctor.doctor_check("state")["result"], "warning");
    assert_has(&node.read("metrics"), "state{state=\"unknown\"} 1");
    assert_eq!(node.list(SHARED), [""; 0]);
}

#[test]
fn a_result_is_not_lost_under_a_bare_mount_point() {
    let node = Node::new();
    let tick = node.start_applying("v1");
    wait_until("it has reported", || node.exists(REPORT));
    std::fs::rename(node.path(SHARED), node.path("away")).unwrap();
    node.mkdir(SHARED);
    node.release();
    tick.wait().exits(0);
    std::fs::rename(node.path("away"), node.path(SHARED)).unwrap();
    node.check().exits(0);
    node.run(&["fleet"]).exits(0);
}
