//! The built-in action, with stand-ins for cinc-client and the hook.

use serde_json::{Value, json};

use crate::harness::*;

pub const TEMPLATE: &str = "opt/parallelcluster/shared/dna/LaunchTemplate0123abcd4567ef89-dna.json";
pub const EXTRA: &str = "opt/parallelcluster/shared/dna/extra.json";
const CINC: &str = "usr/bin/cinc-client";
const HOOK: &str = "opt/parallelcluster/scripts/fetch_and_run";
const ENVIRONMENT: &str = "etc/parallelcluster/pcluster_cookbook_environment.sh";

fn stand_in(node: &Node, path: &str, name: &str, body: &str) {
    let record = format!(
        r#"printf '%s\n' "$FROM" "$@" >{name}.argv; /usr/bin/env >{name}.env; echo {name} >>calls"#
    );
    node.script(path, &format!("{record}; PATH=/usr/bin:/bin; {body}"));
}

pub fn node_of_type(kind: &str) -> Node {
    let node = Node::new();
    node.configure(json!({"action": "builtin"}));
    node.write(DNA, fixture(&format!("dna/{kind}.json")));
    stand_in(&node, CINC, "cinc", "");
    stand_in(&node, HOOK, "hook", "");
    node
}

/// As the head node does: the dna files, then the trigger.
fn publish(node: &Node, kind: &str, version: &str) {
    let dna = fixture(&format!("dna/{kind}.json")).replace("v0", version);
    let id = &serde_json::from_str::<Value>(&dna).unwrap()["cluster"]["launch_template_id"];
    node.write(
        &format!("{SHARED}/dna/{}-dna.json", id.as_str().unwrap()),
        dna,
    );
    node.write(EXTRA, fixture("dna/extra.json"));
    node.publish(version);
}

fn compute_node(version: &str) -> Node {
    let node = node_of_type("compute");
    publish(&node, "compute", version);
    node
}

fn last_action_line(ran: &Ran) -> &str {
    ran.stdout
        .lines()
        .filter_map(|line| Some(line.split_once("[action] ")?.1))
        .next_back()
        .unwrap()
}

#[test]
fn both_node_types_get_the_merged_dna_and_the_stock_commands() {
    for (kind, node_type) in [("compute", "ComputeFleet"), ("login", "LoginNode")] {
        let node = node_of_type(kind);
        node.chmod(DNA, 0o640);
        publish(&node, kind, "v1");
        node.run(&["--node-name", "n1"]).exits(0);

        let directory_service = json!({"enabled": "false", "disabled_on_compute_nodes": "true"});
        let expected = json!({"cluster_config_version": "v1", "node_type": node_type, "directory_service": directory_service});
        assert_keys(&node.json(DNA)["cluster"], expected);
        assert_eq!(node.mode(DNA), 0o640);
        assert!(node.exists("etc/chef/ohai/hints/ec2.json"));
        assert_eq!(node.json(REPORT)["node_type"], node_type);

        let unrooted = |file| node.lines(file).join(" ").replace(&node.text_path(""), "@");
        assert_eq!(node.lines("calls"), ["cinc", "hook"]);
        assert_eq!(
            unrooted("cinc.argv"),
            "@/etc/chef --local-mode --config @/etc/chef/client.rb --log_level info --logfile @/var/log/chef-client.log \
             --force-formatter --no-color --chef-zero-port 8889 --json-attributes @/etc/chef/dna.json \
             --override-runlist aws-parallelcluster-entrypoints::update"
        );
        assert_eq!(unrooted("hook.argv"), "@/etc/chef -postupdate");
        for file in ["cinc.env", "hook.env"] {
            let environment = format!(" {} ", unrooted(file));
            assert_has(
                &environment,
                " PATH=@/usr/local/bin:@/bin:@/usr/bin:@/opt/aws/bin ",
            );
            assert_has(&environment, " PCLUSTER_UPDATE_VERSION=v1 ");
        }
    }
}

#[test]
fn the_environment_file_is_sourced_by_the_shell() {
    let node = compute_node("v1");
    stand_in(&node, "opt/cinc/cinc-client", "preferred", "");
    let exports = format!(
        "echo noise; private=$((6 * 7)); export ANSWER=\"$private = x\" PATH={}:$PATH",
        node.text_path("opt/cinc")
    );
    node.write(
        ENVIRONMENT,
        format!("{exports}\n[ -e /nowhere ] && export NEVER=1\n"),
    );
    node.check().exits(0);
    assert_eq!(node.lines("calls"), ["preferred", "hook"]);
    assert_has(&node.read("hook.env"), "ANSWER=42 = x\n");
    assert!(!node.read("hook.env").contains("private="));
}

#[test]
fn it_waits_out_each_normal_state_of_the_files_and_says_each_once() {
    let node = compute_node("v1");
    node.remove(&format!("{SHARED}/dna"));
    let (stale, fresh) = (
        fixture("dna/compute.json"),
        fixture("dna/compute.json").replace("v0", "v1"),
    );
    let tick = Running::start(&mut node.command(&[]));
    for (reason, file, next) in [
        ("-dna.json does not exist", TEMPLATE, ""),
        ("-dna.json is empty", TEMPLATE, &fresh[..40]),
        ("-dna.json is not a complete JSON object", TEMPLATE, &stale),
        ("-dna.json is stale: it is for v0, not v1", TEMPLATE, &fresh),
        ("extra.json does not exist", EXTRA, "\u{feff}{}\r\n"),
    ] {
        wait_until(reason, || {
            node.lines(LOG).iter().any(|line| line.ends_with(reason))
        });
        assert_eq!(node.read(DNA), stale);
        node.write(file, next);
    }
    assert_eq!(
        tick.wait()
            .exits(0)
            .stdout
            .matches("waiting, because")
            .count(),
        5
    );
}

