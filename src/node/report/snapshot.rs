//! All that a node knows of itself at one moment.

use serde::{Deserialize, Serialize};

use crate::chef::adoption;
use crate::cluster::status::{HEARTBEAT_EVERY, Status};
use crate::cluster::{gate_file, identity};
use crate::common::context::Context;
use crate::common::error::{Error, Result};
use crate::common::failure::FailureKind;
use crate::common::json::Format;
use crate::common::records::RecordFile;
use crate::common::trigger;
use crate::jobs;
use crate::mounts::probe;
use crate::mounts::state::{self, MountState};
use crate::node::report::view;
use crate::sys;
use crate::sys::sensitive::Sensitive;
use crate::update::decision::Decision;
use crate::update::facts::{Adoption, Facts};
use crate::update::{attempt, checkpoint};

pub struct Snapshot {
    pub facts: Facts,
    /// `None` where the mounts are not compared. The error says why they cannot be.
    pub mounts: Result<Option<MountState>, String>,
    /// The records that cannot be read.
    pub damage: Vec<String>,
    /// Why the trigger or the checkpoint cannot be read.
    pub fault: Option<Error>,
}

/// The node's own trouble that stopped the last tick, for `status` and the prolog.
#[derive(Serialize, Deserialize)]
pub struct Fault {
    pub format: Format,
    pub cause: Sensitive,
}

/// The file is under /run, because the fault may be that the disk cannot be written.
pub fn fault_file(cx: &Context) -> RecordFile<Fault> {
    RecordFile::volatile(cx, "fault.json")
}

impl Snapshot {
    /// Reads the records, the trigger, the checkpoint and the mounts. Writes nothing.
    pub fn read(cx: &Context) -> Result<Self> {
        let (mut facts, damage) = attempt::read_facts(cx)?;

        let fault = read_trigger_and_checkpoint(cx, &mut facts).err();
        facts.has_unreadable_input = fault.is_some();
        facts.is_held_by_job = jobs::hold_updates(cx, None);
        if let Some(version) = facts.foreign_version()
            && cx.settings.runs_chef()
        {
            facts.checkpoint_doubt = adoption::doubt_checkpoint(cx, version);
        }
        if facts.is_new_node() && fault.is_none() && facts.target().is_some() {
            adoption::examine(cx, &mut facts);
        }
        let mut node = Self {
            facts,
            mounts: Ok(None),
            damage,
            fault,
        };
        node.read_mounts(cx);
        if let Err(error) = node.ask_gate(cx) {
            node.note_unreadable_trigger(error);
        }
        Ok(node)
    }

    /// A node that has started a version goes on retrying it, even after a halt.
    fn ask_gate(&mut self, cx: &Context) -> Result<()> {
        let facts = &mut self.facts;
        let is_unstarted = facts
            .target()
            .is_some_and(|version| !facts.is_settled() && facts.attempt_at(version).is_none());
        if let (Some(trigger), None, true) = (&facts.trigger, &self.fault, is_unstarted) {
            facts.gate = gate_file::ask(cx, trigger)?;
        }
        Ok(())
    }

    /// For a later read of the trigger that has failed.
    pub fn note_unreadable_trigger(&mut self, error: Error) {
        (self.facts.trigger, self.facts.has_unreadable_input) = (None, true);
        self.fault = Some(error);
    }

    /// As `read`, for a caller that does not hold the lock. A tick writes the record before and after
    /// it changes the checkpoint, so an unchanged record means that the two agree.
    pub fn read_without_lock(cx: &Context) -> Result<Self> {
        for _ in 0..5 {
            let node = Self::read(cx)?;
            if node.fault.is_some() || attempt::read_facts(cx)?.0.record == node.facts.record {
                return Ok(node);
            }
        }
        Self::read(cx)
    }

    pub fn read_mounts(&mut self, cx: &Context) {
        self.mounts = MountState::read(cx, &self.facts).map_err(state::cannot_be_checked);
        if let Some(doubt) = self
            .mount_state()
            .and_then(|mounts| mounts.checkpoint_doubt)
        {
            self.facts.checkpoint_doubt = Some(doubt);
        }
        self.facts.owed_mounts = state::owed(cx, &self.facts, &self.mounts);
    }

    pub fn mount_state(&self) -> Option<&MountState> {
        self.mounts.as_ref().ok()?.as_ref()
    }

