//! Faults on demand, for tests. Without the `failpoints` feature no variable is read, and the
//! compiler drops the rest.
//!
//! Each step appends its name to the file that `PCLUSTER_FAILPOINT_TRACE` names.
//! `PCLUSTER_FAILPOINT="kill 2 rename state.json"` kills the run at the second step of that name,
//! and `full` in place of `kill` fails that step as a full disk would. `stop` suspends the run there.

use std::io::{self, Write};
use std::path::Path;
use std::sync::OnceLock;
use std::{env, fs};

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
    match wanted.strip_suffix(&format!(" {count} {name}")) {
        Some("kill") => {
            kill(*MAIN_PROCESS.get_or_init(getpid), Signal::SIGKILL)?;
            Ok(raise(Signal::SIGKILL)?)
        }
        Some("stop") => Ok(raise(Signal::SIGSTOP)?),
        Some("full") => Err(nix::errno::Errno::ENOSPC.into()),
        _ => Ok(()),
    }
}