#[test]
fn the_wait_ends_at_its_timeout() {
    let node = compute_node("v1");
    node.write(EXTRA, "[]");
    let ran = node.run(&["--dna-timeout", "1200ms"]).exits(1);
    assert_has(
        last_action_line(&ran),
        "waiting for the dna files failed: after 1s 200ms, ",
    );
    assert_eq!(ran.stdout.matches("waiting, because").count(), 1);
}

#[test]
fn a_changed_trigger_ends_the_wait_at_once() {
    let node = compute_node("v1");
    node.publish("v2");
    let tick = Running::start(&mut node.command(&[]));
    wait_until("it waits", || {
        node.lines(LOG).iter().any(|line| line.contains("is stale"))
    });
    node.publish("v1");
    tick.wait()
        .exits(1)
        .complains("the trigger changed from v2 to v1");
    node.check().exits(0);
}

#[test]
fn an_early_failure_names_its_step_and_replaces_nothing() {
    let huge = vec![b' '; (16 << 20) + 1];
    for (file, content, said) in [
        (DNA, &b"{"[..], "reading this node's dna failed: "),
        (
            DNA,
            b"{}",
            "has no usable cluster.launch_template_id; copy it from another node",
        ),
        (
            DNA,
            br#"{"cluster": {"launch_template_id": "../x"}}"#,
            "no usable cluster.launch_template_id",
        ),
        (EXTRA, &huge, "extra.json: larger than 16 MiB"),
        (
            ENVIRONMENT,
            b"if then",
            "sourcing the environment file failed: ",
        ),
        (
            ENVIRONMENT,
            b"exit 0",
            "sourcing the environment file failed: ",
        ),
    ] {
        let node = compute_node("v1");
        node.write(file, content);
        let before = node.read(DNA);
        assert_has(last_action_line(&node.check().exits(1)), said);
        assert_eq!(node.read(DNA), before);
        assert!(!node.exists("calls"));
    }
    let node = compute_node("v1");
    node.remove(DNA);
    node.check()
        .exits(1)
        .complains("dna.json does not exist; copy it from another node");
}

#[test]
fn a_failure_of_chef_or_the_hook_names_its_step_and_cause() {
    let node = compute_node("v1");
    node.remove(CINC);
    assert_has(
        last_action_line(&node.check().exits(1)),
        "running cinc-client failed: cinc-client could not start: No such file",
    );
    for status in [1, 0] {
        stand_in(
            &node,
            CINC,
            "cinc",
            &format!(r#"cat "$FIXTURES/chef/failed.log" >>{CHEF_LOG}; exit {status}"#),
        );
        let ran = node
            .check()
            .exits(1)
            .complains("status 1: mount[/data]: mount.nfs: access denied by server");
        assert_has(last_action_line(&ran), "running cinc-client failed: ");
        assert_has(last_action_line(&ran), "mount.nfs: access denied by server");
    }
    assert_eq!(node.lines("calls"), ["cinc", "cinc"]);
    stand_in(&node, CINC, "cinc", "");
    stand_in(&node, HOOK, "hook", "echo 'script not found in S3'; exit 3");
    let ran = node
        .check()
        .exits(1)
        .complains("exited with status 3: script not found in S3");
    assert_has(
        last_action_line(&ran),
        "running the post-update hook failed: ",
    );
}

#[test]
fn it_runs_under_the_same_deadline() {
    let node = compute_node("v1");
    stand_in(&node, CINC, "cinc", BLOCK);
    node.run(&["--node-bootstrap-timeout", "500ms"])
        .exits(1)
        .complains("timed out after 500ms");
    assert!(!node.exists("pid") || !is_alive(node.pid("pid")));
}

/// At v1 with `a` mounted, and v2 published.
fn mounting_node() -> Node {
    let node = compute_node("v1");
    node.set_up_mounts();
    stand_in(&node, CINC, "cinc", r#"exec "$FIXTURES/chef/cookbook.sh""#);
    node.check().exits(0);
    publish(&node, "compute", "v2");
    node
}

#[test]
fn a_retry_really_mounts() {
    let node = mounting_node();
    node.write("deny-mounts", "");
    node.check().exits(1);
    node.remove("deny-mounts");
    node.check().exits(0);
    assert_eq!(node.list("mnt"), ["b"]);
}

#[test]
fn a_rollback_after_a_retry_that_found_no_dna_remounts() {
    let node = mounting_node();
    node.write("deny-mounts", "");
    node.check().exits(1);
    node.remove("deny-mounts");
    node.remove(&format!("{SHARED}/dna"));
    node.run(&["--dna-timeout", "1ms"])
        .exits(1)
        .complains("does not exist");
    publish(&node, "compute", "v1");
    node.check().exits(0);
    assert_eq!(node.list("mnt"), ["a"]);
}

#[test]
fn a_failing_hook_replays_no_unmount_even_without_chefs_log() {
    let node = mounting_node();
    stand_in(&node, HOOK, "hook", &format!(": >{CHEF_LOG}; false"));
    node.check().exits(1);
    node.check().exits(1);
    assert_eq!(node.lines("mount-calls"), ["umount a", "mount b"]);
}
