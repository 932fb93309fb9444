//! The tick's part in the mounts: it keeps the ledger and /etc/fstab, and supervises a mend as it does an attempt.

use std::time::Instant;

use super::attempt::run_for;
use super::look::Purpose;
use super::rules::decision::{Decision, Facts, decide_mend};
use super::rules::record::{Attempt, Failure};
use super::{Tick, recovery};
use crate::action::leftovers;
use crate::action::rules::outcome::{Ending, FailedStep};
use crate::action::supervised::{Complaint, Supervised};
use crate::base::time::spoken;
use crate::base::version::Version;
use crate::config::Settings;
use crate::dna;
use crate::error::{Error, Result};
use crate::mounts::files;
use crate::mounts::mending::Mend;
use crate::mounts::rules::comparison::{Directory, Mount};
use crate::mounts::rules::ledger::Ledger;
use crate::mounts::rules::mapping::Mapping;
use crate::mounts::upkeep::Review;
use crate::node::log::Log;
use crate::node::records;
use crate::slurm::jobs::{self, Ask};
use crate::sys::{self, failpoint};

impl<'a> Tick<'a> {
    /// `mounts mend`: drift too, and whatever the backoff says. Returns the mounts as it leaves them.
    /// The caller holds the lock.
    pub fn mend_on_request(
        settings: &'a Settings,
        log: &'a mut Log,
        ignores_jobs: bool,
    ) -> Result<Vec<Mount>> {
        recovery::recover(settings, log)?;
        let mut tick = Self::new(settings, log, Purpose::Show)?;
        if let Some(pause) = tick.look.facts.pause_at(sys::now()) {
            return Err(Error::Mounts(format!(
                "updates are {pause}; run `pcluster-check-update resume` first"
            )));
        }
        if !ignores_jobs && jobs::running(settings, Ask::Always)? {
            return Err(Error::Mounts(
                "a job runs on this node; wait for its end, or use --force".to_owned(),
            ));
        }
        tick.keep_mounts(true)?;
        let failure = tick.mend(|_, _| true, ignores_jobs)?;
        let fault = tick.look.fault.take();
        tick.tell_and_wait(fault.as_ref())?;
        let left = tick.look.review.as_ref().map(|it| it.sight.compare());
        match failure.or(tick.look.mounts_problem) {
            Some(cause) => Err(Error::Mounts(format!("the mend failed: {cause}"))),
            None => Ok(left.unwrap_or_default()),
        }
    }

    /// Corrects /etc/fstab, unless a pause holds the node, and stores the ledger if it has changed.
    pub(super) fn keep_mounts(&mut self, includes_drift: bool) -> Result<()> {
        let settings = self.settings;
        if let Some(problem) = &self.look.mounts_problem {
            self.log.warning(problem);
            return Ok(());
        }
        let stored = self.look.facts.record.clone();
        if let Some(review) = &self.look.review
            && self.look.facts.pause_at(sys::now()).is_none()
        {
            let corrections = review.corrections(settings, includes_drift);
            match files::correct_fstab(settings, &review.sight, &corrections) {
                Ok(done) if done.is_empty() && review.ledger.lines_before.is_empty() => {}
                Ok(done) => {
                    self.log.stop_holding_back();
                    done.iter()
                        .for_each(|it| _ = self.log.info(format_args!("Mounts: {it}")));
                    self.look.facts.record.mounts = Ledger {
                        lines_before: Vec::new(),
                        ..review.ledger.clone()
                    };
                    self.look.review_mounts(settings);
                }
                // That must hold up no update.
                Err(error) => self.log.warning(error),
            }
        }
        let Facts {
            record,
            record_damaged,
            ..
        } = &mut self.look.facts;
        match &self.look.review {
            Some(review) => record.mounts.clone_from(&review.ledger),
            None if self.look.mounts_problem.is_none() => record.mounts.owed.clear(),
            None => {}
        }
        record.mend.take_if(|_| record.mounts.owed.is_empty());
        if *record == stored || *record_damaged {
            return Ok(());
        }
        records::state(settings).store(record)
    }

