//! The supervised child, in which an action or a mend runs.

use std::io::{self, PipeReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use derive_more::Display;
use nix::poll::PollFlags;
use serde::{Deserialize, Serialize};

use crate::common::context::Context;
use crate::common::log::Log;
use crate::common::version::Version;
use crate::sys;
use crate::sys::process::{self, ProcessIdentity};
use crate::sys::time::format_duration;
use crate::sys::{failpoint, raw, signals, stream};
use crate::update::transcript::Transcript;

/// How soon a signal is noticed, or the exit of an action whose daemon holds its output open.
const WAKE_EVERY: Duration = Duration::from_millis(50);
/// The most that a pipe can hold, and so the most that a finished action can have left unread.
const PIPE_CAPACITY: usize = 1 << 20;
const CHUNK_BYTES: usize = 64 << 10;

const POLL_EVERY: Duration = Duration::from_secs(1);

/// How an action or a mend ended. Signals are given by name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, Display)]
pub enum Ending {
    #[display("exited with status {_0}")]
    Exited(i32),
    #[display("was killed by {_0}")]
    Killed(String),
    #[display("could not start: {_0}")]
    NotStarted(String),
    /// A step of the built-in action or of a mend failed, so the child exited with status 1.
    #[display("exited with status 1")]
    StepFailed { cause: String, is_chef: bool },
    /// The action succeeded, but its script is owed and may not run now, for this reason.
    #[display("skipped OnNodeUpdated, because {_0}")]
    ScriptWithheld(String),
    /// The action succeeded, but the late run of its script could not begin, for this cause.
    #[display("skipped OnNodeUpdated, whose late run could not start: {_0}")]
    ScriptNotStarted(String),
    #[display("timed out after {}", format_duration(*_0))]
    TimedOut(Duration),
    #[display("was interrupted by {_0}")]
    Interrupted(String),
    /// It gave way to this new version.
    #[display("was stopped, because {_0} has been published")]
    Superseded(Version),
    /// The tick that watched it was killed.
    #[display("was interrupted and never finished")]
    NeverFinished,
}

/// A child in its own process group. It does nothing until `run`, so that its identity can be
/// recorded first, and it exits if this process dies before then.
pub struct Child {
    pub identity: ProcessIdentity,
    pub transcript: Transcript,
    process: std::process::Child,
    /// One byte starts the child. It may answer with its [`Ending`].
    starter: UnixStream,
    output: Option<PipeReader>,
}

impl Child {
    pub fn fork_waiting(
        cx: &Context,
        body: impl Fn(&Context) -> Result<(), Ending> + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let settings = cx.settings.clone();
        let (starter, childs_starter) = UnixStream::pair()?;
        starter.set_nonblocking(true)?;
        let (output, childs_output) = io::pipe()?;
        let mut setup = Command::new("action");
        setup.process_group(0).current_dir("/").stdin(Stdio::null());
        setup
            .stdout(childs_output.try_clone()?)
            .stderr(childs_output);

        let process = raw::spawn(setup, childs_starter, move |mut starter: &UnixStream| {
            raw::restore_default_signals();
            raw::restore_normal_priority();
            // Without the mark, the group and the parents still lead to most descendants.
            let _ = process::mark_descendants();
            if starter.read_exact(&mut [0]).is_err() {
                return 127;
            }
            let Err(ending) = body(&Context::new(settings.clone())) else {
                return 0;
            };
            let _ = starter.write_all(&serde_json::to_vec(&ending).unwrap_or_default());
            1
        })?;
        Ok(Self {
            identity: process::identify(process.id())?,
            transcript: Transcript::default(),
            process,
            starter,
            output: Some(output),
        })
    }

    /// Starts the child, and waits for its first process, for `limit`, or for a request to stop.
    /// `poll` is called once a second, and can end the wait too. This kills nothing.
    pub fn run(
        &mut self,
        log: &Log,
        limit: Duration,
        mut poll: impl FnMut(&Transcript) -> Option<Ending>,
    ) -> Ending {
        let deadline = sys::instant() + limit;
        let mut next_poll = sys::instant() + POLL_EVERY;
        if signals::stop_request().is_none() {
            // This fails only if the child is dead, which the loop will find.
            let _ = self.starter.write_all(&[1]);
        }
        loop {
            if let Ok(Some(status)) = self.process.try_wait() {
                return self.read_ending(status);
            }
            if let Some(signal) = signals::stop_request() {
                return Ending::Interrupted(process::signal_name(signal));
            }
            let now = sys::instant();
            if now >= deadline {
                return Ending::TimedOut(limit);
            }
            if now >= next_poll {
                next_poll = now + POLL_EVERY;
                if let Some(ending) = poll(&self.transcript) {
                    return ending;
                }
                failpoint::await_turn();
            }
            let time = WAKE_EVERY.min(deadline - now);
            if self.output.is_some() {
                self.relay_output(Instant::now() + time, log);
            } else {
                sys::wait_until(time, || !matches!(self.process.try_wait(), Ok(None)));
            }
        }
    }

    /// Goes on logging the output for `time`, while the child's processes are being ended.
    pub fn linger(&mut self, time: Duration, log: &Log) {
        let until = Instant::now() + time;
        while Instant::now() < until {
            if !self.relay_output(until, log) {
                std::thread::sleep(until.saturating_duration_since(Instant::now()));
            }
        }
        let _ = self.process.try_wait();
    }

    /// Logs what is left of the output.
    pub fn finish(&mut self, log: &Log) {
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

    fn read_ending(&mut self, status: ExitStatus) -> Ending {
        // A stuck descendant may keep the starter open, so this takes what is there and ignores the error.
        let mut answer = Vec::new();
        let _ = self.starter.read_to_end(&mut answer);
        match (serde_json::from_slice(&answer), status.code()) {
            (Ok(ending), _) => ending,
            (_, Some(code)) => Ending::Exited(code),
            (_, None) => Ending::Killed(process::signal_name(status.signal().unwrap_or(0))),
        }
    }

    /// Returns whether any output came by `deadline`.
    fn relay_output(&mut self, deadline: Instant, log: &Log) -> bool {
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

impl Ending {
    /// Whether the child was stopped from outside, and did not end by itself.
    pub fn is_cut_off(&self) -> bool {
        matches!(
            self,
            Self::TimedOut(_) | Self::Interrupted(_) | Self::Superseded(_) | Self::NeverFinished
        )
    }

    /// `action exited with status 32`.
    pub fn of_action(&self) -> String {
        let subject = if *self == Self::NeverFinished {
            "the attempt"
        } else {
            "action"
        };
        format!("{subject} {self}")
    }
}
