//! All that an update or a mend needs in order to start. Making a plan writes nothing.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use serde_json::Value;

use crate::chef::chef_log::ChefLog;
use crate::chef::{builtin, on_node_updated};
use crate::cluster::dna::{self, Dna};
use crate::common::context::Context;
use crate::common::error::Result;
use crate::common::values::Action;
use crate::common::version::{Version, or_empty};
use crate::mounts::mend::Mend;
use crate::mounts::preparation::Preparation;
use crate::node::report::snapshot::Snapshot;
use crate::sys::program::interpreter_problem;
use crate::update::attempt;
use crate::update::child::Ending;
use crate::update::decision::{Goal, Work};
use crate::update::facts::Facts;
use crate::update::record::Record;
use crate::update::saved_files::Restoration;

pub struct Plan {
    pub work: Work,
    pub limit: Duration,
    pub program: Program,
    /// The version in the node's dna.
    in_dna: Option<Version>,
    runs_chef: bool,
    owes_script: bool,
    restoration: Option<Restoration>,
    /// For an update that runs Chef.
    mounts: Option<Preparation>,
}

/// What the supervised child does.
#[derive(Clone)]
pub enum Program {
    Action {
        action: Action,
        version: Version,
        variables: Vec<(&'static str, String)>,
    },
    Mend(Box<Mend>),
}

impl Plan {
    /// This can block: it reads the saved files, and perhaps the shared dna.
    pub fn read(cx: &Context, node: &Snapshot, goal: &Goal, work: Work, dna: &Dna) -> Result<Self> {
        let (facts, in_dna, limit) = (&node.facts, dna.config_version(), dna::time_limit(cx, dna));
        let Work::Update(version, _) = &work else {
            let program = Program::Mend(Box::new(Mend::plan(
                node.mount_state(),
                goal,
                facts.trigger.clone(),
            )));
            return Ok(Self {
                work,
                limit,
                program,
                in_dna,
                runs_chef: true,
                owes_script: false,
                restoration: None,
                mounts: None,
            });
        };
        let action = cx.settings.action();
        let runs_chef = cx.settings.runs_chef(&action);
        let mounts = if runs_chef {
            Some(Preparation::read(cx, facts, dna)?)
        } else {
            None
        };
        let restoration = Some(Restoration::read(
            cx,
            facts,
            version,
            in_dna.as_ref(),
            runs_chef,
        )?);
        let earlier_attempts = facts
            .attempt_at(version)
            .map_or(0, |attempt| attempt.number);
        let variables = vec![
            ("PCLUSTER_UPDATE_VERSION", version.to_string()),
            (
                "PCLUSTER_UPDATE_PREVIOUS_VERSION",
                or_empty(facts.applied_version()).to_owned(),
            ),
            (
                "PCLUSTER_UPDATE_FAILED_VERSION",
                or_empty(facts.failed_before(version)).to_owned(),
            ),
            (
                "PCLUSTER_UPDATE_ATTEMPT",
                earlier_attempts.saturating_add(1).to_string(),
            ),
        ];
        let owes_script = on_node_updated::is_owed(facts, dna, version);
        let program = Program::Action {
            action,
            version: version.clone(),
            variables,
        };
        Ok(Self {
            work,
            limit,
            program,
            in_dna,
            runs_chef,
            owes_script,
            restoration,
            mounts,
        })
    }

    /// Puts /etc/fstab and the saved files as the action must find them.
    pub fn restore_files(&self, cx: &Context) -> Result<()> {
        if let Some(mounts) = &self.mounts {
            mounts.write_fstab(cx);
        }
        match &self.restoration {
            Some(restoration) => restoration.write(cx),
            None => Ok(()),
        }
    }

    /// The record of this work, were it to start now.
    pub fn record(&self, cx: &Context, facts: &Facts) -> Result<Record> {
        let mut run = attempt::run_from_now(self.limit)?;
        if let Program::Action { action, .. } = &self.program
            && (self.runs_chef || action.is_parallelclusters())
        {
            run.chef_log = Some(ChefLog::at_end(cx).mark);
        }
        let mut record = attempt::started(facts, &self.work, self.in_dna.as_ref(), run);
        record.action_runs_chef = self.runs_chef;
        if let (Work::Update(..), Some(attempt)) = (&self.work, &mut record.attempt) {
            attempt.owed_script = self
                .owes_script
                .then(|| attempt.owed_script.unwrap_or_default());
            record.mounts = self
                .mounts
                .as_ref()
                .map_or(Value::Null, |mounts| mounts.ledger.to_stored());
        }
        Ok(record)
    }

    /// This follows the record, whose ledger then has the only copy of the cookbook's mapping.
    pub fn write_mapping(&self, cx: &Context) -> Result<()> {
        match &self.mounts {
            Some(mounts) => mounts.write_mapping(cx),
            None => Ok(()),
        }
    }

    /// The body of the supervised child.
    pub fn program(&self, cx: &Context) -> impl Fn() -> Result<(), Ending> + use<> {
        let (settings, program) = (cx.settings.clone(), self.program.clone());
        move || program.run(&Context::new(settings.clone()))
    }
}

impl Program {
    fn run(&self, cx: &Context) -> Result<(), Ending> {
        match self {
            Self::Mend(mend) => mend.run(cx),
            Self::Action {
                action: Action::Builtin,
                version,
                variables,
            } => builtin::run(cx, version, variables),
            Self::Action {
                action: Action::Program(program, arguments),
                variables,
                ..
            } => {
                if let Some(problem) = interpreter_problem(program) {
                    return Err(Ending::NotStarted(format!(
                        "{}: {problem}",
                        program.display()
                    )));
                }
                let error = Command::new(program)
                    .args(arguments)
                    .envs(variables.clone())
                    .exec();
                Err(Ending::NotStarted(format!(
                    "{}: {error}",
                    program.display()
                )))
            }
        }
    }
}
