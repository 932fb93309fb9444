//! `pause` and `resume`. Neither takes the lock, so both work during an action.

use crate::base::format::Format;
use crate::config::Settings;
use crate::config::duration::Timeout;
use crate::dna;
use crate::error::{Error, Exit, Result};
use crate::node::{identity, records};
use crate::output;
use crate::sys;
use crate::tick::rules::pause::Pause;

/// The reason travels in a file that many machines read.
const MAX_REASON_BYTES: usize = 512;

pub fn pause(
    settings: &Settings,
    reason: Option<String>,
    duration: Option<Timeout>,
) -> Result<Exit> {
    if dna::own::read_or_empty(settings).is_head_node() {
        return Err(Error::Usage("this is a head node, where a pause would hold nothing; run `pause` on the nodes, or hold the fleet with `rollout start` and `rollout halt`".to_owned()));
    }
    let reason = checked(reason)?;
    let since = sys::now();
    let until = duration.map(|duration| since.plus(duration.0));
    let pause = Pause {
        format: Format,
        by: identity::user(),
        reason,
        since,
        until,
    };
    records::pause(settings).store(&pause)?;
    output::announce(settings, format_args!("Updates are {pause}"))?;

    output::warn("a paused node makes `pcluster update-cluster` fail its readiness check");
    let record = records::state(settings)
        .load()
        .ok()
        .flatten()
        .unwrap_or_default();
    if let Some(attempt) = records::attempt_in_progress(&record) {
        output::warn(format_args!(
            "the action that is applying {} goes on",
            attempt.version
        ));
    }
    Ok(Exit::Success)
}

pub fn checked(reason: Option<String>) -> Result<Option<String>> {
    if reason
        .as_ref()
        .is_some_and(|it| it.len() > MAX_REASON_BYTES)
    {
        return Err(Error::Usage(format!(
            "--reason is longer than {MAX_REASON_BYTES} bytes"
        )));
    }
    Ok(reason)
}

pub fn resume(settings: &Settings) -> Result<Exit> {
    if records::pause(settings).remove()? {
        output::announce(
            settings,
            format_args!("Updates are resumed by {}", identity::user()),
        )?;
    } else {
        output::announce(settings, "Updates were not paused")?;
    }
    Ok(Exit::Success)
}
