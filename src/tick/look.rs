//! Gathers all that a node knows of itself. It takes no lock, so that `status` and the prolog can use it too.

use std::io;

use super::rules::decision::{Decision, Facts, decide};
use super::rules::hold::Gating;
use crate::adoption;
use crate::base::version::{Trigger, Version};
use crate::config::Settings;
use crate::error::{Error, Result};
use crate::mounts::rules::ledger::Debt;
use crate::mounts::upkeep::Review;
use crate::node::{checkpoint, identity, records};
use crate::report::rules::{DuringJobs, FailureKind, Status};
use crate::rollout::gate_file;
use crate::shared::trigger;
use crate::slurm::jobs::{self, Ask};
use crate::slurm::rules::running::JobId;
use crate::sys::{self, process};

pub struct Look {
    pub facts: Facts,
    /// `None` if it cannot be read.
    pub trigger: Option<Trigger>,
    /// The process that runs the record's attempt or mend is alive.
    pub is_supervised: bool,
    /// The records that cannot be read.
    pub damage: Vec<String>,
    /// `None` where the mounts are not compared, or cannot be.
    pub review: Option<Review>,
    pub mounts_problem: Option<String>,
    /// Why the trigger, the checkpoint or the gate cannot be read.
    pub fault: Option<Error>,
}

/// Only a look that may lead to a start asks Slurm.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Show,
    Prolog(JobId),
    Start,
    Force,
}

impl Look {
    pub fn take(settings: &Settings, purpose: Purpose) -> Result<Self> {
        let mut tries_left = 5;
        let mut look = loop {
            let look = Self::read_files(settings)?;
            // A tick writes the record before and after it changes the checkpoint, so an unchanged record means that the two agree.
            let is_consistent = records::load_facts(settings)?.0.record == look.facts.record;
            if is_consistent || look.fault.is_some() || tries_left == 0 {
                break look;
            }
            tries_left -= 1;
        };
        look.facts.during_jobs = settings.during_jobs;
        let new_to = look
            .target()
            .filter(|_| look.facts.is_new_node() && look.fault.is_none());
        look.facts.adoption = new_to.map(|target| adoption::consider(settings, target));
        look.review_mounts(settings);
        let ask = match purpose {
            Purpose::Show => Ask::Never,
            Purpose::Prolog(job) => Ask::ApartFrom(job),
            Purpose::Start | Purpose::Force => Ask::OfNotes,
        };
        let force = purpose == Purpose::Force;
        let is_safety_tick = settings.during_jobs == DuringJobs::Wait && jobs::are_noted(settings);
        if is_safety_tick || look.would_yield_to_a_job(force) {
            look.facts.jobs_running = jobs::running(settings, ask)?;
        }
        if look.fault.is_none() && !look.is_supervised && !force {
            look.fault = look.ask_gate(settings).err();
        }
        // Last, so that the nodes which a gate holds cost slurmctld nothing.
        if ask == Ask::OfNotes && look.fault.is_none() && look.would_yield_to_a_job(force) {
            look.facts.jobs_running = jobs::running(settings, Ask::Always)?;
        }
        Ok(look)
    }

    /// For whoever is not a tick: a fault that stopped the last tick lasts until one gets past it.
    pub fn lasting_status(&self, settings: &Settings) -> Status {
        let stored = records::fault(settings).load().ok().flatten();
        let lasting = stored
            .filter(|_| !self.is_supervised)
            .map(|it| Error::Lasting(it.cause));
        self.status(settings, self.fault.as_ref().or(lasting.as_ref()))
    }

    /// Whether the node is about to start something that a job would hold back.
    fn would_yield_to_a_job(&self, force: bool) -> bool {
        match decide(self.target(), &self.facts, force, sys::now()) {
            Decision::Run(..) => self.facts.during_jobs == DuringJobs::Wait,
            decision => decision == Decision::Mend,
        }
    }

    /// Nothing is mended on a file that cannot be read, and what is owed then stays so.
    pub fn review_mounts(&mut self, settings: &Settings) {
        let review = Review::take(settings, &self.facts, self.trigger.as_ref());
        self.mounts_problem = review
            .as_ref()
            .err()
            .map(|error| format!("the mounts cannot be checked: {error}"));
        self.review = review.ok().flatten();
        let owes = self.facts.ledger().is_some_and(|it| !it.owed.is_empty());
        let mut debt = match &self.review {
            Some(Review { ledger, sight }) => ledger.debt(&sight.directories),
            None => Debt {
                serious: self.mounts_problem.clone().filter(|_| owes),
                is_stuck: true,
                is_mendable: false,
            },
        };
        if !settings.mend_mounts && std::mem::take(&mut debt.is_mendable) {
            debt.is_stuck = true;
            debt.serious = debt
                .serious
                .map(|it| it + "; mend_mounts is off, so run `mounts mend`");
        }
        self.facts.debt = debt;
    }

