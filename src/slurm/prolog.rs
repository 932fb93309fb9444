//! What Slurm's prolog does before a job starts on this node. `rules::admission` decides.

use std::time::{Duration, Instant};

use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};

use super::jobs::{self, Waiting};
use super::rules::admission::{PrologStep, Readiness, Situation, judge};
use super::rules::prolog_flags;
use super::rules::running::JobId;
use super::{client, refusals, sleeping};
use crate::base::time::spoken;
use crate::base::version::{Trigger, Version};
use crate::config::{Settings, paths};
use crate::dna;
use crate::error::Result;
use crate::node::lock::Lock;
use crate::node::log::Log;
use crate::node::records;
use crate::node::systemd::{self, SERVICE, TIMER};
use crate::report::rules::{DuringJobs, State, Status};
use crate::sys::{self, raw};
use crate::tick::look::{Look, Purpose};

const LOOK_EVERY: Duration = Duration::from_millis(100);
/// The last fifth of the timeout, but no more than this, is for a last look and a refusal.
const LONGEST_RESERVE: Duration = Duration::from_secs(5);
/// On hung storage the service's tick takes longer, and the job need not wait for that.
const FALLS_ASLEEP_WITHIN: Duration = Duration::from_secs(2);

pub enum Admission {
    Start,
    /// The job starts without the version, although nothing holds the node.
    Warning(String),
    Refusal(String),
}

pub struct Prolog<'a> {
    settings: &'a Settings,
    log: &'a mut Log,
    job: JobId,
    /// Runs a tick in this process, for where systemd is not running.
    tick: &'a dyn Fn(),
    waits_until: Instant,
    waiting: Option<Waiting>,
}

impl<'a> Prolog<'a> {
    pub fn run(
        settings: &'a Settings,
        log: &'a mut Log,
        job: JobId,
        tick: &'a dyn Fn(),
    ) -> Result<Admission> {
        let timeout = settings.prolog_timeout;
        let waits_until = Instant::now() + timeout - LONGEST_RESERVE.min(timeout / 5);
        let mut prolog = Self {
            settings,
            log,
            job,
            tick,
            waits_until,
            waiting: None,
        };
        let mut admission = prolog.admit()?;
        // A tick records its work and then looks for jobs. This is the reverse, so one sees the other.
        if matches!(admission, Admission::Start) && prolog.is_at_work() {
            admission = prolog.admit()?;
        }
        if settings.during_jobs == DuringJobs::Wait && !matches!(admission, Admission::Refusal(_)) {
            prolog.put_service_to_sleep()?;
        }
        Ok(admission)
    }

    fn admit(&mut self) -> Result<Admission> {
        let admission = self.await_version();
        if !matches!(admission, Ok(Admission::Refusal(_))) {
            jobs::note(self.settings, self.job)?;
        }
        admission
    }

    fn await_version(&mut self) -> Result<Admission> {
        let (settings, began) = (self.settings, sys::now());
        let (mut ticks, mut turn, mut obstacle) = (0, None, None);
        loop {
            let look = Look::take(settings, Purpose::Prolog(self.job))?;
            let (status, facts) = (look.lasting_status(settings), &look.facts);
            let in_dna = match status.state {
                State::UpToDate => None,
                _ => dna::own::read_unless_head_node(settings)?.config_version(),
            };
            let readiness = Readiness::of(&status, facts, in_dna.as_ref(), sys::now());
            let publish = look.trigger.clone().unwrap_or_default();
            if turn.is_none() && !matches!(readiness, Readiness::Ready | Readiness::Unknown) {
                obstacle = self.obstacle_to_waiting();
            }
            if obstacle.is_none() && readiness.has_failed() {
                obstacle = self.lack_of_place(refusals::is_one_left(settings, &publish));
            }
            let failures = facts.record.attempt.iter().chain(&facts.record.mend);
            let situation = Situation {
                readiness,
                is_powerless: obstacle.is_some(),
                has_turn: turn.is_some(),
                ticks,
                has_seen_a_failure: failures
                    .flat_map(|it| &it.last_failure)
                    .any(|it| it.at >= began),
                is_late: self.is_late(),
            };
            let trouble = self.trouble(&status, readiness);
            let warning = |obstacle: Option<String>| {
                Admission::Warning(
                    obstacle.map_or(trouble.clone(), |it| format!("{trouble}; {it}")),
                )
            };
            match judge(situation) {
                PrologStep::Start => return Ok(Admission::Start),
                PrologStep::StartWithWarning => return Ok(warning(obstacle)),
                PrologStep::Refuse => {
                    return Ok(match self.obstacle_to_refusing(&publish) {
                        None => Admission::Refusal(trouble),
                        obstacle => warning(obstacle),
                    });
                }
                PrologStep::AwaitTurn => turn = Some(self.await_turn(&status)?),
                PrologStep::AwaitWork => {
                    while self.is_at_work() && !self.is_late() {
                        std::thread::sleep(LOOK_EVERY);
                    }
                }
                PrologStep::HaveTickRun => {
                    ticks += 1;
                    self.have_tick_run(self.waits_until);
                    // It may have found the lock taken, by a tick that is about to start the action.
                    std::thread::sleep(LOOK_EVERY.min(self.time_left()));
                }
            }
        }
    }

