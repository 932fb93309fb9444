//! One tick: the order of its reads, its attempt and its report.

mod attempt;
mod closing;
pub mod command;
pub mod hand_back;
pub mod holds;
pub mod looking;
mod recovery;
pub mod rules;
mod watching;

use self::rules::decision::{Decision, Facts, decide};
use self::rules::hold::{Gating, Hold};
use crate::base::version::{Checkpoint, Trigger, Version};
use crate::config::Settings;
use crate::dna;
use crate::error::{Error, Result};
use crate::mounts::upkeep;
use crate::node::log::Log;
use crate::node::{checkpoint, identity, records};
use crate::report::metrics;
use crate::report::reporter::{self, Reporting};
use crate::report::rules::view::TRIGGER_IS_GONE;
use crate::report::rules::{FailureKind, State, Status};
use crate::shared::trigger;
use crate::sys;

pub struct Tick<'a> {
    settings: &'a Settings,
    log: &'a mut Log,
    /// Kept equal to what is on disk.
    facts: Facts,
    /// `None` until it has been read, and when it cannot be.
    trigger: Option<Trigger>,
}

impl<'a> Tick<'a> {
    pub fn new(settings: &'a Settings, log: &'a mut Log) -> Result<Self> {
        let (mut facts, damage) = records::load_facts(settings)?;
        damage.iter().for_each(|damage| log.warning(damage));
        holds::read_jobs(settings, &mut facts)?;
        Ok(Self {
            settings,
            log,
            facts,
            trigger: None,
        })
    }

    pub fn rehearse(mut self, force: bool) -> Result<()> {
        self.read_inputs()?;
        dna::own::read_unless_head_node(self.settings)?;
        upkeep::recheck(self.settings, &mut self.facts)?;
        if let Some(trigger) = self.trigger.as_mut().filter(|_| !force) {
            holds::ask_gate(self.settings, &mut self.facts, trigger)?;
        }
        match records::attempt_in_progress(&self.facts.record) {
            Some(attempt) => self.log.info(format_args!(
                "Decision: do nothing, because another run is applying {}",
                attempt.version
            )),
            None => self.log.info(format_args!(
                "Decision: {}",
                decide(target(&self.trigger), &self.facts, force, sys::now())
            )),
        };
        Ok(())
    }

    pub fn perform(mut self, force: bool) -> Result<()> {
        let result = self.update(force);
        let view = match &result {
            Err(Error::HeadNode) => return result,
            Ok(())
            | Err(
                Error::AttemptFailed { .. }
                | Error::RetryNotDue(_)
                | Error::MountsMissing(_)
                | Error::ForcedWhileHeld(_),
            ) => self.view(false),
            Err(Error::Shared { .. }) if self.facts.gating.hold().is_some() => self.view(false),
            Err(fault @ Error::Shared { .. }) => self.view(false).stopped_by(None, fault),
            Err(fault) => self.view(false).stopped_by(Some(FailureKind::Local), fault),
        };
        let reporting = self.start_telling(view)?;
        self.await_report(reporting);
        result
    }

    /// Starts nothing, and only tells of the node. A `broken_config` keeps the last good report from standing.
    pub fn tell(mut self, broken_config: Option<&Error>) -> Result<()> {
        dna::own::read_unless_head_node(self.settings)?;
        if let Err(also) = self.read_inputs() {
            self.log.warning(also);
        }
        let view = self.view(false);
        let reporting = self.start_telling(match broken_config {
            Some(error) => view.stopped_by(Some(FailureKind::Config), error),
            None => view,
        })?;
        self.await_report(reporting);
        Ok(())
    }

    fn update(&mut self, force: bool) -> Result<()> {
        holds::forget_ended_jobs(self.settings, self.log);
        holds::read_jobs(self.settings, &mut self.facts)?;
        // A survivor is ended even if storage hangs, and reported even if it cannot be ended.
        let recovered = recovery::recover(self.settings, &mut self.facts, self.log);
        let read = self.read_inputs();
        if let (Err(_), Err(also)) = (&recovered, &read) {
            self.log.error(also);
        }
        recovered.and(read)?;
        if upkeep::recheck(self.settings, &mut self.facts)? {
            records::state(self.settings).store(&self.facts.record)?;
        }
        if let Some(trigger) = self.trigger.as_mut().filter(|_| !force) {
            holds::ask_gate(self.settings, &mut self.facts, trigger)?;
        }
        match self.decide(force)? {
            Some(version) => self.attempt(&version, force),
            None => Ok(()),
        }
    }

