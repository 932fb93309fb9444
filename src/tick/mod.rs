//! One tick: the order of its reads, its attempt and its report.

mod attempt;
mod closing;
pub mod recovery;
mod reporter;

use self::reporter::Reporting;
use crate::base::version::{Checkpoint, Trigger, Version};
use crate::config::Settings;
use crate::error::{Error, Result};
use crate::node::log::Log;
use crate::node::{self, identity};
use crate::node::{checkpoint, metrics, records};
use crate::policy::node::decision::{Decision, Facts, decide};
use crate::policy::node::view::View;
use crate::shared::trigger;
use crate::sys;

pub struct Tick<'a> {
    settings: &'a Settings,
    log: &'a mut Log,
    /// Kept equal to what is on disk.
    facts: Facts,
    /// `None` until it has been read.
    trigger: Option<Trigger>,
}

impl<'a> Tick<'a> {
    pub fn new(settings: &'a Settings, log: &'a mut Log) -> Self {
        let (facts, damage) = records::load_facts(settings);
        damage.iter().for_each(|damage| log.warning(damage));
        Self {
            settings,
            log,
            facts,
            trigger: None,
        }
    }

    pub fn rehearse(mut self, force: bool) -> Result<()> {
        self.read_inputs()?;
        node::dna::read_unless_head_node(self.settings)?;
        match records::attempt_in_progress(&self.facts.record) {
            Some(attempt) => self.log.info(format_args!(
                "Decision: do nothing, because another run is applying {}",
                attempt.version
            )),
            None => {
                let target = target(&self.trigger);
                self.log.info(format_args!(
                    "Decision: {}",
                    decide(target, &self.facts, force, sys::now())
                ))
            }
        };
        Ok(())
    }

    pub fn perform(mut self, force: bool) -> Result<()> {
        let result = self.update(force);
        let status = match &result {
            Err(Error::HeadNode) => return result,
            Ok(())
            | Err(Error::AttemptFailed { .. } | Error::RetryNotDue(_) | Error::ForcedWhilePaused) => {
                self.status(false)
            }
            Err(fault) => self.status(false).stopped_by(fault),
        };
        if let Some(reporting) = self.start_telling(status)? {
            reporting.finish(self.settings, self.log);
        }
        result
    }

    fn update(&mut self, force: bool) -> Result<()> {
        // A survivor is ended even if storage hangs, and reported even if it cannot be ended.
        let recovered = recovery::recover(self.settings, &mut self.facts, self.log);
        let read = self.read_inputs();
        if let (Err(_), Err(also)) = (&recovered, &read) {
            self.log.error(also);
        }
        recovered.and(read)?;

        let decision = decide(target(&self.trigger), &self.facts, force, sys::now());
        self.log.info(format_args!("Decision: {decision}"));
        match decision {
            Decision::Held(_) if force => Err(Error::ForcedWhilePaused),
            Decision::NothingPublished | Decision::UpToDate(_) | Decision::Held(_) => Ok(()),
            Decision::RetryNotDue(attempt, _) => {
                let reason = attempt
                    .last_failure
                    .as_ref()
                    .map(|failure| failure.reason.clone());
                Err(Error::RetryNotDue(reason.unwrap_or_default()))
            }
            Decision::Run(version, _) => self.attempt(&version.clone()),
        }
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
        let Some(version) = &trigger.version else {
            worker.finish();
            if trigger.modified_at.is_some() {
                self.log.info("Trigger is empty");
            }
            return Ok(());
        };
        self.log.info(format_args!("Trigger holds {version}"));

        self.facts.checkpoint = worker
            .receive_last()
            .map_err(checkpoint::unreadable(checkpoint_file))?;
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

    fn status(&self, supervising: bool) -> View {
        let node = identity::name(self.settings);
        View::of(
            node,
            self.trigger.as_ref(),
            &self.facts,
            supervising,
            sys::now(),
        )
    }

    /// Writes the metrics, and starts a report if one is due.
    fn start_telling(&mut self, status: View) -> Result<Option<Reporting>> {
        if let Some(path) = &self.settings.metrics_file
            && let Err(error) = metrics::write(path, &status)
        {
            self.log.warning(error);
        }
        let Some(mut status) = status
            .into_report()
            .filter(|it| reporter::is_news(self.settings, it))
        else {
            return Ok(None);
        };
        status.node_type = node::dna::read_unless_head_node(self.settings)?.node_type();
        self.log.flush();
        Ok(Some(Reporting::start(self.settings, status)))
    }
}

fn target(trigger: &Option<Trigger>) -> Option<&Version> {
    trigger.as_ref()?.version.as_ref()
}