    /// Whether all could be read, and nobody else's Chef is changing the mounts. Only then may a tick write down what it has found.
    pub fn is_steady(&self) -> bool {
        let is_chef_running = self
            .mount_state()
            .is_some_and(|mounts| mounts.is_chef_running);
        self.fault.is_none() && self.mounts.is_ok() && !is_chef_running
    }

    pub fn log_inputs(&self, cx: &Context) {
        let (log, path) = (&cx.log, cx.settings.trigger_file.display());
        let problem = self
            .mount_state()
            .and_then(|mounts| mounts.inspection.problem.as_ref());
        for trouble in self
            .damage
            .iter()
            .chain(self.mounts.as_ref().err())
            .chain(problem)
        {
            log.warning(trouble);
        }
        let exports = self
            .mount_state()
            .and_then(|mounts| mounts.inspection.unknown_exports.as_ref());
        if let Some(problem) = exports.and_then(|mount| mount.detail.as_ref()) {
            log.warning(problem);
        }
        let Some(trigger) = &self.facts.trigger else {
            return;
        };
        let exists = trigger.modified_at.is_some();
        log.info(format_args!(
            "Trigger {path} {}",
            if exists { "exists" } else { "does not exist" }
        ));
        let Some(version) = &trigger.version else {
            if exists {
                log.info("Trigger is empty");
            } else if self.facts.is_trigger_gone() {
                log.warning(format_args!("{path}: {}", view::TRIGGER_IS_GONE));
            }
            return;
        };
        log.info(format_args!("Trigger holds {version}"));
        if self.fault.is_none() {
            log.info(format_args!("Checkpoint {}", self.facts.checkpoint));
        }
        if let Some(Adoption::Never(why)) = self.facts.adoption {
            log.info(format_args!(
                "This new node does not adopt {version}: {why}"
            ));
        }
    }

    /// The node's status, given what a tick does about it.
    pub fn status(&self, cx: &Context, decision: &Decision) -> Status {
        self.status_with(cx, &self.facts, decision)
    }

    /// As `status`, were these the facts.
    pub fn status_with(&self, cx: &Context, facts: &Facts, decision: &Decision) -> Status {
        let is_supervised = attempt::is_supervised(&facts.record);
        let status = Status {
            program_version: Some(env!("CARGO_PKG_VERSION").to_owned()),
            boot_id: identity::boot_id(),
            jobs_running: jobs::hold_updates(cx, None),
            during_jobs: Some(cx.settings.during_jobs),
            mounts: self
                .mount_state()
                .map(|mounts| probe::with_last_answers(cx, mounts.compare())),
            mends_mounts: cx.settings.mend_mounts,
            heartbeat_seconds: Some(HEARTBEAT_EVERY.as_secs() as u32),
            ..view::status(
                identity::name(cx),
                facts,
                decision,
                is_supervised,
                sys::now(),
            )
        };
        match &self.fault {
            Some(fault) => status.stopped_by(fault.kind(), fault),
            None => status,
        }
    }

    /// For `status` and the prolog: a fault that stopped the last tick lasts until a tick gets past it.
    pub fn with_stored_fault(&self, cx: &Context, status: Status) -> Status {
        if self.fault.is_none()
            && !attempt::is_supervised(&self.facts.record)
            && let Some(stored) = fault_file(cx).load_if_usable()
        {
            return status.stopped_by(Some(FailureKind::Local), stored.cause);
        }
        status
    }
}

/// One worker reads both, to save a fork.
fn read_trigger_and_checkpoint(cx: &Context, facts: &mut Facts) -> Result<()> {
    let path = &cx.settings.checkpoint_file;
    let (trigger, worker) = match trigger::read_and_continue(cx, |sender| {
        sender.send(checkpoint::read_in_worker(path))
    }) {
        Ok(read) => read,
        Err(error) => {
            facts.checkpoint = checkpoint::read(cx).unwrap_or_default();
            return Err(error);
        }
    };
    facts.trigger = Some(trigger);
    match worker.receive_last() {
        Ok(checkpoint) => facts.checkpoint = checkpoint,
        // With nothing published, only the report needs the checkpoint.
        Err(_) if facts.target().is_none() => {}
        Err(error) => return Err(checkpoint::unreadable(path)(error)),
    }
    Ok(())
}
