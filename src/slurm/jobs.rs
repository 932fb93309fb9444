//! The Slurm jobs on this node, and the slower timer that goes with them.
//!
//! Only the timer's schedule changes, and never whether it runs. So nothing here can start a timer
//! that an admin has stopped, or leave one stopped.

use std::fs;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use super::rules::running::{self, JobId};
use crate::config::{DuringJobs, Settings, paths};
use crate::error::{Error, Result};
use crate::node::identity;
use crate::node::lock::Lock;
use crate::node::log::Log;
use crate::node::systemd::{self, TIMER};
use crate::slurm;
use crate::sys::{atomic, file, process, worker};

const SAFETY_SCHEDULE: &str = include_str!("../../units/during-jobs.conf");

/// `None` if the timer has its normal schedule, because the directory is made first and removed last.
pub fn noted(settings: &Settings) -> Result<Option<Vec<JobId>>> {
    let directory = settings.root.join(paths::JOBS);
    let entries = file::if_present(fs::read_dir(&directory))
        .map_err(Error::local("list the jobs in", &directory))?;
    Ok(entries.map(|it| {
        it.flatten()
            .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
            .collect()
    }))
}

pub fn add(settings: &Settings, job: JobId) -> Result<()> {
    let _held = lock(settings)?;
    write(&marker(settings, job), "")?;
    let drop_in = settings.root.join(paths::QUIET_TIMER);
    if systemd::is_running(settings) && !drop_in.exists() {
        write(&drop_in, SAFETY_SCHEDULE)?;
        reload(settings).map_err(Error::local("slow the timer down with", &drop_in))?;
    }
    Ok(())
}

/// After the last job, the timer gets its schedule back.
pub fn remove(settings: &Settings, has_ended: impl Fn(JobId) -> bool) -> Result<()> {
    if noted(settings)?.is_none() {
        return Ok(());
    }
    let _held = lock(settings)?;
    let Some(noted) = noted(settings)? else {
        return Ok(());
    };
    let (ended, running): (Vec<_>, Vec<_>) = noted.into_iter().partition(|it| has_ended(*it));
    for path in ended.into_iter().map(|it| marker(settings, it)) {
        fs::remove_file(&path).map_err(Error::local("remove", &path))?;
    }
    if !running.is_empty() {
        return Ok(());
    }
    let drop_in = settings.root.join(paths::QUIET_TIMER);
    let restore = || {
        file::if_present(fs::remove_file(&drop_in))?;
        if systemd::is_running(settings) {
            reload(settings)?;
        }
        fs::remove_dir_all(settings.root.join(paths::JOBS))
    };
    restore().map_err(Error::local("restore the timer by removing", &drop_in))
}

/// Forgets the jobs whose epilog never ran, and returns them.
pub fn forget_ended(settings: &Settings) -> Result<Vec<JobId>> {
    let Some(noted) = noted(settings)? else {
        return Ok(Vec::new());
    };
    // Thousands of nodes do this in the same instant, so slurmctld is asked only as a last resort.
    let with_steps =
        worker::run(settings.limit("/proc".as_ref()), jobs_with_steps).unwrap_or_default();
    let in_slurm = noted
        .iter()
        .any(|it| !with_steps.contains(it))
        .then(|| ask_slurm(settings).ok())
        .flatten();
    let mut ended = Vec::new();
    for job in noted {
        let path = marker(settings, job);
        let unconfirmed_for = path
            .metadata()
            .and_then(|it| it.modified())
            .ok()
            .and_then(|it| it.elapsed().ok())
            .unwrap_or_default();
        match running::is_running(job, &with_steps, in_slurm.as_deref(), unconfirmed_for) {
            Some(true) => drop(
                fs::File::open(path).and_then(|it| it.set_modified(std::time::SystemTime::now())),
            ),
            Some(false) => ended.push(job),
            None => {}
        }
    }
    remove(settings, |job| ended.contains(&job))?;
    Ok(ended)
}

fn jobs_with_steps() -> io::Result<Vec<JobId>> {
    let steps = process::all_ids()?
        .into_iter()
        .filter(|pid| process::name(*pid).is_some_and(|it| it == "slurmstepd"));
    Ok(steps
        .filter_map(|pid| running::of_step(&process::command_line(pid).ok()?.join(" ")))
        .collect())
}

fn ask_slurm(settings: &Settings) -> io::Result<Vec<JobId>> {
    let node = identity::name(settings);
    let arguments = [
        "--all",
        "--noheader",
        "--states",
        "RUNNING,SUSPENDED,CONFIGURING,STOPPED",
        "--nodelist",
        node.as_str(),
        "--format",
        "%A",
    ];
    let answer = slurm::client::ask(settings, "squeue", &arguments)?;
    answer
        .split_whitespace()
        .map(|it| it.parse().map_err(io::Error::other))
        .collect()
}

fn reload(settings: &Settings) -> io::Result<()> {
    systemd::systemctl(settings, &["daemon-reload"], settings.read_timeout)?;
    // A timer whose first tick fell into a job has nothing to count its interval from, and would never fire.
    if systemd::property(settings, TIMER, "SubState")? == ["elapsed"] {
        systemd::systemctl(settings, &["try-restart", TIMER], settings.read_timeout)?;
    }
    Ok(())
}

fn lock(settings: &Settings) -> Result<Lock> {
    Lock::take_within(
        settings,
        paths::JOBS_LOCK,
        settings.read_timeout.max(Duration::from_secs(5)),
    )
}

fn marker(settings: &Settings, job: JobId) -> PathBuf {
    settings.root.join(paths::JOBS).join(job.to_string())
}

fn write(path: &std::path::Path, text: &str) -> Result<()> {
    atomic::create_parents(path)
        .and_then(|()| atomic::VOLATILE.replace(path, text.as_bytes()))
        .map_err(Error::local("write", path))
}

/// Gives the timer its schedule back if no epilog has, or if the node no longer waits for jobs.
pub fn forget_ended_jobs(settings: &Settings, log: &mut Log) {
    let forgotten = match settings.during_jobs {
        DuringJobs::Wait => forget_ended(settings),
        DuringJobs::Update => remove(settings, |_| true).map(|()| Vec::new()),
    };
    match forgotten {
        Ok(jobs) => jobs
            .iter()
            .for_each(|job| log.warning(format_args!("Job {job} has ended without its epilog"))),
        Err(error) => log.warning(error),
    }
}
