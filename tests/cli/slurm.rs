//! Slurm's hooks, where systemd is not running. `tests/system` has them under real Slurm and systemd.

use std::process::Command;

use serde_json::json;

use crate::harness::*;

pub fn hook(node: &Node, job: u32, arguments: &[&str]) -> Command {
    let mut command = node.command(&[&["slurm"], arguments].concat());
    command.env("SLURM_JOB_ID", job.to_string());
    command
}

pub fn prolog(node: &Node, job: u32) -> Ran {
    run(&mut hook(node, job, &["prolog"]))
}

pub const CONF: &str = "opt/slurm/etc/slurm.conf";
const REFUSALS: &str = "opt/parallelcluster/shared/update_refusals";
const BUSY: &str = "2/6/0/8             mixed+cloud         ";
pub const IDLE: &str = "0/8/0/8             idle+cloud          ";

/// Slurm's programs note their calls in `asked`, and `sinfo` prints the file `state`.
pub fn with_slurm(node: Node) -> Node {
    node.write(CONF, "include pcluster/custom.conf\n");
    node.write("opt/slurm/etc/pcluster/custom.conf", "PrologFlags=Alloc\n");
    node.script(
        "opt/slurm/bin/scontrol",
        r#"echo "scontrol $*" >>asked; cat config"#,
    );
    node.write("config", "PrologFlags             = Alloc\n");
    node.script(
        "opt/slurm/bin/sinfo",
        r#"echo "sinfo $*" >>asked; cat state"#,
    );
    node.write("state", BUSY);
    node
}

fn applied() -> Node {
    with_slurm(Node::with_applied("v1"))
}

fn waiting_node() -> Node {
    let node = applied();
    node.configure(json!({"during_jobs": "wait"}));
    node
}

fn failed(node: Node) -> Node {
    node.action(DENIED);
    node.check().exits(1);
    node
}

#[test]
fn many_jobs_that_start_at_once_wait_for_one_update() {
    for (body, code) in [("", 0), (DENIED, 1)] {
        let node = applied();
        node.remove(LOG);
        assert_eq!(
            (prolog(&node, 1).exits(0).stderr.as_str(), node.exists(LOG)),
            ("", false)
        );
        node.action(&format!("{BLOCK}; {body}"));
        node.publish("v2");
        let prologs: Vec<_> = (1..=8)
            .map(|job| Running::start(&mut hook(&node, job, &["prolog"])))
            .collect();
        wait_until("all wait", || {
            node.lines(LOG)
                .iter()
                .filter(|it| it.ends_with("waits for v2"))
                .count()
                == 8
        });
        node.release();
        prologs
            .into_iter()
            .for_each(|it| drop(it.wait().exits(code)));
        assert_eq!(node.runs(), ["v2"]);
        assert_eq!(node.list(REFUSALS).len() as i32, code);
    }
}
#[test]
fn only_a_failed_update_fails_the_prolog_and_the_backoff_holds() {
    let node = applied();
    node.action(DENIED);
    node.publish("v2");
    for _ in 0..16 {
        prolog(&node, 1)
            .exits(1)
            .complains("has failed at v2: action exited with status 32");
    }
    assert_has(
        &node.read(LOG),
        "has failed at v2: action exited with status 32: mount.nfs: access denied",
    );
    assert_eq!(node.runs().len(), 15);
    node.run(&["pause"]).exits(0);
    prolog(&node, 1).exits(0);
    node.run(&["resume"]).exits(0);
    node.publish("a\nb");
    prolog(&node, 1)
        .exits(0)
        .complains("warning: cannot read the trigger");
    node.publish("v3");
    node.write(crate::rollout::GATE, "{");
    prolog(&node, 1).exits(0);
    node.remove(crate::rollout::GATE);
    node.configure(json!({"restore_before_retry": [node.path("etc")]}));
    prolog(&node, 1).exits(1).complains("cannot save a copy");
    assert_eq!(node.runs().len(), 15);
}

#[test]
fn at_its_timeout_the_job_starts_and_the_update_goes_on() {
    let node = applied();
    node.action(BLOCK);
    node.publish("v2");
    run(&mut hook(&node, 1, &["prolog", "--timeout", "5s"]))
        .exits(0)
        .complains("still not applied after 5s");
    node.release();
    wait_until("it is applied", || node.status()["state"] == "up-to-date");
}

