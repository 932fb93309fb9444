//! The start of an attempt. The order of the writes is what makes a kill safe.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use super::Tick;
use super::rules::decision::Facts;
use super::rules::hold::Gating;
use super::rules::record::{Attempt, Record, Run};
use crate::action::supervised::{Complaint, Supervised};
use crate::action::{builtin, saved_files};
use crate::base::version::{Checkpoint, Version};
use crate::chef::log::ChefLog;
use crate::config::{Action, Settings, paths};
use crate::dna;
use crate::dna::rules::Dna;
use crate::error::{Error, Result};
use crate::mounts::{self, upkeep};
use crate::node::{checkpoint, records};
use crate::sys::{self, process};

/// An attempt that is on disk, and whose action waits to start.
pub struct Started {
    pub version: Version,
    pub number: u32,
    pub action: Action,
    pub limit: Duration,
    pub child: Supervised,
    pub chef_log: Option<ChefLog>,
}

impl Tick<'_> {
    pub(super) fn start(&mut self, version: &Version) -> Result<Started> {
        let settings = self.settings;
        let dna = dna::own::read_unless_head_node(settings)?;
        let (action, limit) = (settings.action(), self.time_limit(&dna));
        let runs_chef = settings.runs_chef(&action);
        let earlier = self.look.facts.attempt_at(version).cloned();
        let number = Attempt::number_after(earlier.as_ref());

        // The checkpoint is staged first, so that a full or read-only disk is found while nothing has changed.
        let new_checkpoint = checkpoint::stage(&settings.checkpoint_file, version)?;
        let (ledger, mapping) = if runs_chef {
            let trigger = self.look.trigger.clone().unwrap_or_default();
            upkeep::prepare(settings, &self.look.facts, &trigger, &dna, self.log)?
        } else {
            Default::default()
        };
        saved_files::prepare(
            settings,
            &self.look.facts,
            version,
            dna.config_version().as_ref(),
            runs_chef,
            self.log,
        )?;
        let chef_log =
            (runs_chef || action.is_parallelclusters()).then(|| ChefLog::at_end(settings));

        // The child exists before the record, so that one write holds both the attempt and its group.
        let body = child_body(settings, &action, version, &self.look.facts, number);
        let child = Supervised::hold(body).map_err(Error::NoProcess)?;
        let run = Run {
            chef_log: chef_log.as_ref().map(|log| log.mark.clone()),
            is_at_gate: self.look.facts.gating == Gating::Admitted,
            ..run_for(limit)?
        };
        let record = Record {
            applied_version: self.look.facts.applied_version().cloned(),
            attempt: Some(Attempt {
                is_at_boot_version: self.look.facts.booted_with(dna.config_version().as_ref())
                    == Some(version),
                after_failure_of: self.look.facts.failed_before(version).cloned(),
                ..Attempt::begin(version.clone(), earlier.as_ref(), run)
            }),
            action_group: Some(child.identity.clone()),
            action_runs_chef: runs_chef,
            action_service: process::service(child.identity.pid),
            mounts: ledger,
            ..Record::default()
        };
        records::store(settings, &mut self.look.facts, record)?;
        if let Some(mapping) = mapping {
            mounts::files::write_mapping(settings, &mapping, self.log)?;
        }
        new_checkpoint
            .commit()
            .map_err(checkpoint::unwritable(&settings.checkpoint_file))?;
        self.look.facts.checkpoint = Checkpoint::Holds(version.clone());
        Ok(Started {
            version: version.clone(),
            number,
            action,
            limit,
            child,
            chef_log,
        })
    }

    /// Takes back a start whose action never ran, so that it counts as no attempt. The look's facts
    /// are those from before the start, and `stored` is the record that the start wrote.
    pub(super) fn withdraw(&mut self, started: Started, stored: Record) -> Result<()> {
        started.child.dismiss();
        let (path, facts) = (&self.settings.checkpoint_file, &mut self.look.facts);
        let before = std::mem::replace(&mut facts.record, stored);
        match facts.checkpoint.version() {
            Some(version) => checkpoint::stage(path, version)?
                .commit()
                .map_err(checkpoint::unwritable(path))?,
            None => checkpoint::empty(path)?,
        }
        // The earlier record was damaged, so the checkpoint must not pass for a finished version.
        // Leaving the unfinished attempt on record sees to that.
        if std::mem::take(&mut facts.record_damaged) {
            return Ok(());
        }
        let mounts = facts.record.mounts.clone();
        records::store(self.settings, facts, Record { mounts, ..before })
    }

    pub(super) fn time_limit(&mut self, dna: &Dna) -> Duration {
        let (limit, complaint) = self.settings.time_limit(dna);
        if let Some(cause) = complaint {
            let path = self.settings.root.join(paths::NODE_DNA);
            self.log.warning(format_args!(
                "ignoring cluster.compute_node_bootstrap_timeout in {}: {cause}",
                path.display()
            ));
        }
        limit
    }

    /// The record comes first: after a kill between the two writes, the node just runs the action.
    pub(super) fn adopt(&mut self, version: &Version) -> Result<()> {
        let (settings, facts) = (self.settings, &mut self.look.facts);
        let new_checkpoint = checkpoint::stage(&settings.checkpoint_file, version)?;
        records::store(
            settings,
            facts,
            Record {
                is_adopted: true,
                ..Record::succeeded(version.clone())
            },
        )?;
        new_checkpoint
            .commit()
            .map_err(checkpoint::unwritable(&settings.checkpoint_file))?;
        (facts.checkpoint, facts.adoption) = (Checkpoint::Holds(version.clone()), None);
        self.look.review_mounts(settings);
        self.keep_mounts(false)
    }
}

/// A run that this process supervises from now on.
pub fn run_for(limit: Duration) -> Result<Run> {
    let started_at = sys::now();
    Ok(Run {
        started_at,
        deadline: started_at.plus(limit),
        supervisor: process::identify(std::process::id()).map_err(Error::NoProcess)?,
        chef_log: None,
        is_at_gate: false,
    })
}

/// What the child does once it is started.
fn child_body(
    settings: &Settings,
    action: &Action,
    version: &Version,
    facts: &Facts,
    number: u32,
) -> impl Fn() -> Result<(), Complaint> + use<> {
    let or_empty = |version: Option<&Version>| version.map(Version::to_string).unwrap_or_default();
    let variables = [
        ("PCLUSTER_UPDATE_VERSION", version.to_string()),
        (
            "PCLUSTER_UPDATE_PREVIOUS_VERSION",
            or_empty(facts.applied_version()),
        ),
        (
            "PCLUSTER_UPDATE_FAILED_VERSION",
            or_empty(facts.failed_before(version)),
        ),
        ("PCLUSTER_UPDATE_ATTEMPT", number.to_string()),
    ];
    let (settings, action, version) = (settings.clone(), action.clone(), version.clone());
    move || match &action {
        Action::Builtin => builtin::run(&settings, &version, &variables).map_err(Complaint::Failed),
        Action::Program(program, arguments) => {
            let error = Command::new(program)
                .args(arguments)
                .envs(variables.clone())
                .exec();
            Err(Complaint::NotStarted(format!(
                "{}: {}",
                program.display(),
                error
            )))
        }
    }
}
