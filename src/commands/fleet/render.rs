//! The fleet as a few lines, or as JSON.

use std::fmt::Write;

use serde::Serialize;

use crate::base::format::Format;
use crate::base::hostlist;
use crate::base::text::{counted, escape};
use crate::base::version::Version;
use crate::commands::output;
use crate::error::Result;
use crate::policy::fleet::{Fleet, Group, Standing, Verdict};
use crate::policy::status::State;

/// Nobody acts on the list of healthy nodes, so it is cut at this length.
const HEALTHY_LIST_BYTES: usize = 200;

#[derive(Serialize)]
struct Json<'a> {
    format: Format,
    version: Option<&'a Version>,
    converged: bool,
    nodes: &'a [Verdict],
}

pub fn json(fleet: &Fleet) -> Result<()> {
    let version = fleet.trigger.version.as_ref();
    output::json(&Json {
        format: Format,
        version,
        converged: fleet.converged(),
        nodes: &fleet.nodes,
    })
}

pub fn table(fleet: &Fleet, ignore_silent: bool) -> Result<()> {
    let verdict = if fleet.converged() {
        "converged"
    } else {
        "not converged"
    };
    let expected = counted(fleet.expected(), "node");
    let mut text = format!(
        "{}: {verdict}, {} of {expected} up to date\n",
        subject(fleet),
        fleet.done()
    );
    let groups = fleet.groups();
    let width = groups
        .iter()
        .map(|group| group.nodes.len().to_string().len())
        .max()
        .unwrap_or(0);
    for group in &groups {
        let (count, state, style) = (group.nodes.len(), group.state, style(group.state));
        let row = format!(
            "{count:>width$} {style}{state}{style:#}  {}  {}",
            hosts(group),
            escape(&group.cause)
        );
        let _ = writeln!(text, "{}", row.trim_end());
    }
    if fleet.nodes.is_empty() {
        text.push_str(
            "No node has reported. Nodes report at their next tick, if they run this program.\n",
        );
    } else if ignore_silent && groups.iter().any(|group| group.state == Standing::Silent) {
        text.push_str(if fleet.silent_left_out {
            "The silent nodes are left out of the count.\n"
        } else {
            "Silent nodes still count, until three minutes after the publish.\n"
        });
    }
    output::lines(&text)
}

/// `Version v2: 5 up-to-date, 1 failed (mount.nfs: access denied)`, with the commonest cause.
pub fn summary(fleet: &Fleet) -> String {
    let groups = fleet.groups();
    let count = |same_state: &[Group]| {
        let total: usize = same_state.iter().map(|group| group.nodes.len()).sum();
        let largest = same_state.iter().max_by_key(|group| group.nodes.len())?;
        Some(match largest.state {
            Standing::Reported(State::Failed) => {
                format!("{total} failed ({})", escape(&largest.cause))
            }
            state => format!("{total} {state}"),
        })
    };
    let counts: Vec<_> = groups
        .chunk_by(|a, b| a.state == b.state)
        .filter_map(count)
        .collect();
    let counts = if counts.is_empty() {
        "no reports".to_owned()
    } else {
        counts.join(", ")
    };
    format!("{}: {counts}", subject(fleet))
}

fn subject(fleet: &Fleet) -> String {
    match &fleet.trigger.version {
        Some(version) => format!("Version {}", escape(version.as_str())),
        None => "Nothing is published".to_owned(),
    }
}

fn hosts(group: &Group) -> String {
    let list = hostlist::fold(group.nodes.iter().copied()).join(",");
    if group.state != Standing::Reported(State::UpToDate) || list.len() <= HEALTHY_LIST_BYTES {
        return list;
    }
    let start = &list[..HEALTHY_LIST_BYTES];
    format!(
        "{},... (--json lists all)",
        start.rsplit_once(',').map_or(start, |(whole, _)| whole)
    )
}

fn style(state: Standing) -> anstyle::Style {
    match state {
        Standing::Reported(state) => output::style(state),
        Standing::Silent => output::WAITING,
        Standing::Unreadable => output::BAD,
    }
}
