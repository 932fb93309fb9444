//! One attempt, from its record to its result. The order of the writes is what makes a kill safe.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use super::Tick;
use crate::action::builtin;
use crate::action::chef_log::ChefLog;
use crate::action::supervised::{Ending, Supervised};
use crate::base::text::shorten;
use crate::base::time::spoken;
use crate::base::version::{Checkpoint, Version};
use crate::config::duration::Timeout;
use crate::config::{Action, Settings, paths};
use crate::error::{Error, Result};
use crate::node::{self, checkpoint, records, saved_files};
use crate::policy::chef::Verdict;
use crate::policy::dna::Dna;
use crate::policy::node::record::{Attempt, Failure, Record, Run};
use crate::policy::status::MAX_REASON_BYTES;
use crate::sys::{self, failpoint, process};

const DEFAULT_BOOTSTRAP_TIMEOUT: Duration = Duration::from_mins(30);

/// How an attempt that was started came out.
struct Outcome {
    failure: Option<Failure>,
    /// The action, or at least its Chef run, succeeded.
    mounts_match: bool,
    group_survives: bool,
}

impl Tick<'_> {
    pub(super) fn attempt(&mut self, version: &Version) -> Result<()> {
        let settings = self.settings;
        let dna = node::dna::read_unless_head_node(settings)?;
        let (action, limit) = (settings.action(), self.time_limit(&dna));
        let number = Attempt::number_after(self.facts.attempt_at(version));

        // Staged first, so that a full or read-only disk is found while nothing has changed.
        let new_checkpoint = checkpoint::stage(&settings.checkpoint_file, version)?;
        saved_files::prepare(
            settings,
            &self.facts,
            version,
            dna.config_version().as_ref(),
            self.log,
        )?;
        let chef_log = action
            .runs_chef()
            .then(|| ChefLog::mark(settings.root.join(paths::CHEF_LOG)));
        let child = self.hold_and_record(&action, version, number, limit, chef_log.as_ref())?;
        new_checkpoint
            .commit()
            .map_err(checkpoint::unwritable(&settings.checkpoint_file))?;
        self.facts.checkpoint = Checkpoint::Holds(version.clone());

        self.log.info(format_args!(
            "Attempt {number}: running {action}, for at most {}",
            spoken(limit)
        ));
        let reporting = self.start_telling(self.status(true))?;
        self.log.flush();
        let outcome = self.supervise(child, &action, limit, chef_log.as_ref());
        let closed = self.close(version, number, outcome);
        if let Some(reporting) = reporting {
            reporting.finish(settings, self.log);
        }
        // An admin may have paused the node meanwhile.
        self.facts.pause = records::pause(settings).load().ok().flatten();
        closed
    }

    fn time_limit(&mut self, dna: &Dna) -> Duration {
        let from_dna = || {
            Timeout::try_from(dna.bootstrap_timeout()?.clone())
                .map(|it| it.0)
                .inspect_err(|cause| {
                    let path = self.settings.root.join(paths::NODE_DNA);
                    self.log.warning(format_args!(
                        "ignoring cluster.compute_node_bootstrap_timeout in {}: {cause}",
                        path.display()
                    ));
                })
                .ok()
        };
        self.settings
            .node_bootstrap_timeout
            .or_else(from_dna)
            .unwrap_or(DEFAULT_BOOTSTRAP_TIMEOUT)
    }

    /// The child exists before the record, so that one write holds both the attempt and its group.
    fn hold_and_record(
        &mut self,
        action: &Action,
        version: &Version,
        number: u32,
        limit: Duration,
        chef_log: Option<&ChefLog>,
    ) -> Result<Supervised> {
        let applied_version = self.facts.applied_version().cloned();
        let body = child_body(
            self.settings,
            action,
            version,
            applied_version.as_ref(),
            number,
        );
        let child = Supervised::hold(body).map_err(Error::NoProcess)?;
        let started_at = sys::now();
        let run = Run {
            started_at,
            deadline: started_at.plus(limit),
            supervisor: process::identify(std::process::id()).map_err(Error::NoProcess)?,
            chef_log: chef_log.map(|log| log.mark.clone()),
        };
        self.store(Record {
            applied_version,
            attempt: Some(Attempt::begin(
                version.clone(),
                self.facts.attempt_at(version),
                run,
            )),
            action_group: Some(child.identity.clone()),
            ..Record::default()
        })?;
        Ok(child)
    }

    fn supervise(
        &mut self,
        mut child: Supervised,
        action: &Action,
        limit: Duration,
        chef_log: Option<&ChefLog>,
    ) -> Outcome {
        let read_verdict = || chef_log.map(ChefLog::verdict).unwrap_or_default();
        let ending = child.run(limit, self.log);
        let _ = failpoint::reach("end", "action".as_ref());
        let succeeded = ending.is_success() && read_verdict().fatal.is_none();
        if succeeded {
            child.finish(self.log);
            return Outcome {
                failure: None,
                mounts_match: true,
                group_survives: false,
            };
        }
        if let Ending::TimedOut(_) | Ending::Interrupted(_) = ending {
            self.log
                .warning(format_args!("{ending}; ending its process group"));
            self.log.flush();
        }
        // What a failed action left running would overlap with the retry.
        let group_survives = !child.end_group(self.settings.kill_grace, self.log);
        let last_output = child.finish(self.log);
        // Chef may have finished during the grace.
        let verdict = read_verdict();
        let reason = explain(&ending, action, &verdict, &last_output);
        Outcome {
            failure: Some(Failure {
                at: sys::now(),
                reason,
                last_output,
            }),
            mounts_match: verdict.completed,
            group_survives,
        }
    }

    fn close(&mut self, version: &Version, number: u32, outcome: Outcome) -> Result<()> {
        let reason = outcome
            .failure
            .as_ref()
            .map(|failure| failure.reason.clone());
        if let Err(source) = self.record_outcome(version, outcome) {
            let outcome = reason.unwrap_or_else(|| "the action succeeded".to_owned());
            return Err(Error::Unrecorded {
                outcome,
                source: Box::new(source),
            });
        }
        match reason {
            Some(reason) => Err(Error::AttemptFailed {
                number,
                version: version.to_string(),
                reason,
            }),
            None => {
                self.log
                    .info(format_args!("The action succeeded; {version} is applied"));
                Ok(())
            }
        }
    }

    /// The record is written last: until then a kill leaves an unfinished attempt, which runs again.
    fn record_outcome(&mut self, version: &Version, outcome: Outcome) -> Result<()> {
        if outcome.mounts_match {
            saved_files::settle(self.settings, version)?;
        }
        let Some(failure) = outcome.failure else {
            return self.store(Record::succeeded(version.clone()));
        };
        checkpoint::empty(&self.settings.checkpoint_file)?;
        self.facts.checkpoint = Checkpoint::Empty;
        let mut record = self.facts.record.clone();
        record.action_group.take_if(|_| !outcome.group_survives);
        if let Some(attempt) = &mut record.attempt {
            attempt.fail(failure);
        }
        self.store(record)
    }

    fn store(&mut self, record: Record) -> Result<()> {
        records::state(self.settings).store(&record)?;
        self.facts.record = record;
        self.facts.record_damaged = false;
        Ok(())
    }
}

