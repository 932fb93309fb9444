//! `doctor`, with a stand-in for systemctl.

use serde_json::{Value, json};

use crate::harness::*;

/// As systemd 252 shows the packages' timer.
const ALIGNED: &str = "TimersMonotonic={ OnUnitActiveUSec=1min 10s ; next_elapse=0 }
TimersCalendar={ OnCalendar=*-*-* *:*:00 ; next_elapse=Wed 2026-12-30 05:13:00 UTC }
TimersCalendar={ OnCalendar=*-*-* *:*:00 UTC ; next_elapse=Wed 2026-12-30 05:13:00 UTC }
AccuracyUSec=1us
RandomizedDelayUSec=0
";

fn healthy() -> Node {
    let node = Node::with_applied("v1");
    node.mkdir("run/systemd/system");
    node.script(
        "bin/systemctl",
        r#"case $3 in Timers*) exec /bin/cat schedule ;; esac; read -r answer <"$3"; echo "$3=$answer""#,
    );
    node.write("schedule", ALIGNED);
    node.write("ActiveState", "active\n");
    runs_program(&node, PROGRAM);
    node
}

fn runs_program(node: &Node, program: &str) {
    node.write(
        "ExecStart",
        format!("{{ path={program} ; argv[]={program} check ; ignore_errors=no }}\n"),
    );
}

fn doctor(node: &Node) -> Ran {
    run(node
        .command(&["doctor", "--json"])
        .env("PATH", node.path("bin")))
}

/// The checks with that result, each of which must name a remedy.
fn graded(ran: &Ran, result: &str) -> Vec<Value> {
    let mut checks = ran.json()["checks"].as_array().unwrap().clone();
    checks.retain(|check| check["result"] == result);
    assert!(
        checks.iter().all(|check| check["remedy"] != ""),
        "{checks:?}"
    );
    checks
}

#[test]
fn a_healthy_host_passes_and_is_left_unchanged() {
    let node = healthy();
    let before = node.snapshot("");
    let ran = doctor(&node).exits(0);
    assert_eq!(ran.json()["format"], 1);
    let warnings = graded(&ran, "warning");
    assert!(
        warnings
            .iter()
            .all(|check| check["name"] == "shared-mount" || check["name"] == "trigger")
    );
    assert_eq!(node.snapshot(""), before);
}

#[test]
fn each_fault_fails_its_own_check_and_names_its_path() {
    type Fault = fn(&Node);
    let faults: [(&str, &str, Fault); 12] = [
        ("config", CONFIG, |node| node.configure(json!({"x": 1}))),
        ("trigger", TRIGGER, |node| node.publish("a\nb")),
        ("trigger-permissions", TRIGGER, |node| {
            node.chmod(TRIGGER, 0o666)
        }),
        ("trigger-permissions", SHARED, |node| {
            node.chmod(SHARED, 0o777)
        }),
        ("shared-mount", SHARED, |node| {
            node.write(DNA, fixture("dna/login.json"))
        }),
        ("action", ACTION, |node| node.remove(ACTION)),
        ("action", ACTION, |node| node.chmod(ACTION, 0o600)),
        ("action", DNA, |node| {
            node.configure(json!({"action": "builtin"}))
        }),
        ("action-permissions", ACTION, |node| {
            node.chmod(ACTION, 0o775)
        }),
        ("local-state", RECORDS, |node| {
            (node.remove(RECORDS), node.write(RECORDS, "")).0
        }),
        ("log", LOG, |node| (node.remove(LOG), node.mkdir(LOG)).0),
        ("lock", LOCK, |node| (node.remove(LOCK), node.mkdir(LOCK)).0),
    ];
    for (name, path, fault) in faults {
        let node = healthy();
        fault(&node);
        let failed = graded(&doctor(&node).exits(1), "failed");
        assert_eq!(
            failed
                .iter()
                .map(|check| &check["name"])
                .collect::<Vec<_>>(),
            [name]
        );
        assert_has(failed[0]["detail"].as_str().unwrap(), &node.text_path(path));
    }
}