#[test]
fn a_new_node_does_not_wait_but_an_overwritten_dna_does_not_make_a_node_new() {
    let node = with_slurm(Node::new());
    node.write(DNA, fixture("dna/compute.json"));
    node.publish("v0");
    prolog(&node, 1).exits(0);
    assert!(node.runs().is_empty());
    let tick = node.start_applying("v0");
    assert_eq!(prolog(&node, 1).exits(0).stderr, "");
    tick.kill();
    node.action(&format!("sed -i s/v0/v1/ {DNA}; {DENIED}"));
    node.publish("v1");
    node.check().exits(1);
    prolog(&node, 1).exits(1);
}

#[test]
fn with_wait_no_action_starts_until_the_last_job_has_ended() {
    let node = waiting_node();
    prolog(&node, 1).exits(0);
    node.publish("v2");
    assert_keys(
        &node.run(&["fleet", "--no-slurm", "--json"]).exits(1).json()["nodes"][0],
        json!({"state": "pending", "held_by": "job"}),
    );
    prolog(&node, 2).exits(0);
    run(&mut hook(&node, 1, &["epilog"])).exits(0);
    node.check().exits(0).prints("held by a running job");
    node.run(&["--force"]).exits(1).complains("a running job");
    assert_keys(
        &node.json(REPORT),
        json!({"state": "pending", "held_by": "job", "target_version": "v2"}),
    );
    assert!(node.runs().is_empty());
    run(&mut hook(&node, 2, &["epilog"])).exits(0);
    prolog(&node, 3).exits(0);
    assert_eq!(
        (node.runs(), node.list(JOBS)),
        (vec!["v2".to_owned()], vec!["3".to_owned()])
    );
}

#[test]
fn a_job_without_an_epilog_holds_nothing_for_ever() {
    let ends: [fn(&Node); 4] = [
        |node| node.write("state", IDLE),
        |node| {
            node.remove("opt/slurm/bin/sinfo");
            node.backdate(&format!("{JOBS}/1"), 3700);
        },
        |node| node.configure(json!({})),
        |node| {
            (
                node.remove("opt/slurm/bin/sinfo"),
                drop(node.run(&["hand-back"]).exits(0)),
            )
                .0
        },
    ];
    for end in ends {
        let node = waiting_node();
        prolog(&node, 1).exits(0);
        node.publish("v2");
        node.check().exits(0).prints("held by a running job");

        end(&node);
        node.check().exits(0);
        assert_eq!(node.runs(), ["v2"]);
    }
}

const ASKED: &str = "run/pcluster-check-update.asked.json";

#[test]
fn wait_holds_a_node_whose_job_had_no_prolog_and_starts_at_the_first_tick_after_it() {
    let node = waiting_node();
    node.check().exits(0);
    node.publish("v2");
    node.write(crate::rollout::GATE, "{");
    node.check().exits(3);
    node.remove(crate::rollout::GATE);
    assert!(!node.exists("asked"), "it was not about to start anything");
    node.check().exits(0).prints("held by a running job");
    node.write("state", IDLE);
    assert_eq!(node.status()["held_by"], "job");
    node.check().exits(0).prints("v2 is applied");
    assert_eq!(
        node.lines("asked"),
        ["sinfo --local -h -a -N -n n1 -O CPUsState:60,StateComplete:500"; 2]
    );
}

#[test]
fn an_outage_of_slurm_counts_as_a_job_for_an_hour_but_not_on_a_login_node() {
    for sinfo in ["exit 1", "", "sleep 999 & echo $! >pid; wait"] {
        let node = waiting_node();
        node.script("opt/slurm/bin/sinfo", sinfo);
        node.publish("v2");
        let check = || node.run(&["--read-timeout", "2s"]).exits(0);
        check().prints("held by a running job");
        wait_until("its children are gone", || {
            !node.exists("pid") || !is_alive(node.pid("pid"))
        });
        node.edit(ASKED, |it| it["failing_since"] = in_minutes(-60));
        check().prints("v2 is applied");
    }
    let node = waiting_node();
    node.write(DNA, fixture("dna/login.json"));
    node.publish("v2");
    node.check().exits(0).prints("v2 is applied");
}