    /// Mends in the tick whose Chef run has left the debt, even if a later step of the action has failed.
    pub(super) fn mend_after_attempt(&mut self) -> Result<()> {
        self.look.review_mounts(self.settings);
        self.keep_mounts(false)?;
        let facts = &mut self.look.facts;
        let has_converged = facts.record.mounts.changing.is_empty() && self.has_converged;
        if has_converged && facts.debt.is_mendable && facts.pause_at(sys::now()).is_none() {
            facts.jobs_running = jobs::running(self.settings, Ask::Always)?;
        }
        match decide_mend(facts, sys::now()).filter(|_| has_converged) {
            Some(Decision::Mend) => self.mend_what_is_owed(),
            Some(Decision::Held(hold)) => {
                self.log.warning(format_args!(
                    "A mount is still owed, but the mend is {hold}"
                ));
                Ok(())
            }
            _ => self.judge_mounts(),
        }
    }

    pub(super) fn mend_what_is_owed(&mut self) -> Result<()> {
        let failure = self.mend(Ledger::owes, false)?;
        let facts = &mut self.look.facts;
        if let Some(cause) = failure.filter(|_| facts.debt.serious.is_none()) {
            self.log.warning(format_args!("The mend failed: {cause}"));
        }
        if facts.debt.is_mendable {
            facts.jobs_running = jobs::running(self.settings, Ask::Never)?;
        }
        self.judge_mounts()
    }

    fn judge_mounts(&self) -> Result<()> {
        self.look
            .facts
            .mounts_failure()
            .map_or(Ok(()), |cause| Err(Error::Mounts(cause)))
    }

    /// Returns why it failed, if it did.
    fn mend(
        &mut self,
        is_chosen: impl Fn(&Ledger, &Directory) -> bool,
        ignores_jobs: bool,
    ) -> Result<Option<String>> {
        let settings = self.settings;
        let Some(Review { ledger, sight }) = &self.look.review else {
            return Ok(None);
        };
        let chosen = sight
            .directories
            .iter()
            .filter(|it| it.is_mendable() && is_chosen(ledger, it));
        let mend = Mend {
            settings: settings.clone(),
            // A node that owes nothing keeps no copy of the mapping.
            ledger: Ledger {
                mapping: Some(Mapping::of(
                    sight
                        .directories
                        .iter()
                        .filter_map(|it| it.wanted.clone())
                        .collect(),
                )),
                ..ledger.clone()
            },
            directories: chosen.map(|it| it.name.clone()).collect(),
            ignores_jobs,
        };
        if mend.directories.is_empty() {
            return Ok(None);
        }
        let limit = self.time_limit(&dna::own::read_unless_head_node(settings)?);
        let failed = |cause| {
            Complaint::Failed(FailedStep {
                cause,
                is_chef: false,
            })
        };
        let mut child =
            Supervised::hold(move || mend.run().map_err(failed)).map_err(Error::NoProcess)?;
        let mut record = self.look.facts.record.clone();
        let version = self
            .look
            .facts
            .applied_version()
            .cloned()
            .unwrap_or_else(Version::none);
        record.mend = Some(Attempt::begin(
            version,
            record.mend.as_ref(),
            run_for(limit)?,
        ));
        (record.action_group, record.action_runs_chef) = (Some(child.identity.clone()), true);
        record.action_service = sys::process::service(child.identity.pid);
        records::store(settings, &mut self.look.facts, record.clone())?;
        let reporting = self.announce_start()?;
        self.log.info(format_args!(
            "Mending the mounts, for at most {}",
            spoken(limit)
        ));
        self.log.flush();

        child.go();
        let ending = child
            .wait(Instant::now() + limit, self.log)
            .unwrap_or(Ending::TimedOut(limit));
        let _ = failpoint::reach("end", "mend".as_ref());
        let failure = match child.failed_step.take() {
            _ if ending == Ending::Exited(0) => None,
            Some(step) => Some(step.cause),
            None => Some(ending.to_string().replacen("action", "it", 1)),
        };
        if failure.is_none() {
            record.forget_action();
        } else if let Err(error) =
            leftovers::end(settings, &mut record, |time| child.linger(time, self.log))
        {
            self.log.warning(error);
        }
        child.finish(self.log);
        match (&failure, &mut record.mend) {
            (Some(cause), Some(mend)) => mend.fail(Failure::of_mend(cause, sys::now())),
            _ => record.mend = None,
        }
        let stored = records::store(settings, &mut self.look.facts, record);
        self.await_report(reporting);
        stored?;
        self.look.review_mounts(settings);
        self.keep_mounts(false).map(|()| failure)
    }
}
