//! `fleet history`.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;

use crate::cluster::incident::Incident;
use crate::cluster::{history, reports};
use crate::common::context::Context;
use crate::common::error::{Exit, Result};
use crate::common::json::Format;
use crate::common::node_name::NodeName;
use crate::common::output;
use crate::head::fleet::cause::{self, CauseGroup};
use crate::head::fleet::screen;
use crate::sys;
use crate::sys::text::counted;
use crate::sys::time::format_duration;

#[derive(Serialize)]
struct Json<'a> {
    format: Format,
    failures: &'a [Incident],
}

pub fn run(cx: &Context, since: Duration, json: bool) -> Result<Exit> {
    let failures = gather(cx, since)?;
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
            format_duration(since)
        )),
        failures => output::lines(&table(failures)),
    }?;
    Ok(Exit::Success)
}

fn table(failures: &[Incident]) -> String {
    // Causes are ranked within their version, so that one version's many causes cannot push another off the screen.
    let mut groups = Vec::new();
    for entries in failures.chunk_by(|a, b| a.version == b.version) {
        let mut alike = cause::group(entries.iter().map(|incident| {
            (
                &incident.node,
                incident.cause.as_ref().unwrap_or(&incident.reason).shown(),
                incident,
            )
        }));
        alike.sort_by_key(|group| Reverse(group.members.len()));
        for (rank, group) in alike.into_iter().enumerate() {
            groups.push((rank, entries, group));
        }
    }
    // Each version's three commonest causes come before any version's fourth.
    let mut order: Vec<_> = groups.iter().enumerate().collect();
    order.sort_by_key(|(_, (rank, _, _))| rank.saturating_sub(2));
    let rows = order.into_iter().map(|(position, (rank, entries, group))| {
        let heading = if *rank == 0 {
            heading(entries)
        } else {
            String::new()
        };
        (position, heading + &row(group))
    });
    let shown = screen::fitting(rows, 1);
    let hidden = groups.len() - shown.len();
    let mut text: String = shown.into_iter().map(|(_, row)| row).collect();
    if hidden > 0 {
        text += &format!(
            "... and {}; --json lists all, and --since narrows this.\n",
            counted(hidden, "more cause")
        );
    } else if screen::has_cut_list(&text) {
        text += "--json lists every node.\n";
    }
    text
}

fn heading(entries: &[Incident]) -> String {
    let version = entries
        .first()
        .map_or("", |incident| incident.version.as_str());
    let nodes = entries.chunk_by(|a, b| a.node == b.node).count();
    format!(
        "Version {} failed on {}\n",
        screen::cause(version),
        counted(nodes, "node")
    )
}

fn row(group: &CauseGroup<&Incident>) -> String {
    let mut nodes: Vec<_> = group
        .members
        .iter()
        .map(|incident| &incident.node)
        .collect();
    nodes.dedup();
    let first = group
        .members
        .iter()
        .map(|incident| incident.first_failed_at)
        .min();
    let last = group
        .members
        .iter()
        .map(|incident| incident.last_failed_at)
        .max();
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

struct Failures {
    /// The version that began to fail last comes first, and its nodes are in natural order.
    entries: Vec<Incident>,
    unreadable: Vec<NodeName>,
}

fn gather(cx: &Context, since: Duration) -> Result<Failures> {
    let (mut entries, mut unreadable) = (Vec::new(), Vec::new());
    let histories = history::read(cx)?;
    // A node may have been unable to write its history, and its report then has its only failure on record.
    let reports = reports::read(cx, |node| !histories.contains_key(node), Default::default())?;
    entries.extend(
        reports
            .values()
            .filter_map(|report| Incident::of_report(report.content.as_ref().ok()?)),
    );
    drop(reports);
    for (node, stored) in histories {
        match stored.content {
            Ok(history) => entries.extend(history.failures),
            Err(_) => unreadable.push(node),
        }
    }
    let now = sys::now();
    entries.retain(|incident| now.since(incident.last_failed_at) <= since);
    let mut began = BTreeMap::new();
    for entry in &entries {
        let latest = began
            .entry(entry.version.clone())
            .or_insert(entry.first_failed_at);
        *latest = entry.first_failed_at.max(*latest);
    }
    entries.sort_by_cached_key(|entry| {
        let rank = Reverse((began.get(&entry.version), entry.version.clone()));
        (rank, entry.node.clone(), entry.first_failed_at)
    });
    unreadable.sort();
    Ok(Failures {
        entries,
        unreadable,
    })
}
