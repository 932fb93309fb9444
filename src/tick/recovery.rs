//! Cleans up after a run that was killed. The caller holds the lock, so that run is dead.

use super::closing::Outcome;
use super::rules::record::{Failure, Run};
use crate::action::leftovers;
use crate::action::rules::outcome::Ending;
use crate::chef::log::ChefLog;
use crate::chef::rules::LogReader;
use crate::config::Settings;
use crate::error::Result;
use crate::node::log::Log;
use crate::node::records;
use crate::sys;

pub fn recover(settings: &Settings, log: &mut Log) -> Result<()> {
    let facts = &mut records::load_facts(settings)?.0;
    let stored = facts.record.clone();
    // Release 0.1 did not record whether its attempt runs Chef.
    if stored
        .running()
        .is_some_and(|(_, run)| run.chef_log.is_some())
    {
        facts.record.action_runs_chef |= settings.runs_chef(&settings.action());
    }
    let read_chef_log = |run: &Run| {
        run.chef_log
            .clone()
            .map(|mark| ChefLog::resume(settings, mark).read())
            .unwrap_or_default()
    };
    if let Some((_, run)) = stored.running() {
        facts.record.has_chef_completed = read_chef_log(run)
            .own_run()
            .is_some_and(|it| it.verdict().completed);
    }
    let mut unannounced = stored.action_group.as_ref();
    let ended = leftovers::end(settings, &mut facts.record, |time| {
        if let Some(leader) = unannounced.take() {
            log.warning(format_args!(
                "Ending process group {}, and all else that is left from an earlier action",
                leader.pid
            ));
            log.flush();
        }
        std::thread::sleep(time);
    });
    if let Some(mend) = facts.record.mend.as_mut().filter(|it| it.run().is_some()) {
        log.warning("The last mend never finished");
        mend.interrupt(Failure::of_mend(
            "it was interrupted and never finished",
            sys::now(),
        ));
    }
    match stored.running().filter(|_| ended.is_ok()) {
        Some((attempt, run)) => {
            log.warning(format_args!(
                "Attempt {} at {} never finished",
                attempt.number, attempt.version
            ));
            let outcome = Outcome::gather(
                settings,
                facts,
                &attempt.version,
                Ending::NeverFinished,
                &read_chef_log(run),
                &LogReader::default(),
            );
            if run.is_at_gate {
                return outcome.discard(settings, facts);
            }
            if outcome.evidence.work_is_done() {
                log.info("Its Chef run had completed, so its changes to the mounts stand");
            }
            let failure = outcome.evidence.failure(sys::now());
            outcome.close(settings, facts, failure)
        }
        None if facts.record != stored => ended.and(records::state(settings).store(&facts.record)),
        None => ended,
    }
}
