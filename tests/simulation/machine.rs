//! Runs the real binary on one machine. A run that lasts is driven in lockstep: it suspends itself
//! after each round of its loop, so only one thing happens at a time and a history can be replayed.

use std::fs::File;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
use serde_json::Value;

use crate::disk::Disk;
use crate::stand_ins::{PROGRAMS, SHARED};

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_pcluster-check-update");
pub const ACTION: &str = "opt/parallelcluster/scripts/cluster-update-action.sh";

pub struct Machine {
    pub disk: Disk,
    pub booted_at: DateTime<Utc>,
}

pub struct Ran {
    pub code: i32,
    pub text: String,
}

impl Machine {
    pub fn new(cluster: &Disk, name: &str) -> Self {
        let disk = Disk(cluster.path(name));
        disk.link(SHARED, cluster.path("shared"));
        disk.link("clock", cluster.path("clock"));
        disk.link(
            ACTION,
            concat!(
                env!("CARGO_MANIFEST_DIR"),
                "/tests/simulation/stock-action.sh"
            ),
        );
        for program in PROGRAMS {
            disk.link(program, std::env::current_exe().unwrap());
        }
        Self {
            booted_at: disk.wall_clock(),
            disk,
        }
    }

    /// Only the stand-ins are on its PATH.
    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .env_clear()
            .stdin(Stdio::null())
            .env("PATH", self.disk.path("usr/bin"))
            .env("SIMULATION_ROOT", &self.disk.0)
            .env("PCLUSTER_CLOCK", self.disk.path("clock"))
            .env("PCLUSTER_BOOTED_AT", self.booted_at.timestamp().to_string())
            .env("PCLUSTER_HIDE_STEPS", "1");
        command
    }

    pub fn program(&self, words: &str) -> Command {
        let mut command = self.command(PROGRAM);
        command
            .arg("--root")
            .arg(&self.disk.0)
            .args(words.split_whitespace());
        command
    }

    pub fn run(&self, words: &str) -> Ran {
        run(&mut self.program(words))
    }

    pub fn json(&self, words: &str) -> (i32, Value) {
        let output = self.program(words).arg("--json").output().unwrap();
        let json = serde_json::from_slice(&output.stdout);
        (
            output.status.code().unwrap(),
            json.unwrap_or_else(|_| panic!("{words}: {output:?}")),
        )
    }

    pub fn doctor_says_ok(&self, check: &str) -> bool {
        let (_, json) = self.json("doctor");
        let checks = json["checks"].as_array().unwrap();
        checks.iter().find(|it| it["name"] == check).unwrap()["result"] == "ok"
    }

    /// What it prints goes to the file `output`.
    pub fn start(&self, command: &mut Command, output: &str) -> Process {
        let output = File::create(self.disk.path(output)).unwrap();
        command
            .env("PCLUSTER_LOCKSTEP", "1")
            .stdout(output.try_clone().unwrap())
            .stderr(output);
        #[expect(clippy::zombie_processes, reason = "`Process` waits for it")]
        let child = command.spawn().unwrap();
        Process(Some(Pid::from_raw(child.id() as i32)))
    }
}

pub fn run(command: &mut Command) -> Ran {
    let output = command.output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    Ran {
        code: output.status.code().unwrap_or(-1),
        text,
    }
}

/// Dropping it kills it.
pub struct Process(Option<Pid>);

impl Process {
    /// Lets it run until it ends, which gives its exit code, or suspends itself. It calls `meanwhile`.
    pub fn advance(&mut self, mut meanwhile: impl FnMut()) -> Option<i32> {
        let pid = self.0.unwrap();
        let mut status = WaitStatus::StillAlive;
        wait_until("a process ends its turn", || {
            meanwhile();
            status = waitpid(pid, Some(WaitPidFlag::WUNTRACED | WaitPidFlag::WNOHANG)).unwrap();
            status != WaitStatus::StillAlive
        });
        let code = match status {
            WaitStatus::Exited(_, code) => code,
            WaitStatus::Signaled(..) => -1,
            _ => return None,
        };
        self.0 = None;
        Some(code)
    }

    /// Waits for the workers that a suspended run has left at their jobs. Its other child is an ancestor of `blocked`.
    pub fn await_workers(&self, blocked: i32) {
        let parent = |pid: &i32| Some(procfs::process::Process::new(*pid).ok()?.stat().ok()?.ppid);
        let ancestors: Vec<_> = std::iter::successors(Some(blocked), parent).collect();
        let is_worker = |stat: procfs::process::Stat| {
            Some(Pid::from_raw(stat.ppid)) == self.0
                && !ancestors.contains(&stat.pid)
                && stat.state != 'Z'
        };
        wait_until("the workers end", || {
            let all = procfs::process::all_processes().unwrap().flatten();
            !all.flat_map(|it| it.stat()).any(is_worker)
        });
    }

    pub fn resume(&self) {
        kill(self.0.unwrap(), Signal::SIGCONT).unwrap();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if let Some(pid) = self.0 {
            let _ = (kill(pid, Signal::SIGKILL), waitpid(pid, None));
        }
    }
}

pub fn is_alive(pid: i32) -> bool {
    let stat = procfs::process::Process::new(pid).and_then(|process| process.stat());
    stat.is_ok_and(|stat| !matches!(stat.state, 'Z' | 'X'))
}

pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(
            began.elapsed() < Duration::from_secs(60),
            "gave up waiting until {what}"
        );
        std::thread::sleep(
            (began.elapsed() / 4).clamp(Duration::from_millis(2), Duration::from_millis(20)),
        );
    }
}
