//! Slurm's client programs.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use super::rules::prolog_flags;
use crate::config::{Settings, paths};
use crate::sys::{file, program, worker};

/// Runs it from a worker, because a compute node mounts Slurm's programs from the head node.
pub fn ask(settings: &Settings, name: &str, arguments: &[&str]) -> io::Result<String> {
    let home = settings.root.join(paths::SLURM_PROGRAMS);
    let mut limit = settings.limit(&home);
    let time = settings.time_left();
    // The worker must outlast the program, in order to kill it.
    (limit.each, limit.until) = (time + Duration::from_millis(500), None);
    worker::run(limit, || {
        let missing = || {
            io::Error::other(format!(
                "{name} is neither in {} nor on PATH",
                home.display()
            ))
        };
        let mut command = Command::new(find(&home, name).ok_or_else(missing)?);
        // A user's own defaults would filter or reshape the answer.
        for (variable, _) in std::env::vars_os().filter(|(it, _)| {
            ["SINFO_", "SCONTROL_", "SLURM_TIME_FORMAT", "SLURM_CLUSTERS"]
                .iter()
                .any(|prefix| it.as_encoded_bytes().starts_with(prefix.as_bytes()))
        }) {
            command.env_remove(variable);
        }
        program::run(command.args(arguments).env("TZ", "UTC"), time)
    })
}

/// Storage that does not answer may hide it, and then counts as having it.
pub fn has(settings: &Settings, name: &str) -> bool {
    let home = settings.root.join(paths::SLURM_PROGRAMS);
    worker::run(settings.limit(&home), || Ok(find(&home, name).is_some())).unwrap_or(true)
}

fn find(home: &Path, name: &str) -> Option<PathBuf> {
    program::find(
        name,
        [home.to_owned()].into_iter().chain(program::on_path()),
    )
}

/// Whether `slurm.conf` has `PrologFlags=Alloc`. A compute node mounts that file from the head node.
pub fn runs_prologs_at_allocation(settings: &Settings) -> io::Result<bool> {
    let path = std::env::var_os("SLURM_CONF")
        .map_or_else(|| settings.root.join(paths::SLURM_CONF), PathBuf::from);
    let read = |path: &Path| {
        let bytes = file::open(path).and_then(|(file, _)| file::read_up_to(file, 64 << 20));
        let named = |error| io::Error::other(format!("cannot read {}: {error}", path.display()));
        Ok(String::from_utf8_lossy(&bytes.map_err(named)?).into_owned())
    };
    worker::run(settings.limit(&path), || {
        prolog_flags::in_files(&path, read)
    })
}
