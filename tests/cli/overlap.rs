//! Nothing of an unsuccessful action runs beside its retry.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;

use crate::harness::*;

/// Starts each of `helpers` in the background, and blocks once all have written their ids.
fn node_with_helpers(runs_chef: bool, helpers: &[(&str, &str)]) -> Node {
    let node = Node::new();
    node.configure(json!({"action_runs_chef": runs_chef, "kill_grace": "100ms"}));
    let mut action = String::new();
    for (name, launch) in helpers {
        node.script(name, &format!("trap '' TERM INT; echo $$ >{name}.new; mv {name}.new {name}.pid; while [ -d \"$ROOT\" ]; do sleep 0.05; done"));
        action += &format!(
            "{}\nuntil [ -e {name}.pid ]; do sleep 0.01; done\n",
            launch.replace("@", &format!("./{name}"))
        );
    }
    node.action(&(action + BLOCK));
    node.publish("v1");
    node
}

const HELPERS: [(&str, &str); 5] = [
    ("grouped", "(timeout 600 @ &)"),
    ("child", "setsid @ &"),
    ("daemon", "(env -i setsid @ &)"),
    ("stunnel5", "(setsid @ &)"),
    ("amazon-efs-mount-watchdog", "@ &"),
];

#[test]
fn every_descendant_is_ended_but_the_daemons_that_are_meant_to_stay() {
    for (runs_chef, spared) in [
        (false, ["daemon", "stunnel5"]),
        (true, ["stunnel5", "amazon-efs-mount-watchdog"]),
    ] {
        for signal in [Signal::SIGTERM, Signal::SIGKILL] {
            let node = node_with_helpers(runs_chef, &HELPERS);
            node.start_blocked(&mut node.command(&[]))
                .signal(signal)
                .wait();
            node.publish("");
            node.check().exits(0);
            let living = HELPERS
                .iter()
                .map(|it| it.0)
                .filter(|name| is_alive(node.pid(&format!("{name}.pid"))));
            assert_eq!(living.collect::<Vec<_>>(), spared, "{signal}");
        }
    }
}

#[test]
fn what_a_complete_chef_run_started_lives_on_but_for_a_hung_mount() {
    let helpers = [
        ("daemon", "(setsid @ &)"),
        ("mount.nfs", "(setsid @ &)"),
        ("grouped", "@ &"),
    ];
    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        let node = node_with_helpers(true, &helpers);
        let tick = node.start_blocked(&mut node.command(&[]));
        node.write(
            CHEF_LOG,
            "INFO: *** Cinc Client 18.4.12 ***\nINFO: Cinc Client Run complete in 2 seconds\n",
        );
        tick.signal(signal).wait();
        node.publish("");
        node.check().exits(0);
        let living = helpers.map(|it| is_alive(node.pid(&format!("{}.pid", it.0))));
        assert_eq!(living, [true, false, false], "{signal}");
    }
}

#[test]
fn a_helper_that_keeps_forking_is_not_missed() {
    let node = Node::new();
    node.action("exec 9>mutex; hop() { if [ $1 -gt 0 ]; then hop $(($1 - 1)) & else sleep 20 & fi; }; hop 20 >/dev/null 2>&1 & exit 1");
    for round in 0..30 {
        node.publish(format!("v{round}"));
        node.run(&["--kill-grace", "100ms"]).exits(1);
        let mutex = std::fs::File::open(node.path("mutex")).unwrap();
        assert!(mutex.try_lock().is_ok(), "round {round}");
        mutex.unlock().unwrap();
    }
}

#[test]
fn interrupted_attempts_count_toward_the_backoff() {
    let node = Node::new();
    for _ in 0..15 {
        node.start_applying("v1").kill();
    }
    node.check().exits(1).prints("retry is not due");
    assert_eq!(node.runs().len(), 15);
}

#[test]
fn ctrl_z_is_refused_and_a_stopped_run_is_named() {
    let node = Node::new();
    let mut tick = node.start_applying("v1");
    let process = procfs::process::Process::new(tick.pid()).unwrap();
    assert_ne!(
        process.status().unwrap().sigign & 1 << (Signal::SIGTSTP as u32 - 1),
        0
    );
    kill(Pid::from_raw(process.pid), Signal::SIGSTOP).unwrap();
    wait_until("it has stopped", || process.stat().unwrap().state == 'T');
    let named = format!("process {} is stopped", process.pid);
    node.check().exits(5).prints(&named);
    node.run(&["doctor"]).exits(1).prints(&named);
}

#[test]
fn a_lack_of_descriptors_is_named_and_passes_for_nothing_else() {
    let node = Node::new();
    node.start_applying("v1").kill();
    node.action(r#"! grep -qs 'State:.[^ZX]' "/proc/$(cat pid)/status""#);
    let mut named = 0;
    let is_enough = |limit| {
        let script = format!(r#"ulimit -n {limit}; exec "$@""#);
        let ran = run(&mut node.command_under(&["sh", "-c", &script, "sh"], &[]));
        assert!(
            ![2, 3].contains(&ran.code)
                && !ran.stdout.contains("status 1")
                && !ran.stdout.contains("counts as an unfinished"),
            "{ran:?}"
        );
        named += u32::from(ran.stderr.contains("run out of file descriptors"));
        ran.code == 0
    };
    assert!((4..100).any(is_enough));
    assert!(named > 2);
}
