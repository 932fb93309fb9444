//! Ends all that descends from an unsuccessful action.

use std::collections::BTreeSet;
use std::io;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;

use crate::common::context::Context;
use crate::common::error::{Error, Result, explain};
use crate::sys::process::{self, ProcessIdentity, ProcessInfo};
use crate::sys::worker;
use crate::update::descendants::{serves_a_mount, to_end};
use crate::update::record::Record;

/// What has not died this long after SIGKILL is stuck in the kernel.
const KILL_WAIT: Duration = Duration::from_secs(2);
const POLL_EVERY: Duration = Duration::from_millis(50);

#[derive(Default)]
struct Leftovers {
    living: Vec<ProcessInfo>,
    /// Groups with no other process in them. A signal to a group also reaches one that is being forked.
    groups: BTreeSet<i32>,
    may_have_missed_one: bool,
}

/// Asks the processes of the record's action to stop, kills them after the grace, and then takes
/// them out of the record. `pass_time` is called only if there are any, and waits at most the time
/// that it is given.
pub fn end(cx: &Context, record: &mut Record, mut pass_time: impl FnMut(Duration)) -> Result<()> {
    let Some(leader) = record.action_group.clone() else {
        return Ok(());
    };
    let kill_at = Instant::now() + cx.settings.kill_grace;
    let mut give_up_at = None;
    for round in 0.. {
        let leftovers = find_and_note(cx, &leader, record).map_err(|error| {
            Error::Failed(format!(
                "cannot look for what is left of an earlier action: {}, so no action may start",
                explain(&error)
            ))
        })?;
        if leftovers.living.is_empty() && !leftovers.may_have_missed_one {
            break;
        }
        let now = Instant::now();
        if give_up_at.is_some_and(|time| now >= time) {
            // An unmount that waits for a deleted file server would otherwise hold up every update.
            if !leftovers.may_have_missed_one
                && leftovers
                    .living
                    .iter()
                    .all(|info| info.name.starts_with("umount"))
            {
                break;
            }
            return Err(Error::Failed(format!(
                "{}, so no action may start",
                leftovers.describe(&leader)
            )));
        } else if round == 0 {
            leftovers.send(Signal::SIGTERM);
            // Chef ignores SIGTERM while it converges.
            if record.action_runs_chef {
                leftovers.send(Signal::SIGINT);
            }
            // A stopped process handles either only once it runs.
            leftovers.send(Signal::SIGCONT);
        } else if now >= kill_at {
            give_up_at.get_or_insert(now + KILL_WAIT);
            leftovers.send(Signal::SIGKILL);
        }
        pass_time(POLL_EVERY);
    }
    record.forget_action();
    Ok(())
}

/// Finds the action's living processes, and notes them in `record`.
fn find_and_note(
    cx: &Context,
    leader: &ProcessIdentity,
    record: &mut Record,
) -> io::Result<Leftovers> {
    if !process::of_this_boot(leader)? {
        return Ok(Leftovers::default());
    }
    let (all, is_complete) = process::list_all(leader)?;
    let is_spared = |info: &ProcessInfo| {
        let pid = info.identity.pid;
        let mut limit = cx.limit(format!("/proc/{pid}").as_ref());
        limit.each = limit.each.min(Duration::from_secs(1));
        serves_a_mount(std::slice::from_ref(&info.name))
            || worker::run(limit, || process::command_line(pid))
                .is_ok_and(|words| serves_a_mount(&words))
    };
    let is_ours = |info: &ProcessInfo| {
        info.identity.pid.cast_unsigned() == std::process::id()
            || info.name.as_bytes() == worker::NAME.to_bytes()
    };
    let doomed = to_end(leader, record, &all, is_spared);
    let living: Vec<_> = doomed
        .into_iter()
        .filter(|info| !is_ours(info))
        .cloned()
        .collect();
    let ids: BTreeSet<_> = living.iter().map(|info| info.identity.pid).collect();
    let mut groups: BTreeSet<_> = living
        .iter()
        .map(|info| info.group)
        .chain([leader.pid])
        .filter(|group| *group > 1)
        .collect();
    for other in all.iter().filter(|info| !ids.contains(&info.identity.pid)) {
        groups.remove(&other.group);
    }
    // The record keeps one process of each session, so that a later orphan in that session is not spared as a daemon.
    record.action_processes.retain(|old| {
        !ids.contains(&old.pid)
            && old.session != leader.session
            && !living
                .iter()
                .any(|info| info.identity.session == old.session)
    });
    record
        .action_processes
        .extend(living.iter().map(|info| info.identity.clone()));
    Ok(Leftovers {
        living,
        groups,
        may_have_missed_one: !is_complete,
    })
}

impl Leftovers {
    fn send(&self, signal: Signal) {
        for group in &self.groups {
            let _ = killpg(Pid::from_raw(*group), signal);
        }
        for process in self
            .living
            .iter()
            .filter(|info| !self.groups.contains(&info.group))
        {
            let _ = kill(Pid::from_raw(process.identity.pid), signal);
        }
    }

    fn describe(&self, leader: &ProcessIdentity) -> String {
        match self.living.first() {
            Some(survivor) => format!(
                "process {} ({}) of an earlier action cannot be killed",
                survivor.identity.pid, survivor.name
            ),
            None => format!(
                "processes come and go too fast to prove that none is left of process group {}",
                leader.pid
            ),
        }
    }
}
