//! A login node's `OnNodeUpdated`, which ParallelCluster's hook skips once the stack has completed.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::cookbook::*;
use crate::harness::*;

/// As the real hook: only the update's event looks at the stack. The file `behaviour` is the script's body.
const HOOK: &str = r#"PATH=/usr/bin:/bin; case $1 in
    -postinstall) for config; do :; done; stat -c %a "$config" >mode; cp "$config" given
        script=$(sed -n '/OnNodeConfigured/,$s/.*Script: //p' "$config" | grep .) || exit 0 ;;
    *) [ "$(cat stack)" = UPDATE_IN_PROGRESS ] || exec echo "Post update hook called with CFN stack in state $(cat stack), doing nothing"
        script=s3://site/updated.sh ;;
    esac
    echo "$script" >>scripts; . ./behaviour"#;
const CONFIGURATION: &str = "LoginNodes:\n  Pools:\n  - Name: p1\n    CustomActions:\n      OnNodeConfigured:\n        Args: &id001\n        - '007'\n        - a, b\n        Script: s3://site/boot.sh\n      OnNodeUpdated:\n        Script: s3://site/updated.sh\n        Args: *id001\n  - Name: p2\n    CustomActions: null\n";

/// It has booted with v1.
fn login_node(builtin: bool) -> Cookbook {
    let node = Cookbook::booted(builtin, &vec![]);
    node.write(DNA, node.read(DNA).replace("ComputeFleet", "LoginNode"));
    node.script("opt/parallelcluster/scripts/fetch_and_run", HOOK);

    node.write(&format!("{SHARED}/cluster-config.yaml"), CONFIGURATION);
    node.write("behaviour", "");
    node
}

fn update(node: &Cookbook, version: &str, stack: &str) {
    node.update(version, &vec![], NO_STORAGE);
    node.write(
        SHARED_DNA,
        node.read(SHARED_DNA).replace("ComputeFleet", "LoginNode"),
    );
    node.write("stack", stack);
}

#[test]
fn a_script_that_failed_or_never_ran_is_run_after_the_stack_has_completed() {
    for builtin in [false, true] {
        let node = login_node(builtin);
        update(&node, "v2", "UPDATE_IN_PROGRESS");
        node.write("behaviour", "echo no repository; exit 7");
        node.check().exits(1);
        node.write("stack", "UPDATE_COMPLETE_CLEANUP_IN_PROGRESS");
        node.check()
            .exits(1)
            .complains("running OnNodeUpdated late failed")
            .complains("no repository");
        node.write("behaviour", "");
        node.check().exits(0);
        update(&node, "v3", "UPDATE_COMPLETE");
        node.check().exits(0);
        node.run(&["--force"]).exits(0);
        assert_eq!(node.lines("scripts"), ["s3://site/updated.sh"; 4]);
        assert_eq!(node.read("mode"), "600\n");
        assert_has(
            &node.read("given"),
            "Args:\n            - \"007\"\n            - a, b\n",
        );
    }
}

#[test]
fn a_node_that_booted_with_the_version_and_a_rollback_owe_nothing() {
    let node = login_node(false);
    for (version, stack) in [
        ("v1", "UPDATE_COMPLETE"),
        ("v2", "UPDATE_IN_PROGRESS"),
        ("v1", "UPDATE_ROLLBACK_COMPLETE"),
    ] {
        update(&node, version, stack);
        node.check().exits(0);
    }
    assert_eq!(node.lines("scripts").len(), 1);
}

#[test]
fn a_script_that_always_fails_runs_late_three_times_and_then_only_by_force() {
    let node = login_node(false);
    update(&node, "v2", "UPDATE_COMPLETE");
    node.write("behaviour", "exit 7");
    (0..4).for_each(|_| drop(node.check().exits(1)));
    node.write("behaviour", "");
    node.check()
        .exits(1)
        .complains("`check --force` runs it again");
    assert_eq!(
        (node.lines("scripts").len(), &node.status()["state"]),
        (3, &json!("failed"))
    );
    node.run(&["--force"]).exits(0);
    assert_eq!(node.lines("scripts").len(), 4);
}

#[test]
fn a_script_that_was_interrupted_is_not_run_late() {
    for (stack, signal) in [
        ("UPDATE_IN_PROGRESS", Signal::SIGTERM),
        ("UPDATE_COMPLETE", Signal::SIGKILL),
    ] {
        let node = login_node(false);
        update(&node, "v2", stack);
        node.write("behaviour", BLOCK);
        node.start_blocked(&mut node.command(&[]))
            .signal(signal)
            .wait();
        node.write("stack", "UPDATE_COMPLETE");
        wait_until("a tick gets the lock", || node.check().code != 5);
        node.check()
            .exits(1)
            .complains("a run of it was interrupted");
        assert!(node.lines("scripts").len() == 1 && !is_alive(node.pid("pid")));
    }
}