    fn trouble(&self, status: &Status, readiness: Readiness) -> String {
        let version = status.target_version.as_ref().map_or("", Version::as_str);
        let reason = status.reason.as_deref().unwrap_or_default();
        match readiness {
            Readiness::Ready | Readiness::Unknown => reason.to_owned(),
            _ if readiness.has_failed() => format!("this node has failed at {version}: {reason}"),
            _ if self.is_late() => format!(
                "{version} is still not applied after {}",
                spoken(self.settings.prolog_timeout)
            ),
            _ => format!("{version} is not applied"),
        }
    }

    fn obstacle_to_waiting(&self) -> Option<String> {
        let may_be_in_mid_job =
            "so the job may have been running for long, and the prolog only notes it";
        match client::runs_prologs_at_allocation(self.settings) {
            Ok(true) => self
                .is_timer_stopped()
                .then(|| format!("{TIMER} is not active")),
            Ok(false) => Some(format!(
                "slurm.conf lacks PrologFlags=Alloc, {may_be_in_mid_job}"
            )),
            Err(error) => Some(format!(
                "nothing shows PrologFlags=Alloc ({error}), {may_be_in_mid_job}"
            )),
        }
    }

    /// The file may have been changed since slurmctld read it.
    fn obstacle_to_refusing(&self, publish: &Trigger) -> Option<String> {
        match client::ask(self.settings, "scontrol", &["show", "config"]) {
            Ok(answer) if prolog_flags::in_answer(&answer) => {
                self.lack_of_place(refusals::take(self.settings, publish))
            }
            Ok(_) => Some("slurmctld runs without PrologFlags=Alloc".to_owned()),
            Err(error) => Some(format!(
                "slurmctld has not confirmed PrologFlags=Alloc: {error}"
            )),
        }
    }

    fn lack_of_place(&self, has_one: Result<bool>) -> Option<String> {
        let most = self.settings.max_refusals;
        match has_one {
            Ok(true) => None,
            Ok(false) => Some(format!(
                "no more nodes may be given up, as max_refusals is {most}"
            )),
            Err(error) => Some(error.to_string()),
        }
    }

    /// Many jobs can start at once, and one tick serves them all.
    fn await_turn(&mut self, status: &Status) -> Result<Option<Lock>> {
        self.mark_as_waiting()?;
        jobs::forget(self.settings, |it| it == self.job)?;
        let version = status.target_version.as_ref().map_or("", Version::as_str);
        self.log.stop_holding_back();
        self.log
            .info(format_args!("Job {} waits for {version}", self.job));
        self.log.flush();
        Ok(Lock::take_within(self.settings, paths::PROLOG_LOCK, self.time_left()).ok())
    }

    fn mark_as_waiting(&mut self) -> Result<()> {
        if self.waiting.is_none() {
            self.waiting = Some(Waiting::begin(self.settings, self.job)?);
        }
        Ok(())
    }

    /// The service's tick also tells the head node why this node will be slow to answer.
    fn put_service_to_sleep(&mut self) -> Result<()> {
        if sleeping::is_asleep(self.settings) || self.is_at_work() || self.is_timer_stopped() {
            return Ok(());
        }
        self.mark_as_waiting()?;
        let until = self.waits_until.min(Instant::now() + FALLS_ASLEEP_WITHIN);
        self.have_tick_run(until);
        // A tick that began before the job was noted does not sleep.
        if systemd::is_running(self.settings) && !sleeping::is_asleep(self.settings) {
            self.have_tick_run(until);
        }
        Ok(())
    }

    /// An admin, or ParallelCluster during the bootstrap, holds a node in this way.
    fn is_timer_stopped(&self) -> bool {
        systemd::is_running(self.settings)
            && !systemd::timer_state(self.settings).is_ok_and(|it| it == "active")
    }

    fn is_at_work(&self) -> bool {
        records::load_facts(self.settings)
            .is_ok_and(|(facts, _)| records::is_at_work(&facts.record))
    }

    fn time_left(&self) -> Duration {
        self.waits_until.saturating_duration_since(Instant::now())
    }

    fn is_late(&self) -> bool {
        self.time_left().is_zero()
    }

    /// The tick must outlive this process, and must not belong to slurmd. Its result is in the records.
    fn have_tick_run(&self, until: Instant) {
        let began = Instant::now();
        let wait = |has_ended: &mut dyn FnMut() -> bool| {
            while !has_ended() && !sleeping::is_asleep(self.settings) && Instant::now() < until {
                std::thread::sleep((began.elapsed() / 4).clamp(LOOK_EVERY / 20, LOOK_EVERY));
            }
        };
        if !systemd::is_running(self.settings) {
            let child = raw::fork_without_files(|| {
                let _ = nix::unistd::setsid();
                (self.tick)();
            });
            if let Ok(child) = child {
                wait(&mut || {
                    waitpid(child, Some(WaitPidFlag::WNOHANG)) != Ok(WaitStatus::StillAlive)
                });
            }
        } else if let Ok(mut start) =
            systemd::start_systemctl(self.settings, &["start", SERVICE], Duration::MAX)
        {
            wait(&mut || start.has_ended());
        }
    }
}
