//! `fleet prune`.

use std::time::Duration;

use super::Survey;
use crate::base::hostlist;
use crate::base::text::counted;
use crate::base::time::{Timestamp, spoken_seconds};
use crate::commands::output;
use crate::config::Settings;
use crate::error::{Exit, Result};
use crate::policy::fleet::grace_left;
use crate::policy::status::{State, Status};
use crate::shared::reports;
use crate::sys;

pub fn run(settings: &Settings, older_than: Duration) -> Result<Exit> {
    let mut survey = Survey::new(settings, None, false);
    let fleet = survey.look()?;
    let now = sys::now();
    let left = grace_left(&fleet.trigger, now);
    if !left.is_zero() {
        output::line(format_args!(
            "Removed nothing: live nodes can be silent for three minutes after a publish. Try again in {}.",
            spoken_seconds(left)
        ))?;
        return Ok(Exit::Success);
    }

    let if_old = |node: &Status| {
        let stamp = survey.reports.get(&node.node)?.stamp?;
        // The earlier of two clocks, so that one that ran ahead cannot keep a report for ever.
        let written_at = node
            .updated_at
            .into_iter()
            .chain([Timestamp::from(stamp.modified_at)])
            .min()?;
        (now.since(written_at) >= older_than).then(|| (node.node.clone(), stamp))
    };
    let silent = fleet
        .nodes
        .iter()
        .filter(|node| node.state == State::Silent);
    let removed = reports::remove(settings, silent.filter_map(if_old).collect())?;
    let message = format!(
        "Removed {}  {}",
        counted(removed.len(), "report"),
        hostlist::fold(&removed).join(",")
    );
    output::line(message.trim_end())?;
    Ok(Exit::Success)
}
