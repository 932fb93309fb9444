//! Finding processes by more than their id, which the kernel reuses.

use std::collections::HashSet;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use procfs::ProcError;
use procfs::process::{LimitValue, Process, Stat};
use procfs::sys::kernel::random::boot_id;
use serde::{Deserialize, Serialize};

/// Enough to tell a process from a later one with the same id.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProcessIdentity {
    pub pid: i32,
    pub session: i32,
    pub start_ticks: u64,
    pub boot_id: String,
}

/// A living process, seen while looking for an action's descendants.
#[derive(Clone, Debug, Default)]
pub struct ProcessInfo {
    pub identity: ProcessIdentity,
    pub parent: i32,
    pub group: i32,
    pub name: String,
    /// It has the mark that only the action's descendants inherit.
    pub is_marked: bool,
    /// It is marked, and its real user is neither root nor the one who runs this program.
    pub is_other_user: bool,
    /// The systemd service in whose cgroup it is.
    pub service: Option<String>,
}

/// On a node whose processes come and go faster than this many listings, no listing is complete.
const MOST_LISTINGS: usize = 100;

pub fn identify(pid: u32) -> io::Result<ProcessIdentity> {
    let stat = stat(pid.cast_signed()).map_err(to_io)?;
    Ok(identity(&stat, current_boot()?))
}

fn identity(stat: &Stat, boot_id: String) -> ProcessIdentity {
    ProcessIdentity {
        pid: stat.pid,
        session: stat.session,
        start_ticks: stat.starttime,
        boot_id,
    }
}

/// Doubt counts as alive.
pub fn is_alive(process: &ProcessIdentity) -> bool {
    of_this_boot(process).unwrap_or(true)
        && match stat(process.pid) {
            Ok(stat) => stat.starttime == process.start_ticks && is_running(&stat),
            // With `hidepid`, /proc does not show root's processes to others.
            Err(_) => kill(Pid::from_raw(process.pid), None) != Err(Errno::ESRCH),
        }
}

pub fn real_user(pid: i32) -> Option<u32> {
    Some(Process::new(pid).ok()?.status().ok()?.ruid)
}

/// The innermost systemd service among the process's cgroups. A user's own manager is no service of the node.
pub fn service(pid: i32) -> Option<String> {
    let is_service = |name: &&str| {
        (name.ends_with(".service") && !name.starts_with("user@"))
            || name.ends_with("slurmstepd.scope")
    };
    let cgroups = std::fs::read_to_string(format!("/proc/{pid}/cgroup")).ok()?;
    cgroups
        .rsplit(['/', '\n'])
        .find(is_service)
        .map(str::to_owned)
}

pub fn name(pid: i32) -> Option<String> {
    stat(pid).ok().filter(is_running).map(|stat| stat.comm)
}

pub fn is_stopped(pid: i32) -> bool {
    stat(pid).is_ok_and(|stat| matches!(stat.state, 'T' | 't'))
}

/// Gives this process a mark that all its descendants inherit, whichever group, session, parent or
/// environment they change to. The mark is the limit on file locks, which Linux does not enforce.
pub fn mark_descendants() -> io::Result<()> {
    let (_, hard) = getrlimit(Resource::RLIMIT_LOCKS)?;
    Ok(setrlimit(
        Resource::RLIMIT_LOCKS,
        mark(&identify(std::process::id())?),
        hard,
    )?)
}

/// A process id has at most 22 bits.
fn mark(founder: &ProcessIdentity) -> u64 {
    (founder.start_ticks << 22) | u64::from(founder.pid.cast_unsigned())
}

/// Every living process, and whether none can have been missed.
///
/// A process can fork and exit between a listing and the look at it. Its child is then in the next
/// listing, so this lists again until every new process could be looked at.
pub fn list_all(founder: &ProcessIdentity) -> io::Result<(Vec<ProcessInfo>, bool)> {
    let (mut seen, mut processes) = (HashSet::new(), Vec::new());
    for listing in 1..=MOST_LISTINGS {
        let mut lost_one = false;
        for pid in all_ids()?.into_iter().filter(|pid| seen.insert(*pid)) {
            match inspect(pid, founder) {
                Ok(Some(info)) => processes.push(info),
                Err(ProcError::PermissionDenied(_)) => {}
                Err(ProcError::Io(error, _))
                    if error.raw_os_error() != Some(Errno::ESRCH as i32) =>
                {
                    return Err(error);
                }
                Ok(None) | Err(_) => lost_one = true,
            }
        }
        // The second listing finds a child whose id has wrapped around.
        if !lost_one && listing > 1 {
            return Ok((processes, true));
        }
    }
    Ok((processes, false))
}