#[test]
fn without_alloc_a_prolog_only_notes_its_job() {
    let spoil: [fn(&Node); 2] = [
        |node| node.write(CONF, "PrologFlags=Alloc\nPrologFlags=Serial\n"),
        |node| node.remove(CONF),
    ];
    for spoil in spoil {
        let node = applied();
        spoil(&node);
        node.publish("v2");
        prolog(&node, 1).exits(0).complains("PrologFlags=Alloc");
        assert_eq!(
            (node.runs().len(), node.list(JOBS)),
            (0, vec!["1".to_owned()])
        );
        let node = failed(node);
        prolog(&node, 2).exits(0).complains("has failed at v2");
        assert!(!node.exists("asked") && !node.exists(REFUSALS));
    }
}

#[test]
fn a_refusal_needs_slurmctlds_word_and_a_slot() {
    let node = applied();
    node.publish("v2");
    let node = failed(node);
    node.write("config", "PrologFlags             = (null)\n");
    prolog(&node, 1)
        .exits(0)
        .complains("slurmctld runs without");
    node.remove("config");
    prolog(&node, 1).exits(0).complains("has not confirmed");
    let node = with_slurm(node);
    node.write(REFUSALS, "in the way");
    prolog(&node, 1).exits(0).complains("cannot take a slot");
    node.remove(REFUSALS);
    node.configure(json!({"max_refusals": 0}));
    prolog(&node, 1).exits(0).complains("max_refusals is 0");

    node.configure(json!({"max_refusals": 1}));
    prolog(&node, 1).exits(1);
    prolog(&node, 2).exits(1);
    node.edit(&format!("{REFUSALS}/{}", node.list(REFUSALS)[0]), |it| {
        it["boot_id"] = "earlier".into()
    });
    let runs = node.runs().len();
    prolog(&node, 3)
        .exits(0)
        .complains("no further node may refuse a job");
    assert_eq!(node.runs().len(), runs, "the job did not start at once");
}

#[test]
fn prologs_that_race_take_no_more_places_than_there_are() {
    let head = Node::head();
    head.publish("v1");
    let nodes: Vec<_> = (1..=12)
        .map(|it| failed(with_slurm(head.neighbour(&format!("n{it}")))))
        .collect();
    for version in ["v2", "v3"] {
        head.publish(version);
        let prologs: Vec<_> = nodes
            .iter()
            .map(|it| Running::start(&mut hook(it, 1, &["prolog"])))
            .collect();
        let codes = prologs.into_iter().map(|it| it.wait().code).zip(1..);
        let refused: Vec<_> = codes
            .filter(|it| it.0 != 0)
            .map(|it| format!("n{}", it.1))
            .collect();
        assert_eq!((refused.len(), head.list(REFUSALS).len()), (3, 3));
        assert_eq!(
            head.run(&["fleet", "--json"]).json()["given_up"],
            json!(refused)
        );
        head.run(&["fleet"]).prints("refused a job on n");
    }
    head.publish("v4");
    head.run(&["fleet", "prune", "--older-than", "1d"]).exits(0);
    assert!(head.list(REFUSALS).is_empty());
}

#[test]
fn a_node_in_a_long_retry_counts_as_failed() {
    let node = applied();
    node.publish("v2");
    let node = failed(node);
    node.action(BLOCK);
    let _retry = node.start_blocked(&mut node.command(&[]));
    prolog(&node, 1).exits(1);
    assert_has(node.lines(LOG).last().unwrap(), "access denied");
}

#[test]
fn a_prolog_has_what_two_updates_under_a_job_left_mended_and_ignores_drift() {
    use crate::cookbook::*;
    let node = Cookbook::applied(false, &vec![("fs-a", "/a")]);
    node.write(CONF, "PrologFlags=Alloc");
    node.set(json!({"during_jobs": "wait"}));
    prolog(&node, 1).exits(0);
    let storage = vec![("fs-a", "/a"), ("fs-b", "/b")];
    for (version, change_set) in [("v2", EXISTING), ("v3", NO_STORAGE)] {
        node.update(version, &storage, change_set);
        node.check().exits(0).prints("held by a running job");
    }
    node.lose("/a");
    run(&mut hook(&node, 1, &["epilog"])).exits(0);
    assert_eq!(prolog(&node, 2).exits(0).stderr, "");
    assert_eq!(node.mounted(), ["/b fs-b"]);
}

