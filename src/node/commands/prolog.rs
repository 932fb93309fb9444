//! What Slurm's prolog does before a job starts on this node. `readiness` decides.

use std::time::{Duration, Instant};

use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};

use crate::cluster::slurm_conf::SlurmConf;
use crate::cluster::status::{State, Status};
use crate::cluster::{dna, refusals, slurm};
use crate::common::context::Context;
use crate::common::error::Result;
use crate::common::flags::SettingFlags;
use crate::common::lock::{self, Claim, Lock};
use crate::common::paths;
use crate::common::systemd::{self, SERVICE, TIMER};
use crate::common::trigger::Trigger;
use crate::common::values::DuringJobs;
use crate::common::version::or_empty;
use crate::jobs::sinfo::JobId;
use crate::jobs::{self, Waiting, sleeping};
use crate::node::commands::check::{self, CheckFlags};
use crate::node::commands::readiness::{PrologStep, Readiness, Situation, judge};
use crate::node::report::snapshot::Snapshot;
use crate::node::tick::admission;
use crate::sys::sensitive::Sensitive;
use crate::sys::time::format_duration;
use crate::sys::{self, raw};
use crate::update::attempt;
use crate::update::decision::{Decision, Goal};

const POLL_EVERY: Duration = Duration::from_millis(100);
/// The last fifth of the timeout, but no more than this, is for a last look and a refusal.
const LONGEST_RESERVE: Duration = Duration::from_secs(5);
/// On hung storage the service's tick takes longer, and the job need not wait for that.
const FALLS_ASLEEP_WITHIN: Duration = Duration::from_secs(2);

pub enum PrologAnswer {
    Start,
    /// The job starts without the version, although nothing holds the node.
    Warning(Sensitive),
    Refusal(Sensitive),
}

pub struct Prolog<'a> {
    cx: &'a Context,
    job: JobId,
    /// For the tick that it forks where systemd is not running.
    flags: &'a SettingFlags,
    waits_until: Instant,
    waiting: Option<Waiting>,
}

impl<'a> Prolog<'a> {
    pub fn run(cx: &'a Context, job: JobId, flags: &'a SettingFlags) -> Result<PrologAnswer> {
        let timeout = cx.settings.prolog_timeout;
        let waits_until = Instant::now() + timeout - LONGEST_RESERVE.min(timeout / 5);
        let mut prolog = Self {
            cx,
            job,
            flags,
            waits_until,
            waiting: None,
        };
        let mut answer = prolog.admit()?;
        // A tick claims and then looks for jobs. This is the reverse, so one sees the other.
        if matches!(answer, PrologAnswer::Start) && attempt::is_at_work(cx) {
            answer = prolog.admit()?;
        }
        if cx.settings.during_jobs == DuringJobs::Wait
            && !matches!(answer, PrologAnswer::Refusal(_))
        {
            prolog.put_service_to_sleep()?;
        }
        Ok(answer)
    }

    fn admit(&mut self) -> Result<PrologAnswer> {
        let answer = self.await_version();
        if !matches!(answer, Ok(PrologAnswer::Refusal(_))) {
            jobs::note(self.cx, self.job)?;
        }
        answer
    }