pub fn all_ids() -> io::Result<Vec<i32>> {
    let id = |entry: std::fs::DirEntry| entry.file_name().to_str()?.parse().ok();
    std::fs::read_dir("/proc")?
        .filter_map(|entry| entry.map(id).transpose())
        .collect()
}

fn inspect(pid: i32, founder: &ProcessIdentity) -> procfs::ProcResult<Option<ProcessInfo>> {
    let process = Process::new(pid)?;
    let stat = process.stat()?;
    if !is_running(&stat) {
        return Ok(None);
    }
    let is_marked = stat.starttime >= founder.start_ticks
        && matches!(process.limits()?.max_file_locks.soft_limit, LimitValue::Value(limit) if limit == mark(founder));
    Ok(Some(ProcessInfo {
        identity: identity(&stat, founder.boot_id.clone()),
        parent: stat.ppid,
        group: stat.pgrp,
        name: stat.comm,
        is_marked,
        is_other_user: is_marked
            && real_user(pid)
                .is_some_and(|user| user != 0 && user != nix::unistd::getuid().as_raw()),
        service: (stat.starttime >= founder.start_ticks)
            .then(|| service(pid))
            .flatten(),
    }))
}

/// This can block for as long as the process is stuck, so it is for a worker.
pub fn command_line(pid: i32) -> io::Result<Vec<String>> {
    Process::new(pid)
        .and_then(|process| process.cmdline())
        .map_err(to_io)
}

/// A process that keeps the filesystem at `directory` busy. Reading these links asks no file server.
pub fn user_of(directory: &Path) -> Option<String> {
    let uses_it = |pid: &i32| {
        let process = PathBuf::from(format!("/proc/{pid}"));
        let descriptors = std::fs::read_dir(process.join("fd"))
            .into_iter()
            .flatten()
            .flatten();
        let mut links = ["cwd", "root", "exe"]
            .map(|name| process.join(name))
            .into_iter()
            .chain(descriptors.map(|entry| entry.path()));
        links.any(|link| {
            link.read_link()
                .is_ok_and(|target| target.starts_with(directory))
        })
    };
    let pid = all_ids().ok()?.into_iter().find(uses_it)?;
    Some(format!("process {pid} ({})", name(pid)?))
}

/// `exited with status 32`, `was killed by SIGKILL`.
pub fn describe_exit(status: ExitStatus) -> String {
    match status.code() {
        Some(code) => format!("exited with status {code}"),
        None => format!(
            "was killed by {}",
            signal_name(status.signal().unwrap_or(0))
        ),
    }
}

pub fn signal_name(number: i32) -> String {
    Signal::try_from(number)
        .map_or_else(|_| format!("signal {number}"), |signal| signal.to_string())
}

fn stat(pid: i32) -> procfs::ProcResult<Stat> {
    Process::new(pid)?.stat()
}

/// A zombie is dead, unless it is only a main thread that left before the others.
fn is_running(stat: &Stat) -> bool {
    !matches!(stat.state, 'Z' | 'X') || stat.num_threads > 1
}

pub fn of_this_boot(process: &ProcessIdentity) -> io::Result<bool> {
    // To `kill`, the ids up to 1 mean many processes, and a damaged record may hold one.
    Ok(process.pid > 1 && current_boot()? == process.boot_id)
}

pub fn current_boot() -> io::Result<String> {
    Ok(boot_id().map_err(to_io)?.trim().to_owned())
}

fn to_io(error: ProcError) -> io::Error {
    match error {
        ProcError::Io(error, _) => error,
        other => io::Error::other(other),
    }
}