#[test]
fn doctor_and_fleet_name_what_the_hooks_lack() {
    let head = with_slurm(Node::head());
    let verdict = || {
        head.run(&["doctor", "--json"])
            .doctor_check("slurm")
            .to_string()
    };
    assert_has(&verdict(), r#""ok""#);
    head.write(
        "opt/slurm/etc/scripts/prolog.d/50-update",
        include_str!("../../packaging/slurm/prolog.sh"),
    );
    assert_has(
        &verdict(),
        r#""failed","detail":"the prolog is installed without"#,
    );
    head.write(
        "opt/slurm/etc/scripts/epilog.d/50-update",
        include_str!("../../packaging/slurm/epilog.sh"),
    );
    for (name, setting) in [("n1", "wait"), ("n2", "update")] {
        let node = head.neighbour(name);
        node.configure(json!({"during_jobs": setting}));
        node.check().exits(0);
    }
    for hook in ["prolog", "epilog"] {
        assert_has(
            &verdict(),
            &format!(r#"{hook}.d/50-update is not executable"#),
        );
        assert_has(&verdict(), r#""failed""#);
        head.chmod(&format!("opt/slurm/etc/scripts/{hook}.d/50-update"), 0o755);
    }
    assert_has(
        &verdict(),
        r#""warning","detail":"Slurm never runs our hook, because slurm.conf has no Prolog=""#,
    );
    assert_has(
        &verdict(),
        "add Prolog=/opt/slurm/etc/scripts/prolog.d/* to /opt/slurm/etc/slurm.conf",
    );
    head.run(&["fleet"])
        .prints("during_jobs differs: it is update on n2, and wait on n1.");

    for (prolog, result) in [
        ("/opt/site/prolog.sh", "warning"),
        ("@/prolog.d/*.sh", "warning"),
        ("@/*", "warning"),
        ("@/prolog.d/[6-9]*", "warning"),
        ("@/prolog.d/*\nProlog=/opt/site/prolog.sh", "ok"),
        ("@/*/[0-9]?-*", "ok"),
        ("\"@/prolog.d/50-update\"", "ok"),
    ] {
        let lines = format!("PrologFlags=Alloc\nprolog={prolog}\nEpilog=@/epilog.d/*\n");
        head.write(CONF, lines.replace('@', "/opt/slurm/etc/scripts"));
        assert_has(&verdict(), &format!("\"{result}\""));
    }
    head.write(CONF, "");
    assert_has(&verdict(), "CustomSlurmSettings: [{PrologFlags: Alloc}]");
}

#[test]
fn the_scripts_fail_only_for_a_failed_update() {
    let node = Node::new();
    for (code, expected) in [(0, 0), (1, 1), (2, 0), (4, 0), (137, 0)] {
        node.script(
            "bin/pcluster-check-update",
            &format!("[ \"$*\" = 'slurm prolog' ] && exit {code}"),
        );
        run(Command::new(concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/packaging/slurm/prolog.sh"
        ))
        .env("PATH", node.path("bin")))
        .exits(expected);
    }
}

#[test]
fn a_node_that_has_failed_refuses_jobs_also_while_a_rollout_holds_the_fix() {
    let node = applied();
    node.publish("v2");
    let node = failed(node);
    node.run(&[
        "rollout",
        "start",
        "v3",
        "--timeout",
        "1ms",
        "--allow-ungated",
        "--nodes",
        "other",
    ])
    .exits(1);
    prolog(&node, 1).exits(1).complains("has failed at v2");
    assert_eq!(node.runs(), ["v2"]);
    node.configure(json!({"max_refusals": 0}));
    prolog(&node, 1).exits(0).complains("max_refusals is 0");
}

#[test]
fn parallelclusters_slurm_never_gets_the_callers_cluster() {
    let head = crate::fleet::cluster(600);
    head.write(SLURM_NAME, "head");
    head.script(
        "opt/slurm/bin/scontrol",
        r#"echo "$* ${SLURM_CONF-unset}" >asked; echo NodeName=n1 State=IDLE"#,
    );
    run(head
        .command(&["fleet"])
        .env("SLURM_CONF", "/other/slurm.conf"))
    .exits(0);
    assert_eq!(
        head.read("asked"),
        "--local --all --oneliner show node unset\n"
    );
}
