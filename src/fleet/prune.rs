//! `fleet prune`.

use std::time::Duration;

use super::rules::census::Expected;
use super::rules::is_prunable;
use super::rules::verdict::Node;
use super::survey::Survey;
use crate::base::text::counted;
use crate::base::time::spoken_seconds;
use crate::config::Settings;
use crate::error::{Exit, Result};
use crate::output;
use crate::report;
use crate::slurm::refusals;

pub fn run(settings: &Settings, older_than: Duration) -> Result<Exit> {
    let mut survey = Survey::new(settings, Expected::Reporting, false);
    let fleet = survey.look()?;
    let now = survey.now();
    refusals::tidy(settings, &fleet.publish.trigger)?;
    let left = fleet.publish.grace_left();
    if !left.is_zero() {
        output::line(format_args!(
            "Removed nothing: live nodes can be silent for three minutes after a publish. Try again in {}.",
            spoken_seconds(left)
        ))?;
        return Ok(Exit::Success);
    }

    let if_old = |node: &Node| {
        let name = &node.verdict.node;
        let stamp = survey.reports.get(name)?.stamp?;
        is_prunable(node, now.since(stamp.modified_at.into()), older_than)
            .then(|| (name.clone(), stamp))
    };
    let removed =
        report::shared::remove(settings, fleet.nodes.iter().filter_map(if_old).collect())?;
    let message = format!(
        "Removed {}  {}",
        counted(removed.len(), "report"),
        super::screen::hosts(&removed)
    );
    output::announce(settings, message.trim_end())?;
    Ok(Exit::Success)
}
