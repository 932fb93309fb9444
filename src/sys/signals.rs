//! Requests to stop, noted so that they can be acted on in good order.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use signal_hook::consts::{SIGALRM, SIGHUP, SIGINT, SIGTERM};

use crate::sys::raw;

/// The number of the last signal that asked this process to stop, or zero.
static STOP_REQUEST: OnceLock<Arc<AtomicUsize>> = OnceLock::new();

/// From now on, SIGTERM, SIGINT and SIGHUP are only noted. Under `nohup`, SIGHUP stays ignored.
pub fn catch_stop_requests() -> io::Result<()> {
    if STOP_REQUEST.get().is_some() {
        return Ok(());
    }
    let flag = STOP_REQUEST.get_or_init(Arc::default);
    let hangup = (!raw::ignores_hangup()).then_some(SIGHUP);
    for signal in [SIGTERM, SIGINT].into_iter().chain(hangup) {
        signal_hook::flag::register_usize(signal, Arc::clone(flag), signal as usize)?;
    }
    raw::refuse_suspension();
    Ok(())
}

/// The signal that has asked this process to stop, if one has.
pub fn stop_request() -> Option<i32> {
    let signal = STOP_REQUEST.get()?.load(Ordering::Relaxed);
    (signal != 0).then_some(signal as i32)
}

/// From now on, `signal` ends the process at once, with status 0.
pub fn exit_well_on(signal: i32) -> io::Result<()> {
    signal_hook::flag::register_conditional_shutdown(signal, 0, Arc::new(true.into())).map(drop)
}

pub fn exit_well_after(time: Duration) -> io::Result<()> {
    exit_well_on(SIGALRM)?;
    nix::unistd::alarm::set((time.as_secs_f64().ceil() as u32).max(1));
    Ok(())
}