    /// Logs the decision, and returns the version if its action is to run.
    fn decide(&mut self, force: bool) -> Result<Option<Version>> {
        let decision = decide(target(&self.trigger), &self.facts, force, sys::now());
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
            Decision::NothingPublished | Decision::UpToDate(_) | Decision::Held(_) => Ok(None),
            Decision::MountsMissing(_) => Err(Error::MountsMissing(
                self.facts.missing_mounts().unwrap_or_default(),
            )),
            Decision::RetryNotDue(attempt, _) => {
                let reason = attempt.last_failure.as_ref().map(|it| it.reason.clone());
                Err(Error::RetryNotDue(reason.unwrap_or_default()))
            }
            Decision::Run(version, _) => Ok(Some(version.clone())),
        }
    }

    fn attempt(&mut self, version: &Version, force: bool) -> Result<()> {
        let mut before = self.facts.clone();
        let started = self.start(version)?;
        let is_gated = before.gating == Gating::Released;
        let verdict = self.may_release(version, &mut before, force);
        if !matches!(verdict, Ok(true)) {
            self.withdraw(started, before)?;
            self.log
                .info(format_args!("The start of {version} is taken back"));
            return verdict.and_then(|_| self.decide(force).map(drop));
        }
        let reporting = if is_gated {
            None
        } else {
            self.start_telling(self.view(true))?
        };
        let result = self.watch(started, reporting);

        // The report must answer what is published now, which may be a rollback.
        let _ = holds::read_local(self.settings, &mut self.facts);
        self.trigger = trigger::read(self.settings)
            .inspect_err(|error| self.log.warning(error))
            .ok();
        self.warn_of_lost_trigger();
        result
    }

    /// Reads the holds once more, now that the attempt is on record.
    ///
    /// Whoever sets a hold does so first, and then looks for an attempt or its report. This is the
    /// reverse order, so either the hold is seen here, or the attempt is seen there.
    fn may_release(&mut self, version: &Version, before: &mut Facts, force: bool) -> Result<bool> {
        if before.gating == Gating::Released {
            before.gating = Gating::Shut;
            let reporting = self.start_telling(self.view(true))?;
            let is_reported = reporting.is_some_and(|it| it.finish(self.settings, self.log));
            if let Some(trigger) = self.trigger.as_mut().filter(|_| is_reported) {
                holds::ask_gate(self.settings, before, trigger)?;
            }
        }
        holds::read_local(self.settings, before)?;
        let is_held = matches!(
            decide(Some(version), before, force, sys::now()),
            Decision::Held(_)
        );
        Ok(!is_held && target(&self.trigger) == Some(version))
    }

    fn read_inputs(&mut self) -> Result<()> {
        let Settings {
            trigger_file,
            checkpoint_file,
            ..
        } = self.settings;
        let (trigger, worker) = trigger::read_and_continue(self.settings, |sender| {
            sender.send(checkpoint::read_in_worker(checkpoint_file));
        })?;
        let trigger = self.trigger.insert(trigger);
        let presence = if trigger.modified_at.is_some() {
            "exists"
        } else {
            "does not exist"
        };
        self.log.info(format_args!(
            "Trigger {} {presence}",
            trigger_file.display()
        ));
        let checkpoint = worker
            .receive_last()
            .map_err(checkpoint::unreadable(checkpoint_file));
        let Some(version) = &trigger.version else {
            if trigger.modified_at.is_some() {
                self.log.info("Trigger is empty");
            }
            // Only the report needs it.
            self.facts.checkpoint = checkpoint.unwrap_or_default();
            self.warn_of_lost_trigger();
            return Ok(());
        };
        self.log.info(format_args!("Trigger holds {version}"));

        self.facts.checkpoint = checkpoint?;
        match &self.facts.checkpoint {
            Checkpoint::Absent => self.log.info("Checkpoint does not exist"),
            Checkpoint::Empty => self.log.info("Checkpoint is empty"),
            Checkpoint::Garbage(cause) => self
                .log
                .info(format_args!("Checkpoint holds no version: {cause}")),
            Checkpoint::Holds(version) => self.log.info(format_args!("Checkpoint holds {version}")),
        };
        Ok(())
    }

    fn warn_of_lost_trigger(&mut self) {
        if self
            .trigger
            .as_ref()
            .is_some_and(|it| self.facts.has_lost(it))
        {
            self.log.warning(format_args!(
                "{}: {TRIGGER_IS_GONE}",
                self.settings.trigger_file.display()
            ));
        }
    }

    fn view(&self, supervising: bool) -> Status {
        let name = identity::name(self.settings);
        identity::signed(Status::of(
            name,
            self.trigger.as_ref(),
            &self.facts,
            supervising,
            sys::now(),
        ))
    }

    /// Writes the metrics, and starts a report if one is due.
    fn start_telling(&mut self, view: Status) -> Result<Option<Reporting>> {
        if let Some(path) = &self.settings.metrics_file
            && let Err(error) = metrics::write(path, &view)
        {
            self.log.warning(error);
        }
        if view.state == State::Unknown || !reporter::is_news(self.settings, &view) {
            return Ok(None);
        }
        let mut report = view;
        report.node_type = dna::own::read_unless_head_node(self.settings)?.node_type();
        report.booted_at = identity::booted_at();
        self.log.flush();
        Ok(Some(Reporting::start(self.settings, report)))
    }

    fn await_report(&mut self, reporting: Option<Reporting>) {
        if let Some(reporting) = reporting {
            reporting.finish(self.settings, self.log);
        }
    }
}

fn target(trigger: &Option<Trigger>) -> Option<&Version> {
    trigger.as_ref()?.version.as_ref()
}
