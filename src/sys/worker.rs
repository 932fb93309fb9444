//! Work that may never return, done in a child process that can be killed and abandoned.
//!
//! A thread is not enough: closing an NFSv4 file can block past SIGKILL, and the process, its lock
//! and its caller's pipe would stay with it.

use std::ffi::CStr;
use std::io::{self, BufRead, BufReader, PipeReader, PipeWriter, Write};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use nix::poll::PollFlags;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::{Pid, getpid, getppid, setpgid};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::sys::time::format_duration;
use crate::sys::{raw, sensitive, stream, stuck};

/// A worker's process name. A stuck worker has only a read or an atomic write left to finish, so
/// it does not keep the next attempt waiting as a stuck process of the action does.
pub const NAME: &CStr = c"update-worker";

#[derive(Clone)]
pub struct Limit {
    /// For each result, counted from the one before.
    pub each: Duration,
    /// For all of them.
    pub until: Option<Instant>,
    /// What the worker will touch.
    pub path: PathBuf,
    /// Where workers that outlive SIGKILL are noted, so that they do not pile up.
    pub stuck_notes: Option<PathBuf>,
}

/// Runs `job` in a worker, and gives up on it after `limit`.
pub fn run<T: Serialize + DeserializeOwned>(
    limit: Limit,
    job: impl FnOnce() -> io::Result<T>,
) -> io::Result<T> {
    Worker::start(limit, |sender| sender.send(job()))?.receive_last()
}

/// Runs `job` on each of the `items` in one worker, up to the first error. The limit is for each item.
pub fn map<I, T: Serialize + DeserializeOwned>(
    limit: Limit,
    items: &[I],
    job: impl Fn(&I) -> io::Result<T>,
) -> io::Result<Vec<T>> {
    let mut worker = Worker::start(limit, |sender| {
        items.iter().for_each(|item| sender.send(job(item)))
    })?;
    let results = items
        .iter()
        .map(|_| worker.receive())
        .collect::<io::Result<_>>()?;
    worker.finish();
    Ok(results)
}

static HAS_TIMED_OUT: AtomicBool = AtomicBool::new(false);

/// Whether this process has given up on a worker, so that another look would probably cost another timeout.
pub fn has_timed_out() -> bool {
    HAS_TIMED_OUT.load(Ordering::Relaxed)
}

/// The child's end: each result becomes one line of JSON.
pub struct Sender(PipeWriter);

impl Sender {
    pub fn send<T: Serialize>(&mut self, result: io::Result<T>) {
        let result = result.map_err(|error| (error.raw_os_error(), error.to_string()));
        if let Ok(mut line) = sensitive::keep_both(|| serde_json::to_vec(&result)) {
            line.push(b'\n');
            // A failure means that the parent has stopped listening.
            let _ = self.0.write_all(&line);
        }
    }
}

pub struct Worker {
    pid: Pid,
    results: BufReader<PipeReader>,
    limit: Limit,
    waiting_since: Instant,
    may_be_stuck: bool,
}

impl Worker {
    pub fn start(limit: Limit, job: impl FnOnce(&mut Sender)) -> io::Result<Self> {
        if let Some(notes) = &limit.stuck_notes {
            stuck::refuse_another(notes, &limit.path, limit.each)?;
        }
        let (reader, writer) = io::pipe()?;
        let parent = getpid();
        let pid = raw::fork(writer, |writer| {
            // An orphan could overwrite a newer report with an older one.
            let _ = nix::sys::prctl::set_pdeathsig(Signal::SIGKILL);
            // The name keeps a stuck worker of the built-in action from being taken for a surviving part of the action.
            let _ = nix::sys::prctl::set_name(NAME);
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
        let result: Result<T, (Option<i32>, String)> = serde_json::from_slice(&self.next_line()?)?;
        result.map_err(|(code, text)| {
            code.map_or_else(|| io::Error::other(text), io::Error::from_raw_os_error)
        })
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

    /// Whether `receive` would return at once.
    pub fn is_ready(&self) -> bool {
        Instant::now() >= self.deadline() || self.has_answer_by(Instant::now())
    }

    fn has_answer_by(&self, deadline: Instant) -> bool {
        !self.results.buffer().is_empty()
            || stream::ready_by(self.results.get_ref(), PollFlags::POLLIN, deadline)
    }

    fn deadline(&self) -> Instant {
        let own = self.waiting_since + self.limit.each;
        self.limit.until.map_or(own, |until| until.min(own))
    }

    fn next_line(&mut self) -> io::Result<Vec<u8>> {
        let deadline = self.deadline();
        let mut line = Vec::new();
        while line.last() != Some(&b'\n') {
            // A worker that keeps answering must not outlast `until` either.
            let is_too_late = self
                .limit
                .until
                .is_some_and(|until| Instant::now() >= until);
            let ready = !is_too_late && self.has_answer_by(deadline);
            let mut arrived = if ready { self.results.fill_buf()? } else { &[] };
            let taken = arrived.read_until(b'\n', &mut line)?;
            if taken == 0 && Instant::now() < deadline {
                return Err(io::Error::other(
                    "its worker process ended without an answer",
                ));
            } else if taken == 0 {
                HAS_TIMED_OUT.store(true, Ordering::Relaxed);
                if let Some(notes) = &self.limit.stuck_notes {
                    stuck::note(notes, &self.limit.path, self.pid);
                }
                let waited = Duration::from_millis(
                    deadline
                        .saturating_duration_since(self.waiting_since)
                        .as_millis() as u64,
                );
                return Err(io::Error::other(format!(
                    "timed out after {}",
                    format_duration(waited)
                )));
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
