//! `fleet prune`.

use std::time::Duration;

use crate::cluster::{folder, history, refusals, reports};
use crate::common::context::Context;
use crate::common::error::{Exit, Result};
use crate::common::{old_data, output};
use crate::head::fleet::poller::Poller;
use crate::head::fleet::screen;
use crate::head::fleet::tracker::Expected;
use crate::sys::text::counted;
use crate::sys::time::format_seconds;

pub fn run(cx: &Context, older_than: Duration) -> Result<Exit> {
    let mut poller = Poller::new(cx, Expected::Reporting, false);
    let fleet = poller.poll()?;
    let now = poller.now();
    refusals::tidy(cx, &fleet.publish.trigger)?;
    for directory in [history::directory(cx), reports::directory(cx)] {
        let files: Vec<_> = cx.on_shared("tidy", &directory, || {
            folder::sweep_in_worker(&directory, now)?;
            let path = |(node, _)| folder::path(&directory, &node);
            Ok(folder::list(&directory, || {})?
                .into_iter()
                .map(path)
                .collect())
        })?;
        old_data::close_shared(cx, &directory, &files)?;
    }
    let left = fleet.publish.grace_left();
    if !left.is_zero() {
        output::line(format_args!(
            "Removed nothing: live nodes can be silent for three minutes after a publish. Try again in {}.",
            format_seconds(left)
        ))?;
        return Ok(Exit::Success);
    }

    let mut old = Vec::new();
    for node in fleet.nodes.iter().filter(|node| node.is_lost()) {
        let name = &node.name;
        if let Some(stamp) = poller.reports.get(name).and_then(|report| report.stamp)
            && now.since(stamp.modified_at.into()) >= older_than
        {
            old.push((name.clone(), stamp));
        }
    }
    let removed = reports::remove(cx, old)?;
    let message = format!(
        "Removed {}  {}",
        counted(removed.len(), "report"),
        screen::hosts(&removed)
    );
    output::announce(cx, message.trim_end())?;
    Ok(Exit::Success)
}
