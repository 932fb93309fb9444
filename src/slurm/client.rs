//! Slurm's client programs.

use std::io;
use std::process::Command;
use std::time::Instant;

use crate::config::{Settings, paths};
use crate::sys::{program, worker};

/// Runs it from a worker, because a compute node mounts Slurm's programs from the head node.
pub fn ask(settings: &Settings, name: &str, arguments: &[&str]) -> io::Result<String> {
    let home = settings.root.join(paths::SLURM_PROGRAMS);
    let mut limit = settings.limit(&home);
    let time = limit.until.map_or(limit.each, |it| {
        limit.each.min(it.saturating_duration_since(Instant::now()))
    });
    // The worker must outlast the program, in order to kill it.
    (limit.each, limit.until) = (time + std::time::Duration::from_secs(1), None);
    worker::run(limit, || {
        let missing = || {
            io::Error::other(format!(
                "{name} is neither in {} nor on PATH",
                home.display()
            ))
        };
        let mut command = Command::new(
            program::find(name, [home.clone()].into_iter().chain(program::on_path()))
                .ok_or_else(missing)?,
        );
        // A user's own defaults would filter or reshape the answer.
        for (variable, _) in std::env::vars_os().filter(|(it, _)| {
            [
                "SQUEUE_",
                "SCONTROL_",
                "SLURM_TIME_FORMAT",
                "SLURM_CLUSTERS",
            ]
            .iter()
            .any(|prefix| it.as_encoded_bytes().starts_with(prefix.as_bytes()))
        }) {
            command.env_remove(variable);
        }
        program::run(command.args(arguments).env("TZ", "UTC"), time)
    })
}
