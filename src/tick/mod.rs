//! One tick: the order of its reads, its attempt and its report.

mod attempt;
mod closing;
pub mod command;
pub mod look;
pub mod mend;
pub mod recovery;
pub mod rules;
mod watching;

use self::look::{Look, Purpose};
use self::rules::decision::{Decision, decide};
use self::rules::hold::{Gating, Hold};
use self::rules::record::Fault;
use crate::adoption::rules::Adoption;
use crate::base::format::Format;
use crate::base::version::{Checkpoint, Version};
use crate::config::Settings;
use crate::dna;
use crate::error::{Error, Result};
use crate::node::log::Log;
use crate::node::{identity, records};
use crate::report::metrics;
use crate::report::reporter::{self, Reporting};
use crate::report::rules::view::TRIGGER_IS_GONE;
use crate::report::rules::{State, Status};
use crate::shared::trigger;
use crate::slurm::sleeping;
use crate::sys;

pub struct Tick<'a> {
    settings: &'a Settings,
    log: &'a mut Log,
    /// Its facts are kept equal to what is on disk.
    look: Look,
    /// This tick's Chef run has been through the whole recipe for its version.
    has_converged: bool,
}

enum Work {
    None,
    Adopt(Version),
    Attempt(Version),
    Mend,
}

impl<'a> Tick<'a> {
    fn new(settings: &'a Settings, log: &'a mut Log, purpose: Purpose) -> Result<Self> {
        let look = Look::take(settings, purpose)?;
        look.damage.iter().for_each(|damage| log.warning(damage));
        let mut tick = Self {
            settings,
            log,
            look,
            has_converged: false,
        };
        tick.log_inputs();
        Ok(tick)
    }

    pub fn rehearse(settings: &'a Settings, log: &'a mut Log, force: bool) -> Result<()> {
        let mut tick = Self::new(settings, log, Purpose::Show)?;
        // `--force` passes the gate, even one that cannot be read.
        if !force || tick.look.facts.gating == Gating::None {
            tick.look.fault.take().map_or(Ok(()), Err)?;
        }
        dna::own::read_unless_head_node(settings)?;
        let Self { look, log, .. } = tick;
        match records::attempt_in_progress(&look.facts.record) {
            Some(attempt) => log.info(format_args!(
                "Decision: do nothing, because another run is applying {}",
                attempt.version
            )),
            None => log.info(format_args!(
                "Decision: {}",
                decide(look.target(), &look.facts, force, sys::now())
            )),
        };
        Ok(())
    }

    /// The caller holds the lock.
    pub fn perform(settings: &'a Settings, log: &'a mut Log, force: bool) -> Result<()> {
        if let Err(error) = sleeping::undo_slowed_timer(settings) {
            log.warning(error);
        }
        // A survivor is ended even if storage hangs, and reported even if it cannot be ended.
        let recovered = recovery::recover(settings, log);
        let mut tick = Self::new(
            settings,
            log,
            if force {
                Purpose::Force
            } else {
                Purpose::Start
            },
        )?;
        if let (Err(_), Some(also)) = (&recovered, &tick.look.fault) {
            tick.log.error(also);
        }
        let result = recovered.and_then(|()| tick.update(force));
        let fault = match &result {
            Err(Error::HeadNode) => return result,
            // The records hold these.
            Ok(())
            | Err(
                Error::AttemptFailed { .. }
                | Error::RetryNotDue(_)
                | Error::Mounts(_)
                | Error::ForcedWhileHeld(_),
            ) => None,
            Err(fault) => Some(fault),
        };
        let record = records::fault(settings);
        let _ = match fault.filter(|it| !matches!(it, Error::Shared { .. })) {
            Some(fault) => record.store(&Fault {
                format: Format,
                cause: fault.to_string(),
            }),
            None if matches!(record.load(), Ok(None)) => Ok(()),
            None => record.remove().map(drop),
        };
        tick.tell_and_wait(fault)?;
        result
    }

    /// Starts nothing, and only tells of the node. A `broken_config` keeps the last good report from standing.
    pub fn tell(
        settings: &'a Settings,
        log: &'a mut Log,
        broken_config: Option<&Error>,
    ) -> Result<()> {
        dna::own::read_unless_head_node(settings)?;
        let mut tick = Self::new(settings, log, Purpose::Show)?;
        if let Some(also) = &tick.look.fault {
            tick.log.warning(also);
        }
        tick.tell_and_wait(broken_config)
    }

    fn update(&mut self, force: bool) -> Result<()> {
        self.look.fault.take().map_or(Ok(()), Err)?;
        self.keep_mounts(false)?;
        let attempted = match self.decide(force)? {
            Work::None => return Ok(()),
            Work::Adopt(version) => return self.adopt(&version),
            Work::Mend => return self.mend_what_is_owed(),
            Work::Attempt(version) => self.attempt(&version, force),
        };
        if matches!(attempted, Ok(()) | Err(Error::AttemptFailed { .. })) {
            let mended = self.mend_after_attempt();
            return attempted.and(mended);
        }
        attempted
    }

