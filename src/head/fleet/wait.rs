//! `fleet wait`.

use std::time::{Duration, Instant};

use crate::common::error::{Exit, Result};
use crate::common::output;
use crate::common::version::Version;
use crate::head::fleet::fleet_flags::{FleetView, WaitFlags};
use crate::head::fleet::poller::Poller;
use crate::head::fleet::progress::{Progress, pause_after};
use crate::head::fleet::render;
use crate::sys::time::format_duration;

/// A poll that is under way at the timeout gets this much longer.
const LAST_POLL: Duration = Duration::from_secs(1);

/// It follows the trigger, unless it is told to wait for one `version`.
pub fn run(
    mut poller: Poller,
    flags: &WaitFlags,
    view: &FleetView,
    version: Option<&Version>,
) -> Result<Exit> {
    if !poller.cx.settings.cluster_readiness_check_enabled {
        return skip(view.json);
    }
    let deadline = Instant::now() + flags.timeout.0;
    let timed_out = format!("Timed out after {}", format_duration(flags.timeout.0));
    poller.cx.set_deadline(deadline + LAST_POLL);
    let mut progress = Progress::new(view.json || view.hostlist);
    let mut last = None;
    let stopped_because = loop {
        let started = Instant::now();
        let fleet = match poller.poll() {
            Err(error) if Instant::now() >= deadline + LAST_POLL => {
                break Some(format!("{timed_out}, in the middle of a poll: {error}"));
            }
            polled => last.insert(polled?),
        };
        let published = fleet.publish.trigger.version.as_ref();
        let failed = fleet.expected().filter(|node| node.has_failed()).count();
        if let Some(version) = version.filter(|version| Some(*version) != published) {
            break Some(format!(
                "{version} was replaced by {} before the fleet had it",
                published.map_or("nothing", Version::as_str)
            ));
        } else if fleet.converged() {
            break None;
        } else if flags.max_failed.is_some_and(|most| failed > most) {
            break Some(format!(
                "Stopped, because more nodes have failed ({failed}) than --max-failed allows"
            ));
        } else if Instant::now() >= deadline {
            break Some(timed_out);
        }
        progress.show(fleet)?;
        std::thread::sleep(
            pause_after(started).min(deadline.saturating_duration_since(Instant::now())),
        );
    };
    drop(progress);
    if let Some(why) = &stopped_because {
        output::note(format_args!("{why}."));
    }
    match last {
        Some(fleet) => render::print(&poller, &fleet, view)?,
        None if view.json => render::print_empty_json(false)?,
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
