//! Faults on demand, for tests. Without the `failpoints` feature no variable is read, and the
//! compiler drops the rest.
//!
//! Each step appends its name to the file that `PCLUSTER_FAILPOINT_TRACE` names.
//! `PCLUSTER_FAILPOINT="kill 2 rename state.json"` kills the run at the second step of that name,
//! and `full` in place of `kill` fails that step as a full disk would. `stop` suspends the run there.
//! `kill 7` alone kills it at the seventh step of any name.
//!
//! Each line of the file that `PCLUSTER_CLOCK` names has an instant in Unix nanoseconds, and the
//! seconds by which the clock has jumped then.

use std::io::{self, Write};
use std::path::Path;
use std::sync::OnceLock;
use std::time::Duration;
use std::{env, fs};

use chrono::{DateTime, Utc};
use nix::sys::signal::{Signal, kill, raise};
use nix::unistd::{Pid, getpid};

/// Workers reach steps too, and a kill is meant for the whole run.
static MAIN_PROCESS: OnceLock<Pid> = OnceLock::new();

pub fn arm() {
    if cfg!(feature = "failpoints") {
        MAIN_PROCESS.get_or_init(getpid);
    }
}

/// A variable with which a test steers the program.
#[inline(always)]
pub fn variable(name: &str) -> Option<String> {
    cfg!(feature = "failpoints").then(|| env::var(name).ok())?
}

pub fn reach(step: &str, path: &Path) -> io::Result<()> {
    let Some(trace) = variable("PCLUSTER_FAILPOINT_TRACE") else {
        return Ok(());
    };
    let name = format!("{step} {}", path.file_name().unwrap_or_default().display());
    let mut file = fs::File::options().create(true).append(true).open(&trace)?;
    file.write_all(format!("{name}\n").as_bytes())?;
    let steps = fs::read_to_string(&trace)?;
    let count = steps.lines().filter(|line| *line == name).count();
    let wanted = variable("PCLUSTER_FAILPOINT").unwrap_or_default();
    let by_number = wanted.strip_suffix(&format!(" {}", steps.lines().count()));
    match wanted
        .strip_suffix(&format!(" {count} {name}"))
        .or(by_number)
    {
        Some("kill") => {
            kill(*MAIN_PROCESS.get_or_init(getpid), Signal::SIGKILL)?;
            Ok(raise(Signal::SIGKILL)?)
        }
        Some("stop") => Ok(raise(Signal::SIGSTOP)?),
        Some("full") => Err(nix::errno::Errno::ENOSPC.into()),
        _ => Ok(()),
    }
}

/// Suspends a loop after each round, if a test drives it in lockstep.
pub fn await_turn() {
    if variable("PCLUSTER_LOCKSTEP").is_some() {
        let _ = raise(Signal::SIGSTOP);
    }
}

/// How far a test had moved the clock on by the real `time`.
pub fn clock_ahead(time: DateTime<Utc>) -> Duration {
    let Some(path) = variable("PCLUSTER_CLOCK") else {
        return Duration::ZERO;
    };
    let jump = |line: &str| {
        let (at, seconds) = line.split_once(' ')?;
        (at.parse().ok() <= time.timestamp_nanos_opt()).then(|| seconds.parse::<u64>().ok())?
    };
    let jumps = fs::read_to_string(path).unwrap_or_default();
    Duration::from_secs(jumps.lines().filter_map(jump).sum())
}
