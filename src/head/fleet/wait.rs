//! `fleet wait`.

use std::time::{Duration, Instant};

use crate::cluster::gate::LASTS;
use crate::cluster::{shared_dna, slurm};
use crate::common::context::Context;
use crate::common::error::{Error, Exit, Result};
use crate::common::version::Version;
use crate::common::{output, trigger};
use crate::head::fleet::fleet_flags::{FleetView, WaitFlags};
use crate::head::fleet::poller::Poller;
use crate::head::fleet::progress::{Progress, pause_after};
use crate::head::fleet::{Fleet, render};
use crate::sys;
use crate::sys::time::format_duration;

/// As long as ParallelCluster waits for its nodes.
const TIMEOUT: Duration = Duration::from_mins(15);
/// A poll that is under way at the timeout gets this much longer.
const LAST_POLL: Duration = Duration::from_secs(1);

/// Which version a wait is for.
pub enum Awaited {
    Version(Version),
    /// The one that is published when the wait starts, or else the first to be.
    Published,
    Next,
}

pub fn run(
    mut poller: Poller,
    flags: &WaitFlags,
    view: &FleetView,
    awaited: Awaited,
) -> Result<Exit> {
    let cx = poller.cx;
    if !cx.settings.cluster_readiness_check_enabled {
        return skip(view.listing.json);
    }
    let mut began = sys::instant();
    let limit = flags.timeout.map_or(TIMEOUT, |timeout| timeout.0);
    cx.set_deadline(Instant::now() + limit + LAST_POLL);
    let timed_out = |limit| format!("Timed out after {}", format_duration(limit));
    let mut version = match awaited {
        Awaited::Version(version) => Some(version),
        Awaited::Published => trigger::read(cx)?.version,
        Awaited::Next => {
            let limit = flags.timeout.map_or(LASTS, |timeout| timeout.0);
            let Some(version) = await_next_version(cx, limit)? else {
                return conclude(
                    &poller,
                    None,
                    view,
                    Some(timed_out(limit) + ", with no new version"),
                );
            };
            if shared_dna::has_update_failed(cx)? {
                let why = format!(
                    "{version} is a rollback: the update before it has failed, as update_failed_marker shows"
                );
                return conclude(&poller, None, view, Some(why));
            }
            if flags.timeout.is_none() {
                began = sys::instant();
            }
            Some(version)
        }
    };
    let deadline = Instant::now() + limit.saturating_sub(sys::instant() - began);
    let timed_out = timed_out(limit);
    cx.set_deadline(deadline + LAST_POLL);

    let mut progress = Progress::new(view.listing.json || view.listing.hostlist);
    let (mut last, mut is_slurm_away) = (None, false);
    let stopped_because = loop {
        let started = Instant::now();
        match poller.poll() {
            // ParallelCluster restarts slurmctld in the middle of an update.
            Err(error @ Error::Slurm(_)) if started < deadline && slurm::has(cx, "scontrol") => {
                if !std::mem::replace(&mut is_slurm_away, true) {
                    output::note(format_args!("Waiting, because it {error}."));
                }
            }
            Err(error) if Instant::now() >= deadline + LAST_POLL && !is_slurm_away => {
                break Some(format!("{timed_out}, in the middle of a poll: {error}"));
            }
            polled => {
                is_slurm_away = false;
                let fleet = last.insert(polled?);
                let published = &fleet.publish.trigger.version;
                version = version.or(published.clone());
                let failed = fleet.expected().filter(|node| node.has_failed()).count();
                // The head node rewrites the trigger in place, so an empty one replaces nothing.
                if let (Some(version), Some(other)) = (&version, published)
                    && version != other
                {
                    break Some(format!(
                        "{version} was replaced by {other} before the fleet had it"
                    ));
                } else if fleet.converged() && *published == version {
                    break None;
                } else if flags.max_failed.is_some_and(|most| failed > most) {
                    break Some(format!(
                        "Stopped, because more nodes have failed ({failed}) than --max-failed allows"
                    ));
                } else if Instant::now() >= deadline {
                    break Some(timed_out);
                }
                progress.show(fleet)?;
            }
        }
        sys::sleep_between_rounds(
            pause_after(started).min(deadline.saturating_duration_since(Instant::now())),
        );
    };
    drop(progress);
    conclude(&poller, last, view, stopped_because)
}

/// `None` if none has come within `limit`.
fn await_next_version(cx: &Context, limit: Duration) -> Result<Option<Version>> {
    let deadline = sys::instant() + limit;
    cx.set_deadline(Instant::now() + limit + LAST_POLL);
    let before = trigger::read(cx)?;
    output::note("Waiting for the next version. Now run `pcluster update-cluster`.");
    while let Some(left) = deadline.checked_duration_since(sys::instant()) {
        sys::sleep_between_rounds(pause_after(Instant::now()).min(left));
        if let Some(version) = trigger::read(cx)?.version_replacing(&before) {
            return Ok(Some(version.clone()));
        }
    }
    Ok(None)
}

fn conclude(
    poller: &Poller,
    last: Option<Fleet>,
    view: &FleetView,
    stopped_because: Option<String>,
) -> Result<Exit> {
    if let Some(why) = &stopped_because {
        output::note(format_args!("{why}."));
    }
    match last {
        Some(fleet) => render::print(poller, &fleet, view)?,
        None if view.listing.json => render::print_empty_json(false)?,
        None => {}
    }
    Ok(Exit::success_if(stopped_because.is_none()))
}

fn skip(json: bool) -> Result<Exit> {
    let message = "The wait is skipped, because cluster_readiness_check_enabled is false.";
    if json {
        output::note(message);
        render::print_empty_json(true)?;
    } else {
        output::line(message)?;
    }
    Ok(Exit::Success)
}