    /// Logs the decision.
    fn decide(&mut self, force: bool) -> Result<Work> {
        let decision = decide(self.look.target(), &self.look.facts, force, sys::now());
        self.log.info(format_args!("Decision: {decision}"));
        if !matches!(decision, Decision::NothingPublished | Decision::UpToDate(_)) {
            self.log.stop_holding_back();
        }
        match decision {
            Decision::Held(Hold::Job) if force => {
                Err(Error::ForcedWhileHeld("a running job; wait for its end"))
            }
            Decision::Held(_) if force => Err(Error::ForcedWhileHeld(
                "a pause; run `pcluster-check-update resume` first",
            )),
            Decision::Adopt(version) => Ok(Work::Adopt(version.clone())),
            Decision::NothingPublished
            | Decision::UpToDate(_)
            | Decision::AwaitFinalize
            | Decision::Held(_) => Ok(Work::None),
            Decision::Mend => Ok(Work::Mend),
            Decision::MountsWrong => Err(Error::Mounts(
                self.look.facts.mounts_failure().unwrap_or_default(),
            )),
            Decision::RetryNotDue(attempt, _) => {
                let reason = attempt.last_failure.as_ref().map(|it| it.reason.clone());
                Err(Error::RetryNotDue(reason.unwrap_or_default()))
            }
            Decision::Run(version, _) => Ok(Work::Attempt(version.clone())),
        }
    }

    fn attempt(&mut self, version: &Version, force: bool) -> Result<()> {
        let before = self.look.facts.clone();
        let started = self.start(version)?;
        let is_gated = before.gating == Gating::Admitted;
        let announced = is_gated
            && self
                .announce_start()?
                .is_some_and(|it| it.finish(self.settings, self.log));
        // The holds are judged as they would be had this attempt not begun.
        let during = std::mem::replace(&mut self.look.facts, before);
        let verdict = self.may_go(version, announced, force);
        if !matches!(verdict, Ok(true)) {
            self.withdraw(started, during.record)?;
            self.log
                .info(format_args!("The start of {version} is taken back"));
            return verdict.and_then(|_| self.decide(force).map(drop));
        }
        self.look.facts = during;
        self.look.is_supervised = true;
        let reporting = if is_gated {
            None
        } else {
            self.announce_start()?
        };
        let result = self.watch(started, reporting);
        self.look.is_supervised = false;

        // The report must answer what is published now, which may be a rollback.
        let _ = self.look.read_local_holds(self.settings);
        self.look.trigger = trigger::read(self.settings)
            .inspect_err(|error| self.log.warning(error))
            .ok();
        self.warn_of_lost_trigger();
        result
    }

    fn announce_start(&mut self) -> Result<Option<Reporting>> {
        let was_supervised = std::mem::replace(&mut self.look.is_supervised, true);
        let status = self.look.status(self.settings, None);
        self.look.is_supervised = was_supervised;
        self.start_telling(status)
    }

    /// Reads the holds once more, now that the attempt is on record.
    ///
    /// Whoever sets a hold does so first, and then looks for an attempt or its report. This is the
    /// reverse order, so either the hold is seen here, or the attempt is seen there.
    fn may_go(&mut self, version: &Version, is_announced: bool, force: bool) -> Result<bool> {
        if is_announced {
            self.look.ask_gate(self.settings)?;
        } else if self.look.facts.gating == Gating::Admitted {
            self.look.facts.gating = Gating::Shut;
        }
        self.look.read_local_holds(self.settings)?;
        let decision = decide(Some(version), &self.look.facts, force, sys::now());
        Ok(!matches!(decision, Decision::Held(_)) && self.look.target() == Some(version))
    }

    fn log_inputs(&mut self) {
        let Some(trigger) = &self.look.trigger else {
            return;
        };
        let presence = trigger.modified_at.map_or("does not exist", |_| "exists");
        self.log.info(format_args!(
            "Trigger {} {presence}",
            self.settings.trigger_file.display()
        ));
        let Some(version) = &trigger.version else {
            if trigger.modified_at.is_some() {
                self.log.info("Trigger is empty");
            }
            return self.warn_of_lost_trigger();
        };
        self.log.info(format_args!("Trigger holds {version}"));
        match &self.look.facts.checkpoint {
            Checkpoint::Absent if self.look.fault.is_some() => 0,
            Checkpoint::Absent => self.log.info("Checkpoint does not exist"),
            Checkpoint::Empty => self.log.info("Checkpoint is empty"),
            Checkpoint::Garbage(cause) => self
                .log
                .info(format_args!("Checkpoint holds no version: {cause}")),
            Checkpoint::Holds(version) => self.log.info(format_args!("Checkpoint holds {version}")),
        };
        if let Some(Adoption::Never(why)) = self.look.facts.adoption {
            self.log.info(format_args!(
                "This new node does not adopt {version}: {why}"
            ));
        }
    }

    fn warn_of_lost_trigger(&mut self) {
        if (self.look.trigger.as_ref()).is_some_and(|it| self.look.facts.has_lost(it)) {
            self.log.warning(format_args!(
                "{}: {TRIGGER_IS_GONE}",
                self.settings.trigger_file.display()
            ));
        }
    }

    fn tell_and_wait(&mut self, fault: Option<&Error>) -> Result<()> {
        let reporting = self.start_telling(self.look.status(self.settings, fault))?;
        match reporting {
            None if self
                .look
                .trigger
                .as_ref()
                .is_some_and(|it| it.modified_at.is_some()) =>
            {
                reporter::bring_history(self.settings, self.log)
            }
            reporting => self.await_report(reporting),
        }
        Ok(())
    }

    /// Writes the metrics, and starts a report if one is due.
    fn start_telling(&mut self, mut status: Status) -> Result<Option<Reporting>> {
        if let Some(path) = &self.settings.metrics_file
            && let Err(error) = metrics::write(path, &status)
        {
            self.log.warning(error);
        }
        if status.state == State::Unknown || !reporter::is_news(self.settings, &status) {
            return Ok(None);
        }
        status.node_type = dna::own::read_unless_head_node(self.settings)?.node_type();
        status.booted_at = identity::booted_at();
        self.log.flush();
        Ok(Some(Reporting::start(self.settings, status)))
    }

    fn await_report(&mut self, reporting: Option<Reporting>) {
        if let Some(reporting) = reporting {
            reporting.finish(self.settings, self.log);
        }
    }
}
