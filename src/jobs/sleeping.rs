//! Keeps ticks out of jobs. A timer does not fire while its service runs, so the service sleeps.
//!
//! Nothing here touches the timer. So one that an admin has stopped stays so, and a service that
//! is killed, like one that wakes, is simply followed by the next tick.

use std::os::unix::net::UnixDatagram;
use std::time::{Duration, Instant};
use std::{fs, io};

use nix::poll::PollFlags;

use crate::cluster::status::HEARTBEAT_EVERY;
use crate::common::context::Context;
use crate::common::paths;
use crate::common::systemd::SERVICE;
use crate::jobs;
use crate::sys::time::Timestamp;
use crate::sys::{self, file, process, signals, stream};

/// Whether this process is the service, and should sleep after its tick. A run by hand, or by an action, must return.
pub fn is_due(cx: &Context) -> bool {
    jobs::hold_updates(cx, None)
        && std::os::unix::process::parent_id() == 1
        && process::service(std::process::id().cast_signed()).is_some_and(|name| name == SERVICE)
}

/// Returns after the last epilog, or when the heartbeat is due. The caller holds no lock.
pub fn sleep(cx: &Context) -> io::Result<()> {
    // `systemctl stop` is no failure.
    signals::exit_well_on(signal_hook::consts::SIGTERM)?;
    if signals::stop_request().is_some() {
        return Ok(());
    }
    let path = cx.path(paths::SLEEPER);
    let until = Instant::now() + until_heartbeat(sys::now());
    // The notes are read both after the socket is made and after it is closed, so that no epilog is
    // missed, and no prolog that found the socket.
    while jobs::are_noted(cx) && Instant::now() < until {
        file::if_present(fs::remove_file(&path))?;
        let socket = UnixDatagram::bind(&path)?;
        if jobs::are_noted(cx) {
            // The kernel lets a long wait overrun by up to 0.1 s, so the last second has a wait of its own.
            let last_second = until - Duration::from_secs(1);
            let wake_at = if Instant::now() < last_second {
                last_second
            } else {
                until
            };
            stream::ready_by(&socket, PollFlags::POLLIN, wake_at);
        }
    }
    Ok(())
}

pub fn is_asleep(cx: &Context) -> bool {
    jobs::connect_to_sleeper(cx).is_ok()
}

fn until_heartbeat(now: Timestamp) -> Duration {
    let period = HEARTBEAT_EVERY.as_millis() as i64;
    Duration::from_millis((period - now.utc().timestamp_millis().rem_euclid(period)).unsigned_abs())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn heartbeats_fall_on_the_hour_and_the_half_hour() {
        let at = |minute| Timestamp::default().plus(Duration::from_mins(minute));
        let wait = |minute| until_heartbeat(at(minute)).as_secs() / 60;
        assert_eq!([wait(0), wait(29), wait(31)], [30, 1, 29]);
    }
}
