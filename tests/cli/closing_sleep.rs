//! The stock script's closing sleep is skipped, and nothing else about it changes.

use crate::cookbook::*;
use crate::harness::*;
use crate::slurm::{IDLE, prolog, with_slurm};

fn applied() -> Cookbook {
    let node = Cookbook::boot_in_table(with_slurm(Node::new()), false, &vec![]);
    node.write("state", IDLE);
    node.check().exits(0);
    node
}

#[test]
fn the_wait_for_the_dna_stays_and_the_hook_sees_nothing_of_the_skip() {
    let node = applied();
    assert!(!node.exists("slept"));
    node.write(
        "hook",
        "env >environment; ls -l /proc/$$/fd >>environment; bash -c 'type -t sleep' >kind",
    );
    node.remove(SHARED_DNA);
    node.publish("v2");
    let tick = Running::start(&mut node.command(&[]));
    wait_until("it waits for the dna", || node.exists("waiting"));
    node.share("v2", &vec![], NO_STORAGE);
    tick.wait().exits(0);
    assert!(!node.exists("slept"));
    assert!(
        !["BASH_ENV", "skip-sleep"]
            .iter()
            .any(|it| node.read("environment").contains(it))
    );
    assert_eq!(node.read("kind"), "file\n");
}

#[test]
fn a_script_that_differs_and_one_whose_skip_cannot_be_set_up_simply_sleep() {
    for (old, new, bash_env) in [
        ("GET_DNA_FILE", "WAITS", None),
        ("sleep 60", "sleep 61", None),
        ("#!/bin/bash", "#!/bin/sh", None),
        ("", "", Some("/dev/null")),
    ] {
        let node = applied();
        node.executable(ACTION, &node.read(ACTION).replace(old, new));
        run(node
            .command(&["--force"])
            .envs(bash_env.map(|file| ("BASH_ENV", file))))
        .exits(0);
        assert!(node.exists("slept"), "{new}");
    }
}

#[test]
fn the_prolog_refuses_a_job_once_chef_is_killed_and_admits_one_only_with_its_mount() {
    let node = applied();
    node.update("v2", &vec![("fs-a", "/a")], MANAGED);
    node.fault("2 die");
    prolog(&node, 1).exits(1).complains("has failed at v2");
    wait_until("the failure is shared", || {
        node.run(&["fleet", "history"])
            .stdout
            .contains("Chef never finished")
    });
    node.remove("fault");
    assert_eq!(prolog(&node, 2).exits(0).stderr, "");
    assert_eq!(node.mounted(), ["/a fs-a"]);
}

#[test]
fn nothing_of_the_skip_reaches_the_hook_in_any_mode_of_bash() {
    for variable in [
        ("POSIXLY_CORRECT", "1"),
        ("SHELLOPTS", "posix"),
        ("SHELLOPTS", "allexport"),
    ] {
        let node = applied();
        node.script_for(
            "bash",
            "opt/parallelcluster/scripts/fetch_and_run",
            "env >environment; ls -l /proc/$$/fd >>environment",
        );
        run(node.command(&["--force"]).envs([variable])).exits(0);
        let environment = node.read("environment");
        assert!(
            !["BASH_ENV", "skip-sleep", "BASH_FUNC_sleep"]
                .iter()
                .any(|it| environment.contains(it)),
            "{variable:?}"
        );
    }
}