#[test]
fn a_stopped_timer_and_the_stock_script_are_found() {
    let node = healthy();
    node.write("ActiveState", "inactive\n");
    runs_program(
        &node,
        "/opt/parallelcluster/scripts/pcluster-check-update.sh",
    );
    let failed = graded(&doctor(&node).exits(1), "failed");
    assert_eq!(
        failed
            .iter()
            .map(|check| &check["name"])
            .collect::<Vec<_>>(),
        ["timer", "exec-start"]
    );
    run(node.command(&["doctor"]).env("PATH", node.path("bin")))
        .exits(1)
        .prints("Remedy: once the node's bootstrap");
}

#[test]
fn a_head_node_needs_no_timer_action_or_mount() {
    let node = healthy();
    node.write(DNA, r#"{"cluster": {"node_type": "HeadNode"}}"#);
    node.write("ActiveState", "inactive\n");
    node.remove(ACTION);
    doctor(&node).exits(0).prints("not expected on a head node");
}

#[test]
fn without_systemd_the_units_are_said_to_be_unchecked() {
    doctor(&Node::new())
        .exits(0)
        .prints("was not checked: systemd is not running");
}

#[test]
fn a_launch_template_that_the_builtin_action_refuses_is_found() {
    let node = healthy();
    node.configure(json!({"action": "builtin"}));
    for id in ["", "../x"] {
        node.write(
            DNA,
            json!({"cluster": {"launch_template_id": id}}).to_string(),
        );
        assert_eq!(
            graded(&doctor(&node).exits(1), "failed")[0]["name"],
            "action"
        );
    }
}

#[test]
fn old_reports_are_pointed_out_and_their_removal_is_logged() {
    let head = Node::head();
    head.publish("v1");
    head.neighbour("n1").check().exits(0);
    for number in 0..100 {
        crate::fleet::forge(
            &head,
            &format!("old{number}"),
            json!({"target_version": "v0"}),
        );
        head.backdate(&format!("{REPORTS}/old{number}.json"), 90 * 86_400);
    }
    head.backdate(&format!("{REPORTS}/n1.json"), 600);
    head.run(&["doctor"]).prints("fleet prune");
    head.run(&["fleet", "prune", "--older-than", "30d"])
        .exits(0);
    assert_has(&head.read(LOG), "old[0-99]");
    assert!(!head.run(&["doctor"]).stdout.contains("fleet prune"));
}

#[test]
fn a_schedule_other_than_the_aligned_one_is_warned_of() {
    let node = healthy();
    for (schedule, result, detail) in [
        (ALIGNED.to_owned(), "ok", "start of the minute"),
        (
            ALIGNED.replace("USec=0", "USec=30s"),
            "warning",
            "RandomizedDelayUSec=30s",
        ),
        (
            ALIGNED.replace("00 UTC ;", "00 ;"),
            "warning",
            "not the aligned one",
        ),
        (
            "TimersMonotonic={ OnActiveUSec=1min ; next_elapse=0 }\nAccuracyUSec=20s\n".to_owned(),
            "warning",
            "OnActiveUSec=1min",
        ),
        ("AccuracyUSec=1us\n".to_owned(), "ok", "not checked"),
    ] {
        node.write("schedule", schedule);
        let check = doctor(&node).exits(0).doctor_check("schedule");
        assert_eq!(check["result"], result);
        assert_has(check["detail"].as_str().unwrap(), detail);
    }
}

#[test]
fn a_timer_that_has_elapsed_fails() {
    let node = healthy();
    for (state, result) in [("waiting", "ok"), ("elapsed", "failed")] {
        node.write("SubState", format!("{state}\n"));
        let ran = run(node
            .command(&["doctor", "--json"])
            .env("PATH", node.path("bin")));
        assert_eq!(ran.doctor_check("timer")["result"], result);
    }
}
