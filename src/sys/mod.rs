//! Linux, without the product's rules.

pub mod atomic;
pub mod failpoint;
pub mod file;
pub mod mount_table;
pub mod process;
pub mod program;
#[allow(unsafe_code)]
pub mod raw;
pub mod sensitive;
pub mod signals;
pub mod stream;
mod stuck;
pub mod text;
pub mod time;
pub mod worker;

use std::time::{Duration, Instant};

use chrono::Utc;
use nix::errno::Errno;

use crate::sys::time::Timestamp;

pub fn now() -> Timestamp {
    let now = Utc::now();
    (now + failpoint::clock_ahead(now)).into()
}

/// The clock that never steps, for waits that a test may want to skip.
pub fn instant() -> Instant {
    Instant::now() + failpoint::clock_ahead(Utc::now())
}

/// Sleeps between two rounds of a loop, which a test may drive in lockstep.
pub fn sleep_between_rounds(time: Duration) {
    let until = instant() + time;
    failpoint::await_turn();
    std::thread::sleep(until.saturating_duration_since(instant()));
}

pub fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}

/// What the node has run out of, if that is what `error` means.
pub fn exhausted(error: &std::io::Error) -> Option<&'static str> {
    match Errno::from_raw(error.raw_os_error()?) {
        Errno::EAGAIN => Some("processes"),
        Errno::EMFILE | Errno::ENFILE => Some("file descriptors"),
        Errno::ENOMEM => Some("memory"),
        _ => None,
    }
}

/// Asks ever less often, until `condition` holds or `limit` has passed. Returns whether it does.
pub fn wait_until(limit: Duration, mut condition: impl FnMut() -> bool) -> bool {
    let began = Instant::now();
    while !condition() {
        let Some(left) = limit.checked_sub(began.elapsed()) else {
            return false;
        };
        let pause =
            (began.elapsed() / 4).clamp(Duration::from_millis(3), Duration::from_millis(100));
        std::thread::sleep(pause.min(left));
    }
    true
}
