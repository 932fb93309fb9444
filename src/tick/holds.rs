//! Reads what can hold a node back.

use std::io;

use super::rules::decision::Facts;
use super::rules::hold::Gating;
use crate::base::version::Trigger;
use crate::config::{DuringJobs, Settings};
use crate::error::{Error, Result};
use crate::node::log::Log;
use crate::node::{identity, records};
use crate::rollout::gate_file;
use crate::slurm::jobs;
use crate::sys;

/// Reads again the holds that can begin while a tick is under way.
pub fn read_local(settings: &Settings, facts: &mut Facts) -> Result<()> {
    facts.pause = records::pause(settings)
        .load_unless_damaged()?
        .ok()
        .flatten();
    read_jobs(settings, facts)
}

pub fn read_jobs(settings: &Settings, facts: &mut Facts) -> Result<()> {
    facts.jobs_running = settings.during_jobs == DuringJobs::Wait
        && jobs::noted(settings)?.is_some_and(|it| !it.is_empty());
    Ok(())
}

/// Gives the timer its schedule back if no epilog has, or if the node no longer waits for jobs.
pub fn forget_ended_jobs(settings: &Settings, log: &mut Log) {
    let forgotten = match settings.during_jobs {
        DuringJobs::Wait => jobs::forget_ended(settings),
        DuringJobs::Update => jobs::remove(settings, |_| true).map(|()| Vec::new()),
    };
    match forgotten {
        Ok(jobs) => jobs
            .iter()
            .for_each(|job| log.warning(format_args!("Job {job} has ended without its epilog"))),
        Err(error) => log.warning(error),
    }
}

/// Reads the gate, if the node is about to start. A gate answers only for the trigger that was there
/// both before it was read and after, so this also brings `trigger` up to date.
pub fn ask_gate(settings: &Settings, facts: &mut Facts, trigger: &mut Trigger) -> Result<()> {
    facts.gating = Gating::None;
    let mut ask = || {
        for _ in 0..3 {
            if !facts.must_ask_gate(trigger, sys::now()) {
                return Ok(Gating::None);
            }
            let found = gate_file::read(settings)?;
            match &found.trigger {
                Some(after) if after.is_same_publish(trigger) => {
                    return Ok(match found.gate()?.filter(|_| found.governs()) {
                        None => Gating::None,
                        Some(gate) if gate.lets_start(&identity::name(settings)) => {
                            Gating::Released
                        }
                        Some(_) => Gating::Shut,
                    });
                }
                Some(after) => trigger.clone_from(after),
                None => {}
            }
        }
        Err(Error::shared("read the trigger", &settings.trigger_file)(
            io::Error::other("it changes at every read"),
        ))
    };
    let asked = ask();
    match &asked {
        Ok(gating) => facts.gating = gating.clone(),
        Err(error @ Error::Shared { .. }) => facts.gating = Gating::Unreadable(error.to_string()),
        Err(_) => {}
    }
    asked.map(drop)
}
