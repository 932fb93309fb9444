//! Keeps ticks out of jobs. A timer does not fire while its service runs, so the service sleeps.
//!
//! Nothing here touches the timer. So one that an admin has stopped stays so, and a service that
//! is killed, like one that wakes, is simply followed by the next tick.

use std::fs;
use std::io;
use std::os::unix::net::UnixDatagram;
use std::time::{Duration, Instant};

use super::jobs;
use super::rules::running::until_safety_tick;
use crate::config::{Settings, paths};
use crate::error::{Error, Result};
use crate::node::systemd::{self, SERVICE, TIMER};
use crate::report::rules::DuringJobs;
use crate::sys::{self, file, process, signals, stream};

/// A run by hand, or by an action, must return.
pub fn is_due(settings: &Settings) -> bool {
    settings.during_jobs == DuringJobs::Wait
        && jobs::are_noted(settings)
        && std::os::unix::process::parent_id() == 1
        && process::cgroup(std::process::id().cast_signed())
            .is_some_and(|it| it.contains(&format!("/{SERVICE}\n")))
}

/// Returns after the last epilog, or when the safety tick is due. The caller holds no lock.
pub fn sleep(settings: &Settings) -> io::Result<()> {
    // `systemctl stop` is no failure.
    signals::exit_well_on(signal_hook::consts::SIGTERM)?;
    let path = settings.root.join(paths::SLEEPER);
    let until = Instant::now() + until_safety_tick(sys::now());
    let left = || Some(until.saturating_duration_since(Instant::now())).filter(|it| !it.is_zero());
    // The notes are read both after the socket is made and after it is closed, so that no epilog is
    // missed, and no prolog that found the socket.
    while jobs::are_noted(settings)
        && let Some(left) = left()
    {
        file::if_present(fs::remove_file(&path))?;
        let socket = UnixDatagram::bind(&path)?;
        if jobs::are_noted(settings) {
            // The kernel lets a long wait overrun by up to 0.1 s, so the last second has a wait of its own.
            let early = left
                .checked_sub(Duration::from_secs(1))
                .filter(|it| !it.is_zero());
            stream::ready_by(
                &socket,
                nix::poll::PollFlags::POLLIN,
                Instant::now() + early.unwrap_or(left),
            );
        }
    }
    Ok(())
}

pub fn is_asleep(settings: &Settings) -> bool {
    jobs::connect_to_sleeper(settings).is_ok()
}

/// For a node whose upgrade from release 0.2 came in mid-job. The packages do the same.
pub fn undo_slowed_timer(settings: &Settings) -> Result<()> {
    let drop_in = settings.root.join(paths::QUIET_TIMER);
    let undo = || {
        if file::if_present(fs::remove_file(&drop_in))?.is_some() {
            systemd::systemctl(settings, &["daemon-reload"])?;
            systemd::systemctl(settings, &["try-restart", TIMER])?;
        }
        Ok(())
    };
    undo().map_err(Error::local("restore the timer by removing", &drop_in))
}