/// What the child does once it is released.
fn child_body(
    settings: &Settings,
    action: &Action,
    version: &Version,
    previous: Option<&Version>,
    number: u32,
) -> impl Fn() -> io::Result<i32> + use<> {
    let variables = [
        ("PCLUSTER_UPDATE_VERSION", version.to_string()),
        (
            "PCLUSTER_UPDATE_PREVIOUS_VERSION",
            previous.map(Version::to_string).unwrap_or_default(),
        ),
        ("PCLUSTER_UPDATE_ATTEMPT", number.to_string()),
    ];
    let (settings, action, version) = (settings.clone(), action.clone(), version.clone());
    move || match &action {
        Action::Builtin => Ok(builtin::run(&settings, &version, &variables)),
        Action::Program(program, arguments) => {
            let error = Command::new(program)
                .args(arguments)
                .envs(variables.clone())
                .exec();
            Err(io::Error::other(format!("{}: {error}", program.display())))
        }
    }
}

/// How the action ended, and then the most telling thing that was said.
fn explain(ending: &Ending, action: &Action, verdict: &Verdict, last_output: &[String]) -> String {
    // A shell's trace of its own `exit 1` explains nothing.
    let is_meaningful =
        |line: &&String| line.contains(char::is_alphanumeric) && !line.starts_with('+');
    let cause = (verdict.fatal.clone())
        .or_else(|| builtin::cause(last_output).filter(|_| matches!(action, Action::Builtin)))
        .or_else(|| last_output.iter().rfind(is_meaningful).cloned());
    let despite = if ending.is_success() {
        ", but Chef failed"
    } else {
        ""
    };
    match cause {
        Some(cause) => shorten(
            &format!("{ending}{despite}: {}", cause.trim()),
            MAX_REASON_BYTES,
        ),
        None => ending.to_string(),
    }
}
