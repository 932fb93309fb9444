//! Cleans up after a run that was killed. The caller holds the lock, so that run is dead.

use super::closing::close;
use crate::action::chef_log::ChefLog;
use crate::config::{Settings, paths};
use crate::error::{Error, Result};
use crate::node::log::Log;
use crate::node::records;
use crate::policy::node::decision::Facts;
use crate::policy::node::outcome::{Ending, Evidence};
use crate::sys::{self, process};

pub fn recover(settings: &Settings, facts: &mut Facts, log: &mut Log) -> Result<()> {
    let Some(leader) = facts.record.action_group.clone() else {
        return close_killed_attempt(settings, facts, log);
    };
    if process::group_is_alive(&leader) {
        log.warning(format_args!(
            "Ending process group {}, which is left from an earlier action",
            leader.pid
        ));
        log.flush();
        if !process::end_group(&leader, settings.kill_grace, std::thread::sleep) {
            return Err(Error::Survivor(leader.pid));
        }
    }
    facts.record.action_group = None;
    if facts.record.running().is_none() {
        return records::state(settings).store(&facts.record);
    }
    close_killed_attempt(settings, facts, log)
}

fn close_killed_attempt(settings: &Settings, facts: &mut Facts, log: &mut Log) -> Result<()> {
    let Some((attempt, run)) = facts.record.running() else {
        return Ok(());
    };
    log.warning(format_args!(
        "Attempt {} at {} never finished",
        attempt.number, attempt.version
    ));
    let resume = |mark| ChefLog::resume(settings.root.join(paths::CHEF_LOG), mark).verdict();
    let evidence = Evidence {
        ending: Ending::NeverFinished,
        chef: run.chef_log.clone().map(resume).unwrap_or_default(),
        failed_step: None,
        last_output: Vec::new(),
    };
    if evidence.chef.completed {
        log.info("Its Chef run had completed, so its changes to the mounts stand");
    }
    close(settings, facts, &evidence, evidence.failure(sys::now()))
}
