//! One attempt, from its record to its result. The order of the writes is what makes a kill safe.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use super::Tick;
use super::closing::close;
use crate::action::builtin;
use crate::action::chef_log::ChefLog;
use crate::action::supervised::Supervised;
use crate::base::time::spoken;
use crate::base::version::{Checkpoint, Version};
use crate::config::duration::Timeout;
use crate::config::{Action, Settings, paths};
use crate::error::{Error, Result};
use crate::node::{self, checkpoint, records, saved_files};
use crate::policy::dna::Dna;
use crate::policy::node::outcome::{Ending, Evidence};
use crate::policy::node::record::{Attempt, Record, Run};
use crate::sys::{self, failpoint, process};

const DEFAULT_BOOTSTRAP_TIMEOUT: Duration = Duration::from_mins(30);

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
        let evidence = self.supervise(child, &action, limit, chef_log.as_ref());
        let closed = self.conclude(version, number, &evidence);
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
        let record = Record {
            applied_version,
            attempt: Some(Attempt::begin(
                version.clone(),
                self.facts.attempt_at(version),
                run,
            )),
            action_group: Some(child.identity.clone()),
            ..Record::default()
        };
        records::store(self.settings, &mut self.facts, record)?;
        Ok(child)
    }

    fn supervise(
        &mut self,
        mut child: Supervised,
        action: &Action,
        limit: Duration,
        chef_log: Option<&ChefLog>,
    ) -> Evidence {
        let read_verdict = || chef_log.map(ChefLog::verdict).unwrap_or_default();
        let mut evidence = Evidence {
            ending: child.run(limit, self.log),
            chef: read_verdict(),
            failed_step: None,
            last_output: Vec::new(),
        };
        let _ = failpoint::reach("end", "action".as_ref());
        if evidence.is_success() {
            child.finish(self.log);
            return evidence;
        }
        if let ending @ (Ending::TimedOut(_) | Ending::Interrupted(_)) = &evidence.ending {
            self.log
                .warning(format_args!("{ending}; ending its process group"));
            self.log.flush();
        }
        // What a failed action left running would overlap with the retry.
        if child.end_group(self.settings.kill_grace, self.log) {
            self.facts.record.action_group = None;
        }
        evidence.last_output = child.finish(self.log);
        // Chef may have finished during the grace.
        evidence.chef = read_verdict();
        evidence.failed_step =
            builtin::cause(&evidence.last_output).filter(|_| matches!(action, Action::Builtin));
        evidence
    }

    fn conclude(&mut self, version: &Version, number: u32, evidence: &Evidence) -> Result<()> {
        let failure = evidence.failure(sys::now());
        let reason = failure.as_ref().map(|failure| failure.reason.clone());
        if let Err(source) = close(self.settings, &mut self.facts, evidence, failure) {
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
