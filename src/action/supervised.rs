//! The action as a supervised child.

use std::io::{self, PipeReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use nix::poll::PollFlags;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use wait_timeout::ChildExt;

use super::transcript::Transcript;
use crate::base::process::ProcessIdentity;
use crate::node::log::Log;
use crate::policy::node::outcome::Ending;
use crate::sys::{process, raw, stream};

/// How soon a signal is noticed, or the exit of an action whose daemon holds its output open.
const LOOK_EVERY: Duration = Duration::from_millis(50);
/// The most that a pipe can hold, and so the most that a finished action can have left unread.
const PIPE_CAPACITY: usize = 1 << 20;
const CHUNK_BYTES: usize = 64 << 10;

/// A child in its own process group. It does nothing until `run`, so that its identity can be
/// recorded first, and it exits if this process dies before then.
pub struct Supervised {
    pub identity: ProcessIdentity,
    child: Child,
    /// One byte releases the child. If it cannot start, it answers with the cause.
    gate: UnixStream,
    output: Option<PipeReader>,
    transcript: Transcript,
    received_signal: Arc<AtomicUsize>,
}

impl Supervised {
    /// `body` returns an exit status, or the reason why it could not start.
    pub fn hold(body: impl Fn() -> io::Result<i32> + Send + Sync + 'static) -> io::Result<Self> {
        let received_signal = catch_stop_signals()?;
        let (gate, childs_gate) = UnixStream::pair()?;
        gate.set_nonblocking(true)?;
        let (output, childs_output) = io::pipe()?;
        let mut setup = Command::new("action");
        setup.process_group(0).current_dir("/").stdin(Stdio::null());
        setup
            .stdout(childs_output.try_clone()?)
            .stderr(childs_output);

        let child = raw::spawn(setup, childs_gate, move |mut gate: &UnixStream| {
            raw::restore_default_signals();
            raw::restore_normal_priority();
            gate.read_exact(&mut [0])
                .and_then(|()| body())
                .unwrap_or_else(|error| {
                    let _ = gate.write_all(error.to_string().as_bytes());
                    127
                })
        })?;
        Ok(Self {
            identity: process::identify(child.id())?,
            child,
            gate,
            output: Some(output),
            transcript: Transcript::default(),
            received_signal,
        })
    }

    /// Releases the action and waits for its first process. The rest of its group may live on.
    pub fn run(&mut self, limit: Duration, log: &mut Log) -> Ending {
        let deadline = Instant::now() + limit;
        if self.stop_signal().is_none() {
            // This fails only if the child is dead, which the loop will find.
            let _ = self.gate.write_all(&[1]);
        }
        loop {
            if let Ok(Some(status)) = self.child.try_wait() {
                let mut cause = String::new();
                let _ = self.gate.read_to_string(&mut cause);
                return if cause.is_empty() {
                    ending_of(status)
                } else {
                    Ending::NotStarted(cause)
                };
            }
            if let Some(signal) = self.stop_signal() {
                return Ending::Interrupted(process::signal_name(signal));
            }
            match deadline.checked_duration_since(Instant::now()) {
                Some(left) => self.pass_time(left.min(LOOK_EVERY), log),
                None => return Ending::TimedOut(limit),
            }
        }
    }

    /// Returns whether the whole group is gone.
    pub fn end_group(&mut self, grace: Duration, log: &mut Log) -> bool {
        let identity = self.identity.clone();
        let gone = process::end_group(&identity, grace, |time| {
            let until = Instant::now() + time;
            while Instant::now() < until {
                if !self.relay_output(until, log) {
                    std::thread::sleep(until.saturating_duration_since(Instant::now()));
                }
            }
        });
        let _ = self.child.try_wait();
        gone
    }

    /// Logs what is left of the output, and returns its last lines.
    pub fn finish(mut self, log: &mut Log) -> Vec<String> {
        // Bounded, because a daemon may print without end.
        for _ in 0..=PIPE_CAPACITY / CHUNK_BYTES {
            if !self.relay_output(Instant::now(), log) {
                break;
            }
        }
        if let Some(output) = self.output
            && let Err(error) = raw::fork(output, drain)
        {
            log.warning(format_args!(
                "cannot keep the output of the action's daemons open: {error}"
            ));
        }
        self.transcript.finish(log)
    }

    fn stop_signal(&self) -> Option<i32> {
        let signal = self.received_signal.load(Ordering::Relaxed);
        i32::try_from(signal).ok().filter(|&signal| signal != 0)
    }

    fn pass_time(&mut self, time: Duration, log: &mut Log) {
        if self.output.is_some() {
            self.relay_output(Instant::now() + time, log);
        } else {
            let _ = self.child.wait_timeout(time);
        }
    }

    /// Returns whether any output came by `deadline`.
    fn relay_output(&mut self, deadline: Instant, log: &mut Log) -> bool {
        let Some(output) = &mut self.output else {
            return false;
        };
        if !stream::ready_by(&*output, PollFlags::POLLIN, deadline) {
            return false;
        }
        let mut chunk = [0; CHUNK_BYTES];
        match output.read(&mut chunk) {
            Ok(0) | Err(_) => self.output = None,
            Ok(length) => self.transcript.add(&chunk[..length], log),
        }
        self.output.is_some()
    }
}

/// Reads the output of the action's daemons until the last has closed it, so that none dies of SIGPIPE.
fn drain(mut output: PipeReader) {
    raw::restore_default_signals();
    let _ = nix::unistd::setsid();
    let _ = std::env::set_current_dir("/");
    let _ = nix::sys::prctl::set_name(c"action-drain");
    let _ = io::copy(&mut output, &mut io::sink());
}

/// From here on, a request to stop is noted and acted on in good order.
fn catch_stop_signals() -> io::Result<Arc<AtomicUsize>> {
    let received = Arc::new(AtomicUsize::new(0));
    let hangup = (!raw::ignores_hangup()).then_some(SIGHUP);
    for signal in [SIGTERM, SIGINT].into_iter().chain(hangup) {
        signal_hook::flag::register_usize(signal, Arc::clone(&received), signal as usize)?;
    }
    Ok(received)
}

fn ending_of(status: ExitStatus) -> Ending {
    match status.code() {
        Some(code) => Ending::Exited(code),
        None => Ending::Killed(process::signal_name(status.signal().unwrap_or(0))),
    }
}