    fn await_version(&mut self) -> Result<PrologAnswer> {
        let (cx, began) = (self.cx, sys::now());
        let (mut ticks, mut turn, mut obstacle) = (0, None, None);
        loop {
            let mut node = Snapshot::read_without_lock(cx)?;
            node.facts.is_held_by_job = jobs::hold_updates(cx, Some(self.job));
            let publish = node.facts.trigger.clone().unwrap_or_default();
            let (status, mut readiness) = self.read_readiness(&mut node)?;
            let is_on_record = attempt::is_supervised(&node.facts.record);
            let is_mending = is_on_record && node.facts.is_mending_wanted_mounts();
            let is_starting = !is_on_record && Claim::is_taken(cx);
            // Mounts that look right in the middle of a mend may not stay so.
            if is_starting || (is_mending && readiness == Readiness::Ready) {
                readiness = Readiness::Applying;
            }
            if turn.is_none() && !matches!(readiness, Readiness::Ready | Readiness::Unknown) {
                obstacle = self.obstacle_to_waiting();
            }
            if obstacle.is_none() && readiness.has_failed() {
                obstacle = self.lack_of_slot(refusals::is_one_left(cx, &publish));
            }
            let record = &node.facts.record;
            let tries = record.attempt.iter().map(|attempt| &attempt.tries);
            let situation = Situation {
                readiness,
                is_powerless: obstacle.is_some(),
                has_turn: turn.is_some(),
                ticks,
                has_seen_a_failure: tries
                    .chain(record.mend_tries())
                    .flat_map(|tries| &tries.last_failure)
                    .any(|failure| failure.at >= began),
                is_late: self.is_late(),
            };
            let trouble = self.trouble(&status, readiness, is_mending);
            let warning = |obstacle| match obstacle {
                Some(obstacle) => {
                    PrologAnswer::Warning(Sensitive::of(format_args!("{trouble}; {obstacle}")))
                }
                None => PrologAnswer::Warning(trouble.clone()),
            };
            match judge(situation) {
                PrologStep::Start => return Ok(PrologAnswer::Start),
                PrologStep::StartWithWarning => return Ok(warning(obstacle)),
                PrologStep::Refuse => {
                    return Ok(match self.prepare_refusal(&publish) {
                        None => PrologAnswer::Refusal(trouble),
                        obstacle => warning(obstacle),
                    });
                }
                PrologStep::AwaitTurn => turn = Some(self.await_turn(&status)?),
                PrologStep::AwaitWork => self.wait_while(|| {
                    attempt::is_at_work(cx) && self.is_work_on_record() == is_on_record
                }),
                PrologStep::HaveTickRun => {
                    ticks += 1;
                    // A tick that finds the lock taken does nothing, and would count all the same.
                    self.wait_while(|| {
                        lock::holder(&cx.path(paths::LOCK)).is_some() && !self.is_work_on_record()
                    });
                    self.have_tick_run(self.time_left(), || self.is_work_on_record());
                    // Another tick may have just taken the lock, and be about to start the action.
                    std::thread::sleep(POLL_EVERY.min(self.time_left()));
                }
            }
        }
    }

    /// Decides as the tick does. A stored fault counts only while the node has work to do.
    fn read_readiness(&self, node: &mut Snapshot) -> Result<(Status, Readiness)> {
        let has_failed_behind_gate = node.facts.failure_behind_gate().is_some();
        node.facts.look_behind_gate();
        let decision = admission::foresee(self.cx, node, &Goal::Due, Some(self.job))?;
        let mut status = node.status(self.cx, &decision);
        if status.state == State::UpToDate {
            return Ok((status, Readiness::Ready));
        }
        if !matches!(decision, Decision::Rest(_)) {
            status = node.with_stored_fault(self.cx, status);
        }
        dna::read_unless_head_node(self.cx)?;
        let readiness = Readiness::of(&status, &decision, &node.facts, has_failed_behind_gate);
        Ok((status, readiness))
    }

    fn wait_while(&self, mut condition: impl FnMut() -> bool) {
        sys::wait_until(self.time_left(), || !condition());
    }

    fn trouble(&self, status: &Status, readiness: Readiness, is_mending: bool) -> Sensitive {
        let version = or_empty(status.target_version.as_ref());
        let reason = status.reason.clone().unwrap_or_else(|| Sensitive::of(""));
        let timeout = format_duration(self.cx.settings.prolog_timeout);
        match readiness {
            Readiness::Ready | Readiness::Unknown => reason,
            _ if readiness.has_failed() => {
                Sensitive::of(format_args!("this node has failed at {version}: {reason}"))
            }
            _ if is_mending && self.is_late() => {
                Sensitive::of(format_args!("a mend is still running after {timeout}"))
            }
            _ if is_mending => Sensitive::of("a mend is running"),
            _ if self.is_late() => Sensitive::of(format_args!(
                "{version} is still not applied after {timeout}"
            )),
            _ => Sensitive::of(format_args!("{version} is not applied")),
        }
    }

    fn obstacle_to_waiting(&self) -> Option<String> {
        let may_be_in_mid_job =
            "so the job may already be running, and is neither delayed nor refused";
        match slurm::read_conf(self.cx).map(|conf| conf.runs_prologs_at_allocation()) {
            Ok(true) => self
                .is_timer_stopped()
                .then(|| format!("{TIMER} is not active")),
            Ok(false) => Some(format!(
                "slurm.conf lacks PrologFlags=Alloc, {may_be_in_mid_job}"
            )),
            Err(error) => Some(format!(
                "PrologFlags=Alloc cannot be confirmed ({error}), {may_be_in_mid_job}"
            )),
        }
    }

