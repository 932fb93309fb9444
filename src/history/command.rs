//! `fleet history`.

use std::cmp::Reverse;
use std::time::Duration;

use serde::Serialize;

use super::gathering;
use super::rules::Incident;
use crate::base::format::Format;
use crate::base::text::counted;
use crate::base::time::spoken;
use crate::config::Settings;
use crate::error::{Exit, Result};
use crate::fleet::rules::cause::{self, Alike};
use crate::fleet::screen;
use crate::output;

#[derive(Serialize)]
struct Json<'a> {
    format: Format,
    failures: &'a [Incident],
}

pub fn run(settings: &Settings, since: Duration, json: bool) -> Result<Exit> {
    let failures = gathering::gather(settings, since)?;
    if !failures.unreadable.is_empty() {
        output::warn(format_args!(
            "cannot read the history of {}",
            screen::hosts(&failures.unreadable)
        ));
    }
    match &failures.entries[..] {
        failures if json => output::json(&Json {
            format: Format,
            failures,
        }),
        [] => output::line(format_args!(
            "No failure is on record for the last {}.",
            spoken(since)
        )),
        failures => output::lines(&table(failures)),
    }?;
    Ok(Exit::Success)
}

fn table(failures: &[Incident]) -> String {
    // Causes are ranked within their version, so that one version's many causes cannot push another off the screen.
    let mut groups = Vec::new();
    for entries in failures.chunk_by(|a, b| a.version == b.version) {
        let mut alike = cause::group(
            entries
                .iter()
                .map(|it| (&it.node, it.cause.as_deref().unwrap_or(&it.reason), it)),
        );
        alike.sort_by_key(|it| Reverse(it.members.len()));
        groups.extend(
            alike
                .into_iter()
                .enumerate()
                .map(|(rank, group)| (rank, entries, group)),
        );
    }
    let mut order: Vec<_> = (0..groups.len()).collect();
    order.sort_by_key(|&place| (groups[place].0.saturating_sub(2), place));
    let text = |place: usize| {
        let (rank, entries, group) = &groups[place];
        (
            place,
            if *rank == 0 {
                heading(entries) + &row(group)
            } else {
                row(group)
            },
        )
    };
    let shown = screen::fitting(order.into_iter().map(text), 1);
    let hidden = groups.len() - shown.len();
    let more = (hidden > 0).then(|| {
        format!(
            "... and {}; --json lists all, and --since narrows this.\n",
            counted(hidden, "more cause")
        )
    });
    let more = more.or_else(|| {
        shown
            .iter()
            .any(|it| screen::has_cut_list(&it.1))
            .then(|| "--json lists every node.\n".to_owned())
    });
    shown
        .into_iter()
        .map(|(_, text)| text)
        .chain(more)
        .collect()
}

fn heading(entries: &[Incident]) -> String {
    let version = entries.first().map_or("", |it| it.version.as_str());
    let nodes = entries.chunk_by(|a, b| a.node == b.node).count();
    format!(
        "Version {} failed on {}\n",
        screen::cause(version),
        counted(nodes, "node")
    )
}

fn row(group: &Alike<&Incident>) -> String {
    let mut nodes: Vec<_> = group.members.iter().map(|it| &it.node).collect();
    nodes.dedup();
    let first = group.members.iter().map(|it| it.first_failed_at).min();
    let last = group.members.iter().map(|it| it.last_failed_at).max();
    let [first, last] = [first, last].map(|time| time.unwrap_or_default().to_string());
    let times = if first == last {
        first
    } else {
        format!("{first} to {last}")
    };
    format!(
        "  {}  {}  {times}\n    {}\n",
        counted(nodes.len(), "node"),
        screen::hosts(nodes.iter().copied()),
        screen::cause(group.example)
    )
}
