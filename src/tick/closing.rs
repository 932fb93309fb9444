//! The one way in which an attempt ends, whether its own tick closes it or a later one.

use super::rules::decision::Facts;
use super::rules::record::{Failure, Record};
use crate::action::rules::outcome::{Ending, Evidence, Proof};
use crate::action::saved_files;
use crate::base::version::{Checkpoint, Version};
use crate::chef::rules::LogReader;
use crate::config::{Settings, paths};
use crate::dna;
use crate::error::Result;
use crate::history;
use crate::history::rules::Incident;
use crate::mounts::rules::ledger::Ledger;
use crate::mounts::upkeep;
use crate::node::{checkpoint, identity, records};

/// How an attempt came out. Finding that out changes nothing.
pub struct Outcome {
    pub evidence: Evidence,
    ledger: Ledger,
}

impl Outcome {
    /// `chef_log` has read the attempt's part of Chef's log, and `output` the action's output.
    pub fn gather(
        settings: &Settings,
        facts: &Facts,
        target: &Version,
        ending: Ending,
        chef_log: &LogReader,
        output: &LogReader,
    ) -> Self {
        let mut ledger = facts.record.mounts.clone();
        let proof = facts.record.action_runs_chef.then(|| {
            let mut proof = Proof::new(
                chef_log,
                output,
                dna::own::read_or_empty(settings).config_version(),
            );
            let path = settings.root.join(paths::CHEF_LOG);
            if !proof.verdict.completed && fs2::free_space(&path).is_ok_and(|bytes| bytes == 0) {
                proof.stray_fatal.get_or_insert(format!(
                    "{} cannot be written: No space left on device",
                    path.display()
                ));
            }
            (ledger, proof.mapping_problem) = upkeep::conclude(settings, facts, &proof);
            proof
        });
        let evidence = Evidence {
            target: target.clone(),
            ending,
            chef: chef_log.verdict(),
            proof,
            failed_step: None,
            failed_task: None,
            last_output: Vec::new(),
        };
        Self { evidence, ledger }
    }

    /// For an attempt that was killed at a rollout's gate. It counts as none, so that the gate still
    /// holds the node. Its action may just have started all the same, so the checkpoint is emptied.
    pub fn discard(self, settings: &Settings, facts: &mut Facts) -> Result<()> {
        checkpoint::empty(&settings.checkpoint_file)?;
        let record = Record {
            attempt: None,
            mounts: self.ledger,
            ..facts.record.clone()
        };
        records::store(settings, facts, record)
    }

    /// The record is written last: until then a kill leaves an unfinished attempt, which runs again.
    pub fn close(
        self,
        settings: &Settings,
        facts: &mut Facts,
        failure: Option<Failure>,
    ) -> Result<()> {
        let mut record = facts.record.clone();
        let Some(attempt) = &mut record.attempt else {
            return Ok(());
        };
        if let Some(failure) = &failure {
            history::own::add(
                settings,
                Incident::of_attempt(identity::name(settings), attempt, failure),
            );
        }
        if self.evidence.work_is_done() {
            saved_files::settle(settings, &attempt.version)?;
        }
        match failure {
            None => record = Record::succeeded(attempt.version.clone()),
            Some(failure) if self.evidence.ending == Ending::NeverFinished => {
                attempt.interrupt(failure)
            }
            Some(failure) => {
                checkpoint::empty(&settings.checkpoint_file)?;
                facts.checkpoint = Checkpoint::Empty;
                attempt.fail(failure);
            }
        }
        record.mounts = self.ledger;
        records::store(settings, facts, record)
    }
}
