//! The fleet as a few lines, as a host list, or as JSON.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::cluster::gate::{AuditEntry, GateRead};
use crate::cluster::status::{State, Status};
use crate::cluster::{gate_file, history, refusals};
use crate::common::error::Result;
use crate::common::json::Format;
use crate::common::node_name::NodeName;
use crate::common::output;
use crate::common::version::Version;
use crate::head::fleet::fleet_flags::FleetView;
use crate::head::fleet::groups::{self, Group, Label};
use crate::head::fleet::member::Member;
use crate::head::fleet::poller::Poller;
use crate::head::fleet::pools::Pool;
use crate::head::fleet::slurm_nodes::Absence;
use crate::head::fleet::{Fleet, notes, screen};
use crate::sys::text::{counted, escape};

#[derive(Default, Serialize)]
struct Json<'a> {
    format: Format,
    version: Option<&'a Version>,
    converged: bool,
    skipped: bool,
    nodes: Vec<Cow<'a, Status>>,
    /// Those of `nodes` that have stumbled, and are gone or down.
    gone: Vec<&'a NodeName>,
    left_out: BTreeMap<Absence, Vec<&'a NodeName>>,
    login_pools: &'a [Pool],
    given_up: BTreeSet<NodeName>,
    rollout: Option<Rollout<'a>>,
}

#[derive(Serialize)]
struct Rollout<'a> {
    version: Option<&'a Version>,
    started: &'a AuditEntry,
    halted: Option<&'a AuditEntry>,
    has_driver: Option<bool>,
}

pub fn print(poller: &Poller, fleet: &Fleet, view: &FleetView) -> Result<()> {
    let cx = poller.cx;
    let is_shown = |node: &Member| {
        view.state.is_empty()
            || view
                .state
                .iter()
                .any(|&state| node.is(state) || (state == State::Failed && node.has_failed()))
    };
    let nodes = fleet.listed().filter(|node| is_shown(node));
    if view.listing.hostlist {
        return screen::print_host_list(nodes.map(|node| &node.name));
    }
    let given_up = refusals::given_up(cx, &fleet.publish.trigger).unwrap_or_default();
    let gate_read = gate_file::read_usable(cx);
    let gate = gate_read.as_ref().ok().and_then(GateRead::current);
    if view.listing.json {
        let rollout = gate.map(|gate| Rollout {
            version: gate.version.as_ref(),
            started: &gate.started,
            halted: gate.halted.as_ref(),
            has_driver: gate_file::has_driver(cx),
        });
        return output::json(&Json {
            format: Format,
            version: fleet.publish.trigger.version.as_ref(),
            converged: fleet.converged(),
            skipped: false,
            nodes: nodes.map(Member::shown).collect(),
            gone: fleet
                .nodes
                .iter()
                .filter(|node| node.is_missed)
                .map(|node| &node.name)
                .collect(),
            left_out: notes::left_out(fleet),
            login_pools: &fleet.pools.listed,
            given_up,
            rollout,
        });
    }
    let groups = groups::of(fleet, is_shown);
    let result = if fleet.converged() {
        "converged"
    } else {
        "not converged"
    };
    let expected = counted(fleet.size(), "node");
    let mut lines = vec![format!(
        "{}: {result}, {} of {expected} up to date",
        subject(fleet),
        fleet.done()
    )];
    lines.extend(rows(&groups));
    let remarks = notes::remarks(fleet, poller.tracker.ignore_silent);
    lines.extend(
        notes::absent_nodes(fleet)
            .iter()
            .chain(&remarks)
            .map(|note| format!("{}.", escape(note))),
    );
    if let Ok(count @ 1..) = history::count_recent(cx, poller.now()) {
        lines.push(format!(
            "Updates failed on {} in the last 7 days; `fleet history` shows why.",
            counted(count, "node")
        ));
    }
    if !given_up.is_empty() {
        lines.push(format!(
            "The prolog has refused a job on {}, because the update failed there. Slurm drains such nodes.",
            screen::hosts(&given_up)
        ));
    }
    if let Err(error) = &gate_read {
        lines.push(screen::cause(&error.to_string()) + ".");
    } else if let Some(gate) = gate {
        lines.push(screen::cause(&gate.describe(gate_file::has_driver(cx))) + ".");
    }
    output::lines(&(lines.join("\n") + "\n"))
}

