//! Faults on demand, for tests. Without the `failpoints` feature these functions are empty.
//!
//! Each step appends its name to the file that `PCLUSTER_FAILPOINT_TRACE` names.
//! `PCLUSTER_FAILPOINT="kill 2 rename state.json"` kills the run at the second step of that name,
//! and `full` in place of `kill` fails that step as a full disk would. `stop` suspends the run there.

#[cfg(feature = "failpoints")]
pub use armed::{arm, half_hour, hides_steps, reach};
#[cfg(not(feature = "failpoints"))]
pub use disarmed::{arm, half_hour, hides_steps, reach};

#[cfg(not(feature = "failpoints"))]
mod disarmed {
    pub fn arm() {}

    pub fn half_hour() -> Option<i64> {
        None
    }

    pub fn hides_steps() -> bool {
        false
    }

    pub fn reach(_step: &str, _path: &std::path::Path) -> std::io::Result<()> {
        Ok(())
    }
}

#[cfg(feature = "failpoints")]
mod armed {
    use std::io::{self, Write};
    use std::path::Path;
    use std::sync::OnceLock;
    use std::{env, fs};

    use nix::sys::signal::{Signal, kill, raise};
    use nix::unistd::{Pid, getpid};

    /// Workers reach steps too, and a kill is meant for the whole run.
    static MAIN_PROCESS: OnceLock<Pid> = OnceLock::new();

    pub fn arm() {
        MAIN_PROCESS.get_or_init(getpid);
    }

    /// With `PCLUSTER_HALF_HOUR`, a test decides when the heartbeat is due, and the wall clock does not.
    pub fn half_hour() -> Option<i64> {
        env::var("PCLUSTER_HALF_HOUR").ok()?.parse().ok()
    }

    /// With `PCLUSTER_HIDE_STEPS`, a Slurm job on the machine that runs a test holds nothing in that test.
    pub fn hides_steps() -> bool {
        env::var_os("PCLUSTER_HIDE_STEPS").is_some()
    }

    pub fn reach(step: &str, path: &Path) -> io::Result<()> {
        let Some(trace) = env::var_os("PCLUSTER_FAILPOINT_TRACE") else {
            return Ok(());
        };
        let name = format!("{step} {}", path.file_name().unwrap_or_default().display());
        let mut file = fs::File::options().create(true).append(true).open(&trace)?;
        file.write_all(format!("{name}\n").as_bytes())?;
        let count = fs::read_to_string(&trace)?
            .lines()
            .filter(|line| *line == name)
            .count();

        let wanted = env::var("PCLUSTER_FAILPOINT").unwrap_or_default();
        if wanted == format!("kill {count} {name}") {
            kill(*MAIN_PROCESS.get_or_init(getpid), Signal::SIGKILL)?;
            raise(Signal::SIGKILL)?;
        }
        if wanted == format!("stop {count} {name}") {
            raise(Signal::SIGSTOP)?;
        }
        if wanted == format!("full {count} {name}") {
            return Err(nix::errno::Errno::ENOSPC.into());
        }
        Ok(())
    }
}
