//! All that an update or a mend needs in order to start. Making a plan writes nothing.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use crate::chef::chef_log::ChefLog;
use crate::chef::{builtin, closing_sleep, on_node_updated};
use crate::cluster::dna::{self, Dna};
use crate::common::context::Context;
use crate::common::error::{Error, Result};
use crate::common::values::Action;
use crate::common::version::{Version, or_empty};
use crate::mounts::mend::Mend;
use crate::mounts::preparation::{Preparation, Runs};
use crate::node::report::snapshot::Snapshot;
use crate::sys;
use crate::sys::process;
use crate::sys::program::interpreter_problem;
use crate::update::child::{Child, Ending};
use crate::update::decision::{Goal, Why, Work};
use crate::update::facts::Facts;
use crate::update::record::{Record, Run};
use crate::update::saved_files::Restoration;
use crate::update::{attempt, checkpoint};

pub enum Plan {
    Update(Box<UpdatePlan>),
    Mend(Box<MendPlan>),
}

pub struct MendPlan {
    mend: Mend,
    limit: Duration,
}

pub struct UpdatePlan {
    pub version: Version,
    pub why: Why,
    pub action: Action,
    pub variables: Vec<(&'static str, String)>,
    pub limit: Duration,
    owes_script: bool,
    restoration: Restoration,
    /// `None` unless the action runs Chef.
    mounts: Option<Preparation>,
}

impl Plan {
    /// This can block: it reads the saved files, and perhaps the shared dna.
    pub fn read(
        cx: &Context,
        node: &Snapshot,
        goal: &Goal,
        work: &Work,
        dna: &Dna,
    ) -> Result<Self> {
        let (facts, limit) = (&node.facts, dna::time_limit(cx, dna));
        let Work::Update(version, why) = work else {
            let mend = Mend::plan(node.mount_state(), goal, facts);
            return Ok(Self::Mend(Box::new(MendPlan { mend, limit })));
        };
        let (action, in_dna) = (cx.settings.action(), dna.config_version());
        let runs_chef = cx.settings.runs_chef();
        let mounts = runs_chef.then(|| Preparation::read(cx, facts, dna, Runs::Attempt));
        Ok(Self::Update(Box::new(UpdatePlan {
            mounts: mounts.transpose()?,
            restoration: Restoration::read(cx, facts, version, in_dna.as_ref(), runs_chef)?,
            variables: variables(facts, version),
            owes_script: on_node_updated::is_owed(facts, dna, version, runs_chef),
            version: version.clone(),
            why: *why,
            action,
            limit,
        })))
    }

    pub fn limit(&self) -> Duration {
        match self {
            Self::Update(update) => update.limit,
            Self::Mend(plan) => plan.limit,
        }
    }

    /// The record of this work, were it to start now.
    pub fn record(&self, cx: &Context, facts: &Facts) -> Result<Record> {
        let supervisor = process::identify(std::process::id()).map_err(Error::NoProcess)?;
        let mut run = Run::new(supervisor, sys::now(), self.limit());
        let Self::Update(update) = self else {
            return Ok(facts.with_mend_begun(run));
        };
        if update.mounts.is_some() || update.action.is_parallelclusters() {
            run.chef_log = Some(ChefLog::at_end(cx).mark);
        }
        let mut record = facts.with_attempt_begun(&update.version, update.owes_script, run);
        record.action_runs_chef = update.mounts.is_some();
        record.mounts = update
            .mounts
            .as_ref()
            .map(|mounts| mounts.ledger.clone())
            .unwrap_or_default();
        Ok(record)
    }

    /// Stores the record with the waiting `child` in it, and for an update the files around it.
    pub fn write_start(&self, cx: &Context, facts: &Facts, child: &Child) -> Result<Record> {
        let store_record = || attempt::record_start(cx, self.record(cx, facts)?, child);
        let Self::Update(update) = self else {
            return store_record();
        };
        checkpoint::write_after(cx, &update.version, || {
            if let Some(mounts) = &update.mounts {
                mounts.write_lines(cx, facts);
            }
            update.restoration.write(cx)?;
            let record = store_record()?;
            if let Some(mounts) = &update.mounts {
                mounts.write_mapping(cx)?;
            }
            Ok(record)
        })
    }

    /// The body of the supervised child.
    pub fn run(&self, cx: &Context) -> Result<(), Ending> {
        match self {
            Self::Update(update) => update.run(cx),
            Self::Mend(plan) => plan.mend.run(cx),
        }
    }
}

impl UpdatePlan {
    fn run(&self, cx: &Context) -> Result<(), Ending> {
        let Action::Program(program, arguments) = &self.action else {
            return builtin::run(cx, &self.version, &self.variables);
        };
        let mut command = Command::new(program);
        command.args(arguments).envs(self.variables.clone());
        let _skip = closing_sleep::skip(&mut command, program);
        let problem = interpreter_problem(program).unwrap_or_else(|| command.exec().to_string());
        Err(Ending::NotStarted(format!(
            "{}: {problem}",
            program.display()
        )))
    }
}

/// What the action is told of its attempt.
fn variables(facts: &Facts, version: &Version) -> Vec<(&'static str, String)> {
    let earlier_attempts = facts
        .attempt_at(version)
        .map_or(0, |attempt| attempt.tries.number);
    let previous = or_empty(facts.applied_version());
    let failed = or_empty(facts.failed_before(version));
    let number = earlier_attempts.saturating_add(1);
    vec![
        ("PCLUSTER_UPDATE_VERSION", version.to_string()),
        ("PCLUSTER_UPDATE_PREVIOUS_VERSION", previous.to_owned()),
        ("PCLUSTER_UPDATE_FAILED_VERSION", failed.to_owned()),
        ("PCLUSTER_UPDATE_ATTEMPT", number.to_string()),
    ]
}
