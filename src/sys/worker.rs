//! Work that may never return, done in a child process that can be killed and abandoned.
//!
//! A thread is not enough: closing an NFSv4 file can block past SIGKILL, and the process, its lock
//! and its caller's pipe would stay with it.

use std::io::{self, BufRead, BufReader, PipeReader, PipeWriter, Write};
use std::time::{Duration, Instant};

use nix::poll::PollFlags;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::{Pid, getpid, getppid, setpgid};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{raw, stream};
use crate::base::time::spoken;

/// Runs `job` in a worker, and gives up on it after `limit`.
pub fn run<T: Serialize + DeserializeOwned>(
    limit: Duration,
    job: impl FnOnce() -> io::Result<T>,
) -> io::Result<T> {
    Worker::start(limit, |sender| sender.send(job()))?.receive_last()
}

/// The child's end: each result becomes one line of JSON.
pub struct Sender(PipeWriter);

impl Sender {
    pub fn send<T: Serialize>(&mut self, result: io::Result<T>) {
        let result = result.map_err(|error| error.to_string());
        if let Ok(mut line) = serde_json::to_vec(&result) {
            line.push(b'\n');
            // A failure means that the parent has stopped listening.
            let _ = self.0.write_all(&line);
        }
    }
}

pub struct Worker {
    pid: Pid,
    results: BufReader<PipeReader>,
    /// For each result, counted from the one before.
    limit: Duration,
    waiting_since: Instant,
    may_be_stuck: bool,
}

impl Worker {
    pub fn start(limit: Duration, job: impl FnOnce(&mut Sender)) -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        let parent = getpid();
        let pid = raw::fork(writer, |writer| {
            // An orphan could overwrite a newer report with an older one.
            let _ = nix::sys::prctl::set_pdeathsig(Signal::SIGKILL);
            // Stuck inside the built-in action's group, it would pass for a surviving action.
            let _ = setpgid(Pid::from_raw(0), Pid::from_raw(0));
            if getppid() == parent {
                job(&mut Sender(writer));
            }
        })?;
        Ok(Self {
            pid,
            results: BufReader::new(reader),
            limit,
            waiting_since: Instant::now(),
            may_be_stuck: true,
        })
    }

    pub fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let result: Result<T, String> = serde_json::from_slice(&self.next_line()?)?;
        result.map_err(io::Error::other)
    }

    /// For a result that the job sends after it has closed all its files.
    pub fn receive_last<T: DeserializeOwned>(mut self) -> io::Result<T> {
        let result = self.receive()?;
        self.finish();
        Ok(result)
    }

    /// For when the last result has come, so that nothing can delay the child's exit.
    pub fn finish(mut self) {
        self.may_be_stuck = false;
    }

    fn next_line(&mut self) -> io::Result<Vec<u8>> {
        let deadline = self.waiting_since + self.limit;
        let mut line = Vec::new();
        while line.last() != Some(&b'\n') {
            let ready = !self.results.buffer().is_empty()
                || stream::ready_by(self.results.get_ref(), PollFlags::POLLIN, deadline);
            let mut arrived = if ready { self.results.fill_buf()? } else { &[] };
            let taken = arrived.read_until(b'\n', &mut line)?;
            if taken == 0 {
                return Err(io::Error::other(if Instant::now() < deadline {
                    "its worker process ended without an answer".to_owned()
                } else {
                    format!("timed out after {}", spoken(self.limit))
                }));
            }
            self.results.consume(taken);
        }
        self.waiting_since = Instant::now();
        Ok(line)
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = kill(self.pid, Signal::SIGKILL);
        let _ = waitpid(self.pid, self.may_be_stuck.then_some(WaitPidFlag::WNOHANG));
    }
}
