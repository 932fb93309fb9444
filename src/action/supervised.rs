//! The action as a supervised child.

use std::io::{self, PipeReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use nix::poll::PollFlags;
use serde::{Deserialize, Serialize};
use wait_timeout::ChildExt;

use super::rules::outcome::{Ending, FailedStep};
use super::transcript::Transcript;
use crate::base::process::ProcessIdentity;
use crate::node::log::Log;
use crate::sys::signals::StopSignals;
use crate::sys::{process, raw, stream};

/// How soon a signal is noticed, or the exit of an action whose daemon holds its output open.
const LOOK_EVERY: Duration = Duration::from_millis(50);
/// The most that a pipe can hold, and so the most that a finished action can have left unread.
const PIPE_CAPACITY: usize = 1 << 20;
const CHUNK_BYTES: usize = 64 << 10;

/// What the child says through its socket before it exits.
#[derive(Serialize, Deserialize)]
pub enum Complaint {
    NotStarted(String),
    Failed(FailedStep),
}

/// A child in its own process group. It does nothing until `go`, so that its identity can be
/// recorded first, and it exits if this process dies before then.
pub struct Supervised {
    pub identity: ProcessIdentity,
    child: Child,
    /// One byte starts the child. It may answer with a [`Complaint`].
    starter: UnixStream,
    output: Option<PipeReader>,
    pub transcript: Transcript,
    pub failed_step: Option<FailedStep>,
    received_signal: StopSignals,
}

impl Supervised {
    pub fn hold(
        body: impl Fn() -> Result<(), Complaint> + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let received_signal = StopSignals::catch()?;
        let (starter, childs_starter) = UnixStream::pair()?;
        starter.set_nonblocking(true)?;
        let (output, childs_output) = io::pipe()?;
        let mut setup = Command::new("action");
        setup.process_group(0).current_dir("/").stdin(Stdio::null());
        setup
            .stdout(childs_output.try_clone()?)
            .stderr(childs_output);

        let child = raw::spawn(setup, childs_starter, move |mut starter: &UnixStream| {
            raw::restore_default_signals();
            raw::restore_normal_priority();
            // Without the mark, the group and the parents still lead to most descendants.
            let _ = process::mark_descendants();
            match starter.read_exact(&mut [0]).map(|()| body()) {
                Ok(Ok(())) => 0,
                Ok(Err(complaint)) => {
                    let _ = starter.write_all(&serde_json::to_vec(&complaint).unwrap_or_default());
                    1
                }
                Err(_) => 127,
            }
        })?;
        Ok(Self {
            identity: process::identify(child.id())?,
            child,
            starter,
            output: Some(output),
            transcript: Transcript::default(),
            failed_step: None,
            received_signal,
        })
    }

    pub fn go(&mut self) {
        if self.received_signal.received().is_none() {
            // This fails only if the child is dead, which `wait` will find.
            let _ = self.starter.write_all(&[1]);
        }
    }

    /// Ends a child that was never started.
    pub fn dismiss(mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }

    /// Waits for the action's first process, or for a request to stop. Its descendants may live on.
    pub fn wait(&mut self, until: Instant, log: &mut Log) -> Option<Ending> {
        loop {
            if let Ok(Some(status)) = self.child.try_wait() {
                match self.complaint() {
                    Some(Complaint::NotStarted(cause)) => return Some(Ending::NotStarted(cause)),
                    Some(Complaint::Failed(step)) => self.failed_step = Some(step),
                    None => {}
                }
                return Some(ending_of(status));
            }
            if let Some(signal) = self.received_signal.received() {
                return Some(Ending::Interrupted(process::signal_name(signal)));
            }
            self.pass_time(
                until
                    .checked_duration_since(Instant::now())?
                    .min(LOOK_EVERY),
                log,
            );
        }
    }

    /// Goes on logging the output, while the action's processes are being ended.
    pub fn linger(&mut self, time: Duration, log: &mut Log) {
        let until = Instant::now() + time;
        while Instant::now() < until {
            if !self.relay_output(until, log) {
                std::thread::sleep(until.saturating_duration_since(Instant::now()));
            }
        }
        let _ = self.child.try_wait();
    }

    /// Logs what is left of the output.
    pub fn finish(&mut self, log: &mut Log) {
        // Bounded, because a daemon may print without end.
        for _ in 0..=PIPE_CAPACITY / CHUNK_BYTES {
            if !self.relay_output(Instant::now(), log) {
                break;
            }
        }
        if let Some(output) = self.output.take()
            && let Err(error) = raw::fork(output, drain)
        {
            log.warning(format_args!(
                "cannot keep the output of the action's daemons open: {error}"
            ));
        }
        self.transcript.finish(log);
    }

    fn complaint(&mut self) -> Option<Complaint> {
        // A stuck descendant may keep the starter open, so this takes what is there and ignores the error.
        let mut bytes = Vec::new();
        let _ = self.starter.read_to_end(&mut bytes);
        serde_json::from_slice(&bytes).ok()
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

fn ending_of(status: ExitStatus) -> Ending {
    match status.code() {
        Some(code) => Ending::Exited(code),
        None => Ending::Killed(process::signal_name(status.signal().unwrap_or(0))),
    }
}
