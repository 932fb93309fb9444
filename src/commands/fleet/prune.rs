//! `fleet prune`.

use std::time::Duration;

use super::Survey;
use crate::base::hostlist;
use crate::base::text::counted;
use crate::base::time::spoken_seconds;
use crate::commands::output;
use crate::config::Settings;
use crate::error::{Exit, Result};
use crate::policy::fleet::{Verdict, grace_left, is_prunable};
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

    let if_old = |node: &Verdict| {
        let stamp = survey.reports.get(&node.node)?.stamp?;
        is_prunable(node, stamp.modified_at.into(), older_than, now)
            .then(|| (node.node.clone(), stamp))
    };
    let removed = reports::remove(settings, fleet.nodes.iter().filter_map(if_old).collect())?;
    let message = format!(
        "Removed {}  {}",
        counted(removed.len(), "report"),
        hostlist::fold(&removed).join(",")
    );
    output::line(message.trim_end())?;
    Ok(Exit::Success)
}