    /// Takes one of the fleet's slots for a refusal. Returns what forbids the refusal, if anything does.
    fn prepare_refusal(&self, publish: &Trigger) -> Option<String> {
        // slurm.conf may have been changed since slurmctld read it.
        match slurm::ask(self.cx, "scontrol", &["show", "config"]) {
            Ok(answer) if SlurmConf::parse(&answer).runs_prologs_at_allocation() => {}
            Ok(_) => return Some("slurmctld runs without PrologFlags=Alloc".to_owned()),
            Err(error) => {
                return Some(format!(
                    "slurmctld has not confirmed PrologFlags=Alloc: {error}"
                ));
            }
        }
        self.lack_of_slot(refusals::take(self.cx, publish))
    }

    fn lack_of_slot(&self, has_one: Result<bool>) -> Option<String> {
        let most = self.cx.settings.max_refusals;
        match has_one {
            Ok(true) => None,
            Ok(false) => Some(format!(
                "no further node may refuse a job, because max_refusals is {most}"
            )),
            Err(error) => Some(error.to_string()),
        }
    }

    /// Many jobs can start at once, and one tick serves them all.
    fn await_turn(&mut self, status: &Status) -> Result<Option<Lock>> {
        self.mark_as_waiting()?;
        jobs::forget(self.cx, |job| job == self.job)?;
        let version = or_empty(status.target_version.as_ref());
        self.cx.log.stop_holding_back();
        self.cx
            .log
            .info(format_args!("Job {} waits for {version}", self.job));
        self.cx.log.flush();
        Ok(Lock::take_within(self.cx, paths::PROLOG_LOCK, self.time_left()).ok())
    }

    fn mark_as_waiting(&mut self) -> Result<()> {
        if self.waiting.is_none() {
            self.waiting = Some(Waiting::begin(self.cx, self.job)?);
        }
        Ok(())
    }

    /// The service's tick also tells the head node why this node will be slow to answer.
    fn put_service_to_sleep(&mut self) -> Result<()> {
        if sleeping::is_asleep(self.cx) || attempt::is_at_work(self.cx) || self.is_timer_stopped() {
            return Ok(());
        }
        self.mark_as_waiting()?;
        let until = self.waits_until.min(Instant::now() + FALLS_ASLEEP_WITHIN);
        let left = || until.saturating_duration_since(Instant::now());
        self.have_tick_run(left(), || false);
        // A tick that began before the job was noted does not sleep.
        if systemd::is_running(self.cx) && !sleeping::is_asleep(self.cx) {
            self.have_tick_run(left(), || false);
        }
        Ok(())
    }

    /// An admin, or ParallelCluster during the bootstrap, holds a node in this way.
    fn is_timer_stopped(&self) -> bool {
        systemd::is_running(self.cx)
            && !systemd::timer_state(self.cx).is_ok_and(|state| state == "active")
    }

    fn is_work_on_record(&self) -> bool {
        let record = attempt::record_file(self.cx).load_if_usable();
        record.is_some_and(|record| attempt::is_supervised(&record))
    }

    fn time_left(&self) -> Duration {
        self.waits_until.saturating_duration_since(Instant::now())
    }

    fn is_late(&self) -> bool {
        self.time_left().is_zero()
    }

    /// Has a tick run, and waits for its end or for `is_enough`. The tick must outlive this process,
    /// and must not belong to slurmd. Its result is in the records.
    fn have_tick_run(&self, limit: Duration, is_enough: impl Fn() -> bool) {
        let wait = |has_ended: &mut dyn FnMut() -> bool| {
            sys::wait_until(limit, || {
                has_ended() || is_enough() || sleeping::is_asleep(self.cx)
            });
        };
        if !systemd::is_running(self.cx) {
            let child = raw::fork_without_files(|| {
                let _ = nix::unistd::setsid();
                check::run(self.flags, CheckFlags::default());
            });
            if let Ok(child) = child {
                wait(&mut || {
                    waitpid(child, Some(WaitPidFlag::WNOHANG)) != Ok(WaitStatus::StillAlive)
                });
            }
        } else if let Ok(mut start) =
            systemd::start_systemctl(self.cx, &["start", SERVICE], Duration::MAX)
        {
            wait(&mut || start.has_ended());
        }
    }
}