#[test]
fn a_failed_script_stays_owed_through_a_later_rollback_and_waits_only_while_that_lasts() {
    let node = login_node(false);
    update(&node, "v2", "UPDATE_IN_PROGRESS");
    node.write("behaviour", "exit 7");
    node.check().exits(1);
    node.write("behaviour", "");
    node.write("stack", "UPDATE_ROLLBACK_IN_PROGRESS");
    for _ in 0..4 {
        node.check()
            .exits(1)
            .complains("the stack is being rolled back");
    }
    node.write("stack", "UPDATE_ROLLBACK_COMPLETE");
    node.check().exits(0);
    assert_eq!(node.lines("scripts").len(), 2);
}

#[test]
fn nothing_is_owed_for_the_boots_version_or_the_one_before_the_applied_but_for_an_older_one() {
    let node = login_node(false);
    for version in ["v2", "v3", "v4"] {
        update(&node, version, "UPDATE_IN_PROGRESS");
        node.check().exits(0);
    }
    for (version, scripts) in [("v3", 3), ("v1", 3), ("v2", 4)] {
        update(&node, version, "UPDATE_ROLLBACK_COMPLETE");
        node.check().exits(0);
        assert_eq!(node.lines("scripts").len(), scripts, "{version}");
    }
}

#[test]
fn the_dna_of_a_run_by_hand_is_not_the_boots_even_after_chefs_log_is_rotated() {
    let node = login_node(false);
    update(&node, "v2", "UPDATE_COMPLETE");
    node.run_stock_action();
    node.run(&["pause"]).exits(0);
    node.check().exits(0);
    node.remove(CHEF_LOG);
    node.run(&["resume"]).exits(0);
    node.check().exits(0);
    assert_eq!(node.lines("scripts").len(), 1);
}

#[test]
fn a_late_run_that_finds_no_script_has_failed() {
    let node = login_node(false);
    update(&node, "v2", "UPDATE_COMPLETE");
    node.edit(SHARED_DNA, |dna| dna["cluster"]["pool_name"] = "p2".into());
    node.check().exits(1).complains("has no such script");
    assert!(
        !node.exists("scripts") && !node.list(RECORDS).contains(&"late-script.yaml".to_owned())
    );
}

#[test]
#[ignore = "needs PyYAML, which comes with aws"]
fn what_the_hook_is_handed_reads_back_unchanged_in_pyyaml() {
    let node = login_node(false);
    let values = r#"[7, '007', 1.5, true, 'no', null, '', "a, b: #c", "two\nlines\t\x7f\u2028\uFFFE", "é😀", [], {}, [[1], {k: [2]}], !!str 8, 2026-12-30]"#;
    let text = format!(
        "Values: {values}\nBase: &base {{'a b': 1, c: 2}}\nMerged:\n  <<: *base\n  c: 3\nText: |\n  x\n   y\nFolded: a\n\n  b\n{CONFIGURATION}"
    );
    node.write(&format!("{SHARED}/cluster-config.yaml"), text);
    update(&node, "v2", "UPDATE_COMPLETE");
    node.check().exits(0);
    let compare = "import sys, yaml
given, wanted = (yaml.safe_load(open(path, encoding='utf-8')) for path in sys.argv[1:])
actions = wanted['LoginNodes']['Pools'][0]['CustomActions']
actions['OnNodeConfigured'] = actions.pop('OnNodeUpdated')
assert given == wanted, (given, wanted)";
    let python = r#"exec "$(dirname "$(readlink -f "$(command -v aws)")")/python3" -c "$@""#;
    let files = ["given", &format!("{SHARED}/cluster-config.yaml")].map(|it| node.path(it));
    run(std::process::Command::new("sh")
        .args(["-c", python, "sh", compare])
        .args(files))
    .exits(0);
}

#[test]
fn a_damaged_dna_does_not_end_the_debt() {
    let node = login_node(false);
    node.remove(SLURM_NAME);
    update(&node, "v2", "UPDATE_IN_PROGRESS");
    node.check().exits(0);
    update(&node, "v3", "UPDATE_COMPLETE");
    let whole = node.read(SHARED_DNA);
    node.write(SHARED_DNA, &whole[..20]);
    node.check().exits(1);
    assert_eq!(
        node.json(&format!(
            "{REPORTS}/{}.json",
            node.status()["node"].as_str().unwrap()
        ))["node_type"],
        "LoginNode"
    );
    node.write(SHARED_DNA, whole);
    node.check().exits(0);
    assert_eq!(node.lines("scripts").len(), 2);
}

#[test]
fn a_late_run_that_cannot_start_is_neither_counted_nor_interrupted() {
    let node = login_node(false);
    update(&node, "v2", "UPDATE_COMPLETE");
    let configuration = format!("{SHARED}/cluster-config.yaml");
    node.remove(&configuration);
    (0..3).for_each(|_| drop(node.check().exits(1).complains("late run could not start")));
    node.write(&configuration, CONFIGURATION);
    let environment = "etc/parallelcluster/pcluster_cookbook_environment.sh";
    node.write(environment, "exit 3");
    (0..3).for_each(|_| drop(node.check().exits(1).complains("late run could not start")));
    node.remove(environment);
    node.check().exits(0);
    assert_eq!(node.lines("scripts").len(), 1);
}
