//! Slurm's client programs.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use crate::cluster::slurm_conf::SlurmConf;
use crate::common::context::Context;
use crate::common::paths;
use crate::sys::{file, program, worker};

const USER_DEFAULTS: [&str; 4] = ["SINFO_", "SCONTROL_", "SLURM_TIME_FORMAT", "SLURM_CLUSTERS"];
/// Returns what the program prints. It runs from a worker, because a compute node mounts Slurm's programs from the head node.
pub fn ask(cx: &Context, name: &str, arguments: &[&str]) -> io::Result<String> {
    let home = cx.path(paths::SLURM_PROGRAMS);
    let mut limit = cx.limit(&home);
    let time = cx.time_left();
    // The worker must outlast the program, in order to kill it.
    (limit.each, limit.until) = (time + Duration::from_millis(500), None);
    worker::run(limit, || {
        let missing = || {
            io::Error::other(format!(
                "{name} is neither in {} nor on PATH",
                home.display()
            ))
        };
        let program = find(&home, name).ok_or_else(missing)?;
        let mut command = Command::new(&program);
        // ParallelCluster's programs know their own cluster, and the caller's shell may point at another.
        if program.starts_with(&home) {
            command
                .env_remove("SLURM_CONF")
                .env_remove("SLURM_CONF_SERVER");
        }
        // A user's own defaults would filter or reshape the answer.
        for (variable, _) in std::env::vars_os() {
            let name = variable.to_string_lossy();
            if USER_DEFAULTS.iter().any(|prefix| name.starts_with(prefix)) {
                command.env_remove(&variable);
            }
        }
        program::run(command.args(arguments).env("TZ", "UTC"), time)
    })
}

/// Whether the program is installed. Storage that does not answer may hide it, so that counts as yes.
pub fn has(cx: &Context, name: &str) -> bool {
    let home = cx.path(paths::SLURM_PROGRAMS);
    worker::run(cx.limit(&home), || Ok(find(&home, name).is_some())).unwrap_or(true)
}

/// Whether `scontrol` is where ParallelCluster puts it. Storage that does not answer counts as yes.
pub fn is_parallelclusters(cx: &Context) -> bool {
    let home = cx.path(paths::SLURM_PROGRAMS);
    worker::run(cx.limit(&home), || Ok(home.join("scontrol").exists())).unwrap_or(true)
}

fn find(home: &Path, name: &str) -> Option<PathBuf> {
    program::find(
        name,
        [home.to_owned()].into_iter().chain(program::on_path()),
    )
}

/// A compute node mounts `slurm.conf` from the head node.
pub fn read_conf(cx: &Context) -> io::Result<SlurmConf> {
    let own = cx.path(paths::SLURM_CONF);
    let read = |path: &Path| {
        let named = |error| io::Error::other(format!("cannot read {}: {error}", path.display()));
        file::read_text(path, 64 << 20).map_err(named)
    };
    worker::run(cx.limit(&own), || {
        let callers = std::env::var_os("SLURM_CONF").filter(|_| !own.exists());
        SlurmConf::of_files(&callers.map_or(own.clone(), PathBuf::from), read)
    })
}
