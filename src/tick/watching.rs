//! An attempt from the start of its action to its result.

use std::time::{Duration, Instant};

use super::Tick;
use super::attempt::Started;
use super::closing::Outcome;
use super::rules::record::{Activity, Phase};
use crate::action::rules::outcome::{Ending, chef_activity, last_meaningful};
use crate::action::{builtin, leftovers};
use crate::base::text::shorten;
use crate::base::time::spoken;
use crate::chef::log::ChefLog;
use crate::dna;
use crate::dna::rules::REMEDY;
use crate::dna::shared::SharedDna;
use crate::error::{Error, Result};
use crate::node::records;
use crate::report::reporter::Reporting;
use crate::sys::{self, failpoint};

const LOOK_EVERY: Duration = Duration::from_secs(1);
/// Thousands of nodes write to one file server, so news of progress is rationed.
const REPORT_EVERY: Duration = Duration::from_secs(30);
const MAX_ACTIVITY_BYTES: usize = 256;

impl Tick<'_> {
    /// `reporting` is the report of the start, which may still be on its way.
    pub(super) fn watch(
        &mut self,
        mut started: Started,
        mut reporting: Option<Reporting>,
    ) -> Result<()> {
        let Started {
            number,
            action,
            limit,
            ..
        } = &started;
        self.log.info(format_args!(
            "Attempt {number}: running {action}, for at most {}",
            spoken(*limit)
        ));
        self.log.flush();
        let ending = self.follow(&mut started, &mut reporting);
        let _ = failpoint::reach("end", "action".as_ref());
        let outcome = self.clean_up(&mut started, ending);
        let concluded = self.conclude(&started, outcome);
        self.await_report(reporting);
        concluded
    }

    fn follow(&mut self, started: &mut Started, reporting: &mut Option<Reporting>) -> Ending {
        let deadline = Instant::now() + started.limit;
        let (mut next_report, mut reported) = (Instant::now() + REPORT_EVERY, None);
        let mut activity = None;
        started.child.go();
        self.note_start();
        loop {
            let now = Instant::now();
            let until = [deadline, now + LOOK_EVERY, next_report]
                .into_iter()
                .filter(|it| *it > now)
                .min();
            if let Some(ending) = started.child.wait(until.unwrap_or(now), self.log) {
                return ending;
            }
            if Instant::now() >= deadline {
                return Ending::TimedOut(started.limit);
            }
            let current = started.activity();
            if current != activity {
                activity = current;
                self.note_activity(started, activity.clone());
            }
            if activity != reported
                && Instant::now() >= next_report
                && reporting.as_ref().is_none_or(Reporting::is_ready)
            {
                self.await_report(reporting.take());
                let mut view = self.look.status(self.settings, None);
                view.activity.clone_from(&activity);
                *reporting = self.start_telling(view).ok().flatten();
                (next_report, reported) = (Instant::now() + REPORT_EVERY, activity.clone());
            }
        }
    }

    /// After the action has started, so that no kill can leave a record of a start that the gate has not allowed.
    fn note_start(&mut self) {
        if let Some(Phase::Running(run)) = self
            .look
            .facts
            .record
            .attempt
            .as_mut()
            .map(|it| &mut it.phase)
            && std::mem::take(&mut run.is_at_gate)
            && let Err(error) = records::state(self.settings).store(&self.look.facts.record)
        {
            self.log.warning(error);
        }
    }

    /// Only `status` reads this, so a failure is of no consequence.
    fn note_activity(&self, started: &Started, text: Option<String>) {
        let activity = Activity {
            format: Default::default(),
            action: started.child.identity.clone(),
            text,
        };
        let _ = records::activity(self.settings).store(&activity);
    }

    fn clean_up(&mut self, started: &mut Started, ending: Ending) -> Outcome {
        let first = self.gather(started, ending.clone());
        if first.evidence.is_success() {
            started.child.finish(self.log);
            return first;
        }
        let was_cut_off = matches!(ending, Ending::TimedOut(_) | Ending::Interrupted(_));
        if was_cut_off {
            self.log
                .warning(format_args!("{ending}; ending its processes"));
            self.log.flush();
        }
        self.look.facts.record.has_chef_completed = first
            .evidence
            .proof
            .as_ref()
            .is_some_and(|it| it.verdict.completed);
        // What a failed action left running would overlap with the retry.
        if let Err(error) = leftovers::end(self.settings, &mut self.look.facts.record, |time| {
            started.child.linger(time, self.log)
        }) {
            self.log.warning(error);
        }
        started.child.finish(self.log);
        // Chef, or a mount, may have finished during the grace.
        let mut outcome = self.gather(started, ending);
        let evidence = &mut outcome.evidence;
        evidence.last_output = started.child.transcript.last_lines.clone().into();
        evidence.failed_task = started.child.transcript.as_ansible.cause.take();
        evidence.failed_step = (started.child.failed_step.take())
            .map(|step| builtin::with_last_words(step, &evidence.last_output));
        if let (Some(proof), Some(before)) = (&mut evidence.proof, first.evidence.proof) {
            // A Chef that we stop logs that as its fatal error, which hides what it was doing.
            if !before.verdict.completed && before.verdict.fatal.is_none() && before.has_begun {
                (proof.verdict.fatal, proof.activity) = (None, before.activity);
                proof.stray_fatal.take_if(|_| was_cut_off);
            }
            if was_cut_off && !proof.has_begun {
                let own = dna::own::read_or_empty(self.settings);
                if let Ok(SharedDna::NotYet(problem)) =
                    dna::shared::read_template(self.settings, &own, &started.version)
                {
                    proof.shared_dna_problem = Some(format!("{problem}; {REMEDY}"));
                }
            }
        }
        outcome
    }

    fn gather(&self, started: &mut Started, ending: Ending) -> Outcome {
        let chef_log = started
            .chef_log
            .as_mut()
            .map(ChefLog::read)
            .unwrap_or_default();
        Outcome::gather(
            self.settings,
            &self.look.facts,
            &started.version,
            ending,
            &chef_log,
            &started.child.transcript.as_chef_log,
        )
    }

    fn conclude(&mut self, started: &Started, outcome: Outcome) -> Result<()> {
        let Started {
            version, number, ..
        } = started;
        self.has_converged = outcome.evidence.work_is_done();
        let failure = outcome.evidence.failure(sys::now());
        let reason = failure.as_ref().map(|failure| failure.reason.clone());
        if let Err(source) = outcome.close(self.settings, &mut self.look.facts, failure) {
            let outcome = reason.unwrap_or_else(|| "the action succeeded".to_owned());
            return Err(Error::Unrecorded {
                outcome,
                source: Box::new(source),
            });
        }
        match reason {
            Some(reason) => Err(Error::AttemptFailed {
                number: *number,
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

impl Started {
    /// What Chef is doing, or else the action's last words.
    fn activity(&mut self) -> Option<String> {
        let of_chef = self
            .chef_log
            .as_mut()
            .and_then(|log| chef_activity(&log.read()));
        let said = last_meaningful(self.child.transcript.last_lines.iter());
        Some(shorten(of_chef.as_deref().or(said)?, MAX_ACTIVITY_BYTES))
    }
}
