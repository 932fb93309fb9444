//! Finding and ending processes by more than their id, which the kernel reuses.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use procfs::process::{Process, Stat, all_processes};
use procfs::sys::kernel::random::boot_id;

use crate::base::process::ProcessIdentity;

/// What has not died this long after SIGKILL is stuck in the kernel.
const KILL_WAIT: Duration = Duration::from_secs(2);
const LOOK_EVERY: Duration = Duration::from_millis(50);

pub fn identify(pid: u32) -> io::Result<ProcessIdentity> {
    let stat = stat(pid.cast_signed()).map_err(io::Error::other)?;
    Ok(ProcessIdentity {
        pid: stat.pid,
        session: stat.session,
        start_ticks: stat.starttime,
        boot_id: current_boot()?,
    })
}

pub fn is_alive(process: &ProcessIdentity) -> bool {
    of_this_boot(process)
        && match stat(process.pid) {
            Ok(stat) => stat.starttime == process.start_ticks && is_running(&stat),
            // With `hidepid`, /proc does not show root's processes to others.
            Err(_) => kill(Pid::from_raw(process.pid), None) == Err(Errno::EPERM),
        }
}

/// Whether any process is left of the group that `leader` founded.
pub fn group_is_alive(leader: &ProcessIdentity) -> bool {
    if !of_this_boot(leader) || killpg(Pid::from_raw(leader.pid), None) == Err(Errno::ESRCH) {
        return false;
    }
    // An id is reused only after its group has emptied.
    if stat(leader.pid).is_ok_and(|stat| stat.starttime != leader.start_ticks) {
        return false;
    }
    // A later group with the same id may have lost its leader too, but it has another session.
    let is_member = |stat: Stat| {
        (stat.pgrp, stat.session) == (leader.pid, leader.session)
            && stat.starttime >= leader.start_ticks
            && is_running(&stat)
    };
    // If processes cannot be listed, the safe answer is that the group lives.
    all_processes().map_or(true, |all| {
        all.flatten().flat_map(|it| it.stat()).any(is_member)
    })
}

/// Sends SIGTERM and, after `grace`, SIGKILL. `pass_time` waits for at most the time that it is
/// given. Returns whether the group is gone.
pub fn end_group(
    leader: &ProcessIdentity,
    grace: Duration,
    mut pass_time: impl FnMut(Duration),
) -> bool {
    for (signal, wait) in [(Signal::SIGTERM, grace), (Signal::SIGKILL, KILL_WAIT)] {
        if !group_is_alive(leader) {
            return true;
        }
        let _ = killpg(Pid::from_raw(leader.pid), signal);
        // A stopped process handles SIGTERM only once it runs again.
        let _ = killpg(Pid::from_raw(leader.pid), Signal::SIGCONT);
        let deadline = Instant::now() + wait;
        while Instant::now() < deadline && group_is_alive(leader) {
            pass_time(LOOK_EVERY.min(wait));
        }
    }
    !group_is_alive(leader)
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
    Signal::try_from(number).map_or_else(|_| format!("signal {number}"), |it| it.to_string())
}

fn stat(pid: i32) -> procfs::ProcResult<Stat> {
    Process::new(pid)?.stat()
}

/// A zombie is dead, unless it is only a main thread that left before the others.
fn is_running(stat: &Stat) -> bool {
    !matches!(stat.state, 'Z' | 'X') || stat.num_threads > 1
}

fn of_this_boot(process: &ProcessIdentity) -> bool {
    // To `kill`, the ids up to 1 mean many processes, and a damaged record may hold one.
    process.pid > 1 && current_boot().is_ok_and(|boot| boot == process.boot_id)
}

fn current_boot() -> io::Result<String> {
    Ok(boot_id().map_err(io::Error::other)?.trim().to_owned())
}
