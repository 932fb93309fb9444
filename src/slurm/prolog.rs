//! What Slurm's prolog does before a job starts on this node.

use std::io;
use std::time::{Duration, Instant};

use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};

use super::jobs;
use super::rules::running::{JobId, Readiness};
use crate::base::time::spoken;
use crate::config::{DuringJobs, Settings, paths};
use crate::dna;
use crate::error::{Error, Result};
use crate::node::lock::Lock;
use crate::node::log::Log;
use crate::node::records;
use crate::node::systemd::{self, SERVICE, TIMER};
use crate::report::reporter;
use crate::report::rules::{FailureKind, State};
use crate::sys::{self, raw};
use crate::tick::Tick;
use crate::tick::look::Look;

const LOOK_EVERY: Duration = Duration::from_millis(100);
/// The first tick may be one that was already under way, and the second may finish an older version.
const MOST_TICKS: u8 = 3;

pub struct Prolog<'a> {
    pub settings: &'a Settings,
    pub log: &'a mut Log,
    pub job: JobId,
    pub timeout: Duration,
    /// Runs a tick in this process, for where systemd is not running.
    pub tick: &'a dyn Fn(),
}

impl Prolog<'_> {
    /// Returns a warning if the job starts without the version, although nothing holds the node.
    /// `Error::NotReady` is the only error that should keep the job away.
    pub fn run(mut self) -> Result<Option<String>> {
        let deadline = Instant::now() + self.timeout;
        loop {
            let awaited = self.await_version(deadline);
            if self.settings.during_jobs == DuringJobs::Update
                || matches!(awaited, Err(Error::NotReady { .. } | Error::HeadNode))
            {
                return awaited.map(|(_, warning)| warning);
            }
            let is_first = jobs::noted(self.settings)?.is_none_or(|it| it.is_empty());
            jobs::add(self.settings, self.job)?;
            let (readiness, warning) = awaited?;
            // A tick records its attempt and then looks for jobs. This is the reverse, so one sees the other.
            if is_first
                && readiness == Readiness::Ready
                && self.is_applying()?
                && Instant::now() < deadline
            {
                jobs::remove(self.settings, |job| job == self.job)?;
                continue;
            }
            // The head node must know why this node will be slow to answer. A tick under way tells it itself.
            if is_first
                && readiness != Readiness::Unknown
                && let Ok(_held) = Lock::take(self.settings)
            {
                Tick::tell(self.settings, self.log, None)?;
            }
            return Ok(warning);
        }
    }

    fn await_version(&mut self, deadline: Instant) -> Result<(Readiness, Option<String>)> {
        let (began, mut ticks, mut turn) = (sys::now(), 0, None);
        loop {
            dna::own::read_unless_head_node(self.settings)?;
            let look = Look::take(self.settings)?;
            let (view, facts) = (look.status(self.settings, look.fault.as_ref()), look.facts);
            let in_dna = facts
                .applied_version()
                .is_none()
                .then(|| dna::own::read_or_empty(self.settings).config_version());
            let readiness = Readiness::of(&view, &facts, in_dna.flatten().as_ref(), sys::now());
            let version = view
                .target_version
                .map(|it| it.to_string())
                .unwrap_or_default();
            let not_ready = |reason: Option<String>| {
                Err(Error::NotReady {
                    version: version.clone(),
                    reason: reason.unwrap_or_default(),
                })
            };
            let has_just_failed = facts
                .open_attempt()
                .and_then(|it| it.last_failure.as_ref())
                .is_some_and(|it| it.at >= began);
            let left = deadline.saturating_duration_since(Instant::now());
            let warning = match readiness {
                Readiness::Held
                    if facts.jobs_running && turn.is_none() && self.other_jobs_have_ended()? =>
                {
                    continue;
                }
                Readiness::Ready | Readiness::BootedWithIt | Readiness::Held => None,
                Readiness::Unknown => view.reason,
                _ if turn.is_none() && self.is_timer_stopped() => Some(format!(
                    "{TIMER} is not active, so {version} is not applied"
                )),
                Readiness::Failed { is_retry_due }
                    if !is_retry_due || has_just_failed || ticks > 0 =>
                {
                    return not_ready(view.reason);
                }
                _ if left.is_zero() => Some(format!(
                    "{version} is still not applied after {}",
                    spoken(self.timeout)
                )),
                // Many jobs can start at once, and systemd limits how often a service may be started.
                _ if turn.is_none() => {
                    self.log.stop_holding_back();
                    self.log
                        .info(format_args!("Job {} waits for {version}", self.job));
                    self.log.flush();
                    turn = Some(Lock::take_within(self.settings, paths::PROLOG_LOCK, left).ok());
                    continue;
                }
                Readiness::Applying => {
                    while self.is_applying()? && Instant::now() < deadline {
                        std::thread::sleep(LOOK_EVERY);
                    }
                    continue;
                }
                _ if ticks < MOST_TICKS => {
                    ticks += 1;
                    self.have_it_applied(left);
                    continue;
                }
                // A fault of the node itself lets no attempt begin, so only the tick's report has it.
                _ => match reporter::last(self.settings).filter(|it| {
                    it.state == State::Failed && it.failure_kind == Some(FailureKind::Local)
                }) {
                    Some(report) if report.trigger_modified_at == view.trigger_modified_at => {
                        return not_ready(report.reason);
                    }
                    _ => Some(format!("no tick has applied {version}; the log says why")),
                },
            };
            return Ok((readiness, warning));
        }
    }

    fn other_jobs_have_ended(&mut self) -> Result<bool> {
        jobs::forget_ended_jobs(self.settings, self.log);
        Ok(jobs::noted(self.settings)?.is_none_or(|it| it.is_empty()))
    }

    /// An admin, or ParallelCluster during the bootstrap, holds a node in this way.
    fn is_timer_stopped(&self) -> bool {
        systemd::is_running(self.settings)
            && !systemd::timer_state(self.settings).is_ok_and(|it| it == "active")
    }

    fn is_applying(&self) -> Result<bool> {
        Ok(records::attempt_in_progress(&records::load_facts(self.settings)?.0.record).is_some())
    }

    /// The tick must outlive this process, and must not belong to slurmd. Its result is in the records.
    fn have_it_applied(&self, limit: Duration) {
        let deadline = Instant::now() + limit;
        let ran = if systemd::is_running(self.settings) {
            systemd::systemctl(self.settings, &["start", SERVICE], limit).map(drop)
        } else {
            self.tick_in_a_child(deadline)
        };
        // It may have found the lock taken, by a tick that is about to start the action.
        if ran.is_ok() {
            std::thread::sleep(LOOK_EVERY);
        }
    }

    fn tick_in_a_child(&self, deadline: Instant) -> io::Result<()> {
        let child = raw::fork_without_files(|| {
            let _ = nix::unistd::setsid();
            (self.tick)();
        })?;
        while waitpid(child, Some(WaitPidFlag::WNOHANG))? == WaitStatus::StillAlive
            && Instant::now() < deadline
        {
            std::thread::sleep(LOOK_EVERY / 10);
        }
        Ok(())
    }
}
