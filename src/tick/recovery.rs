//! Cleans up after a run that was killed. The caller holds the lock, so that run is dead.

use crate::action::chef_log::ChefLog;
use crate::config::{Settings, paths};
use crate::error::{Error, Result};
use crate::node::log::Log;
use crate::node::{records, saved_files};
use crate::policy::node::decision::Facts;
use crate::policy::node::record::{Attempt, Failure, Run};
use crate::policy::status::NEVER_FINISHED;
use crate::sys::{self, process};

pub fn recover(settings: &Settings, facts: &mut Facts, log: &mut Log) -> Result<()> {
    let mut record = facts.record.clone();
    if let Some(leader) = record.action_group.take().filter(process::group_is_alive) {
        log.warning(format_args!(
            "Ending process group {}, which is left from an earlier action",
            leader.pid
        ));
        log.flush();
        if !process::end_group(&leader, settings.kill_grace, std::thread::sleep) {
            return Err(Error::Survivor(leader.pid));
        }
    }
    if let (Some((killed, run)), Some(attempt)) = (facts.record.running(), &mut record.attempt) {
        attempt.interrupt(learn_outcome(settings, killed, run, log)?);
    }
    if record != facts.record {
        records::state(settings).store(&record)?;
        facts.record = record;
    }
    Ok(())
}

fn learn_outcome(
    settings: &Settings,
    attempt: &Attempt,
    run: &Run,
    log: &mut Log,
) -> Result<Failure> {
    log.warning(format_args!(
        "Attempt {} at {} never finished",
        attempt.number, attempt.version
    ));
    let resume = |mark| ChefLog::resume(settings.root.join(paths::CHEF_LOG), mark).verdict();
    let verdict = run.chef_log.clone().map(resume).unwrap_or_default();
    if verdict.completed {
        log.info("Its Chef run had completed, so its changes to the mounts stand");
        saved_files::settle(settings, &attempt.version)?;
    }
    let reason = match verdict.fatal {
        Some(cause) => format!("{NEVER_FINISHED}: {cause}"),
        None => NEVER_FINISHED.to_owned(),
    };
    Ok(Failure {
        at: sys::now(),
        reason,
        last_output: Vec::new(),
    })
}
