//! `fleet wait`.

use std::time::{Duration, Instant};

use super::progress::Progress;
use super::progress::pause_after;
use super::render;
use super::survey::Survey;
use crate::base::time::spoken;
use crate::base::version::Version;
use crate::cli::{FleetView, WaitFlags};
use crate::error::{Exit, Result};
use crate::output;

/// A look that is under way at the timeout gets this much longer.
const LAST_LOOK: Duration = Duration::from_secs(1);

/// It follows the trigger, unless it is told to wait for one `version`.
pub fn run(
    mut survey: Survey,
    flags: &WaitFlags,
    view: &FleetView,
    version: Option<&Version>,
) -> Result<Exit> {
    if !survey.settings.cluster_readiness_check_enabled {
        return skip(view.json);
    }
    let deadline = Instant::now() + flags.timeout.0;
    let timed_out = format!("Timed out after {}", spoken(flags.timeout.0));
    survey.settings.give_up_at = Some(deadline + LAST_LOOK);
    let mut progress = Progress::new(view.json || view.hostlist);
    let mut last = None;
    let stopped_because = loop {
        let started = Instant::now();
        let fleet = match survey.look() {
            Err(error) if Instant::now() >= deadline + LAST_LOOK => {
                break Some(format!("{timed_out}, in the middle of a look: {error}"));
            }
            looked => last.insert(looked?),
        };
        let published = fleet.publish.trigger.version.as_ref();
        let failed = fleet.expected().filter(|it| it.has_failed()).count();
        if let Some(version) = version.filter(|it| Some(*it) != published) {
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
    stopped_because
        .iter()
        .for_each(|why| output::note(format_args!("{why}.")));
    match last {
        Some(fleet) => render::print(&survey, &fleet, view)?,
        None if view.json => render::print_empty_json(false)?,
        None => {}
    }
    Ok(stopped_because.map_or(Exit::Success, |_| Exit::Failed))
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