    fn read_files(settings: &Settings) -> Result<Self> {
        let (mut facts, damage) = records::load_facts(settings)?;
        let path = &settings.checkpoint_file;
        let read = trigger::read_and_continue(settings, |sender| {
            sender.send(checkpoint::read_in_worker(path));
        });
        let (trigger, checkpoint) = match read {
            Ok((trigger, worker)) => (
                Ok(trigger),
                worker.receive_last().map_err(checkpoint::unreadable(path)),
            ),
            Err(error) => (Err(error), checkpoint::read(settings)),
        };
        facts.checkpoint = checkpoint.as_ref().cloned().unwrap_or_default();
        let (trigger, fault) = match trigger {
            Err(error) => (None, Some(error)),
            // With nothing published, only the report needs the checkpoint.
            Ok(trigger) if trigger.version.is_none() => (Some(trigger), None),
            Ok(trigger) => (Some(trigger), checkpoint.err()),
        };
        Ok(Self {
            is_supervised: records::is_at_work(&facts.record),
            review: None,
            mounts_problem: None,
            facts,
            trigger,
            damage,
            fault,
        })
    }

    pub fn target(&self) -> Option<&Version> {
        self.trigger.as_ref()?.version.as_ref()
    }

    /// Reads the holds that can begin while a tick is under way.
    pub fn read_local_holds(&mut self, settings: &Settings) -> Result<()> {
        self.facts.pause = records::pause(settings)
            .load_unless_damaged()?
            .ok()
            .flatten();
        self.facts.jobs_running =
            settings.during_jobs == DuringJobs::Wait && jobs::running(settings, Ask::Never)?;
        Ok(())
    }

    /// Reads the gate, if the node is about to start. An unreadable gate holds the node.
    pub fn ask_gate(&mut self, settings: &Settings) -> Result<()> {
        self.facts.gating = Gating::None;
        let asked = self.read_gate(settings);
        match &asked {
            Ok(gating) => self.facts.gating = gating.clone(),
            Err(error @ Error::Shared { .. }) => {
                self.facts.gating = Gating::Unreadable(error.to_string())
            }
            Err(_) => {}
        }
        asked.map(drop)
    }

    /// A gate answers only for the trigger that was there both before it was read and after, so
    /// this also brings the trigger up to date.
    fn read_gate(&mut self, settings: &Settings) -> Result<Gating> {
        for _ in 0..3 {
            let Some(trigger) = self
                .trigger
                .as_mut()
                .filter(|it| self.facts.must_ask_gate(it, sys::now()))
            else {
                return Ok(Gating::None);
            };
            let found = gate_file::read(settings)?;
            match &found.trigger {
                Some(after) if after.is_same_publish(trigger) => {
                    gate_file::usable(settings, &found)?;
                    return Ok(found.gating(&identity::name(settings)));
                }
                Some(after) => trigger.clone_from(after),
                None => {}
            }
        }
        let cause = io::Error::other("it changes at every read");
        Err(Error::shared("read the trigger", &settings.trigger_file)(
            cause,
        ))
    }

    /// The node's status, stopped by `fault` unless that is a gate which cannot be read: such a gate only holds.
    pub fn status(&self, settings: &Settings, fault: Option<&Error>) -> Status {
        let (name, trigger) = (identity::name(settings), self.trigger.as_ref());
        let status = Status {
            program_version: Some(env!("CARGO_PKG_VERSION").to_owned()),
            boot_id: process::current_boot().ok(),
            jobs_running: settings.during_jobs == DuringJobs::Wait && jobs::are_noted(settings),
            mounts: self.review.as_ref().map(|it| it.sight.compare()),
            mends_mounts: settings.mend_mounts,
            ..Status::of(name, trigger, &self.facts, self.is_supervised, sys::now())
        };
        match fault {
            None => status,
            Some(Error::Shared { .. }) if self.facts.gating.hold().is_some() => status,
            Some(fault @ Error::Shared { .. }) => status.stopped_by(None, fault),
            Some(fault @ Error::Config { .. }) => {
                status.stopped_by(Some(FailureKind::Config), fault)
            }
            Some(fault) => status.stopped_by(Some(FailureKind::Local), fault),
        }
    }
}
