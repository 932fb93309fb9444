//! Requests to stop, noted so that they can be acted on in good order.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use signal_hook::consts::{SIGALRM, SIGHUP, SIGINT, SIGTERM};

use super::raw;

pub struct StopSignals(Arc<AtomicUsize>);

impl StopSignals {
    /// Under `nohup`, SIGHUP stays ignored.
    pub fn catch() -> io::Result<Self> {
        let received = Arc::new(AtomicUsize::new(0));
        let hangup = (!raw::ignores_hangup()).then_some(SIGHUP);
        for signal in [SIGTERM, SIGINT].into_iter().chain(hangup) {
            signal_hook::flag::register_usize(signal, Arc::clone(&received), signal as usize)?;
        }
        raw::refuse_suspension();
        Ok(Self(received))
    }

    pub fn received(&self) -> Option<i32> {
        let signal = self.0.load(Ordering::Relaxed);
        i32::try_from(signal).ok().filter(|&signal| signal != 0)
    }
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