/// For a wait that has not seen the fleet. A script finds the keys that it always does.
pub fn print_empty_json(skipped: bool) -> Result<()> {
    output::json(&Json {
        skipped,
        ..Json::default()
    })
}

/// The largest group of each state, and as many others as fit.
fn rows(groups: &[Group]) -> Vec<String> {
    let mut by_size: Vec<_> = groups.iter().enumerate().collect();
    by_size.sort_by_key(|(_, group)| Reverse(group.nodes.len()));
    let width = by_size
        .first()
        .map_or(0, |(_, group)| group.nodes.len().to_string().len());
    let mut states = BTreeSet::new();
    let (largest, others): (Vec<_>, Vec<_>) = by_size
        .into_iter()
        .partition(|(_, group)| states.insert(group.label.state()));
    let candidates = largest
        .into_iter()
        .chain(others)
        .map(|(position, group)| (position, row(group, width)));
    let shown = screen::fitting(candidates, states.len());

    let hidden_causes = groups.len() - shown.len();
    let mut hidden_nodes: usize = groups.iter().map(|group| group.nodes.len()).sum();
    let (mut rows, mut is_cut) = (Vec::new(), false);
    for (position, text) in shown {
        hidden_nodes -= groups[position].nodes.len();
        is_cut |=
            screen::has_cut_list(&text) && groups[position].label != Label::State(State::UpToDate);
        rows.push(text);
    }
    if hidden_causes > 0 {
        let (causes, nodes) = (
            counted(hidden_causes, "more cause"),
            counted(hidden_nodes, "node"),
        );
        rows.push(format!(
            "... and {causes} on {nodes}; --json lists all, and --state narrows this."
        ));
    } else if is_cut {
        rows.push(
            "--state STATE --hostlist prints a whole list, and --json everything.".to_owned(),
        );
    }
    rows
}

fn row(group: &Group, width: usize) -> String {
    let (label, style) = (group.label, group.label.state().style());
    let (count, hosts) = (
        group.nodes.len(),
        screen::hosts(group.nodes.iter().copied()),
    );
    let row = format!(
        "{count:>width$} {style}{label}{style:#}  {hosts}  {}",
        screen::cause(&group.cause)
    );
    row.trim_end().to_owned()
}

/// `Version v2: 5 up-to-date, 1 failed (mount.nfs: access denied)`, with the commonest cause.
pub fn summary(fleet: &Fleet) -> String {
    let groups = groups::of(fleet, |_| true);
    let count = |same_state: &[Group]| {
        let total: usize = same_state.iter().map(|group| group.nodes.len()).sum();
        let largest = same_state
            .iter()
            .max_by_key(|group| (!group.cause.is_empty(), group.nodes.len()))?;
        Some(match largest.label {
            Label::State(state @ (State::Failed | State::Applying))
                if !largest.cause.is_empty() =>
            {
                format!("{total} {state} ({})", screen::cause(&largest.cause))
            }
            label => format!("{total} {label}"),
        })
    };
    let mut counts: Vec<_> = groups
        .chunk_by(|a, b| a.label == b.label)
        .filter_map(count)
        .collect();
    counts.extend(
        fleet
            .has_short_pool
            .then(|| "a login pool is short".to_owned()),
    );
    if counts.is_empty() {
        return format!("{}: no reports", subject(fleet));
    }
    format!("{}: {}", subject(fleet), counts.join(", "))
}

fn subject(fleet: &Fleet) -> String {
    match &fleet.publish.trigger.version {
        Some(version) => format!("Version {}", screen::cause(version.as_str())),
        None => "Nothing is published".to_owned(),
    }
}
