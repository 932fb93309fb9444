//! `check`: one tick.

mod attempt;
pub mod recovery;

use crate::cli::{CheckFlags, SettingFlags};
use crate::config::Settings;
use crate::error::{Error, Exit, Result};
use crate::node::identity::{self, Dna};
use crate::node::lock::Lock;
use crate::node::log::Log;
use crate::node::reporter::{self, Reporting};
use crate::node::{checkpoint, metrics, records};
use crate::policy::decision::{Decision, Facts, decide};
use crate::policy::status::Status;
use crate::policy::version::{Checkpoint, Trigger, Version};
use crate::shared::trigger;
use crate::sys;

pub fn run(setting_flags: &SettingFlags, flags: CheckFlags) -> Exit {
    let (settings, config_error) = Settings::load_leniently(setting_flags);
    let log_file = (!flags.dry_run).then_some(settings.log_file.as_path());
    let mut log = Log::open(log_file, !flags.quiet);
    log.info(if flags.dry_run {
        "Update check started, as a dry run"
    } else {
        "Update check started"
    });
    log.flush();

    let result = match config_error {
        Some(error) => Err(error),
        None if flags.dry_run => Tick::new(&settings, &mut log).rehearse(flags.force),
        None => Lock::take(&settings)
            .and_then(|_held| Tick::new(&settings, &mut log).perform(flags.force)),
    };
    match &result {
        Ok(()) => {}
        Err(busy @ Error::Busy(_)) => log.warning(format_args!("Doing nothing, because {busy}")),
        Err(error) => log.error(error),
    }
    let exit = result.map_or_else(|error| error.exit(), |()| Exit::Success);
    log.info(format_args!(
        "Update check completed with exit code {}",
        exit as u8
    ));
    exit
}

struct Tick<'a> {
    settings: &'a Settings,
    log: &'a mut Log,
    /// Kept equal to what is on disk.
    facts: Facts,
    /// `None` until it has been read.
    trigger: Option<Trigger>,
}

impl<'a> Tick<'a> {
    fn new(settings: &'a Settings, log: &'a mut Log) -> Self {
        let (facts, damage) = records::load_facts(settings);
        damage.iter().for_each(|damage| log.warning(damage));
        Self {
            settings,
            log,
            facts,
            trigger: None,
        }
    }

    fn rehearse(mut self, force: bool) -> Result<()> {
        self.read_inputs()?;
        Dna::read_unless_head_node(self.settings)?;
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

    fn perform(mut self, force: bool) -> Result<()> {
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
            Decision::Paused(_) if force => Err(Error::ForcedWhilePaused),
            Decision::NothingPublished | Decision::UpToDate(_) | Decision::Paused(_) => Ok(()),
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

    fn status(&self, supervising: bool) -> Status {
        let node = identity::name(self.settings);
        Status::of(
            node,
            self.trigger.as_ref(),
            &self.facts,
            supervising,
            sys::now(),
        )
    }

    /// Writes the metrics, and starts a report if one is due.
    fn start_telling(&mut self, mut status: Status) -> Result<Option<Reporting>> {
        if let Some(path) = &self.settings.metrics_file
            && let Err(error) = metrics::write(path, &status)
        {
            self.log.warning(error);
        }
        // Storage that has just failed would only use up a second timeout.
        if self.trigger.is_none() || !reporter::is_news(self.settings, &status) {
            return Ok(None);
        }
        status.node_type = Dna::read_unless_head_node(self.settings)?.node_type();
        self.log.flush();
        Ok(Some(Reporting::start(self.settings, status)))
    }
}

fn target(trigger: &Option<Trigger>) -> Option<&Version> {
    trigger.as_ref()?.version.as_ref()
}
