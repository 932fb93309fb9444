//! The fleet as a few lines, as a host list, or as JSON.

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
use crate::common::values::DuringJobs;
use crate::common::version::Version;
use crate::head::fleet::fleet_flags::FleetView;
use crate::head::fleet::member::Member;
use crate::head::fleet::poller::Poller;
use crate::head::fleet::pools::Pool;
use crate::head::fleet::slurm_nodes::Absence;
use crate::head::fleet::{Fleet, Group, screen};
use crate::sys::text::{counted, escape};

#[derive(Default, Serialize)]
struct Json<'a> {
    format: Format,
    version: Option<&'a Version>,
    converged: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    skipped: bool,
    nodes: Vec<&'a Status>,
    left_out: BTreeMap<Absence, Vec<&'a NodeName>>,
    login_pools: &'a [Pool],
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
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
    let nodes = fleet
        .listed()
        .filter(|node| is_shown(node))
        .map(|node| &node.status);
    if view.hostlist && !view.json {
        return screen::print_host_list(nodes.map(|status| &status.node));
    }
    let mut left_out: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for node in &fleet.nodes {
        if let Some(absence) = node.absence {
            left_out.entry(absence).or_default().push(&node.status.node);
        }
    }
    let given_up = refusals::given_up(cx, &fleet.publish.trigger).unwrap_or_default();
    let gate_read = gate_file::read_usable(cx);
    let gate = gate_read.as_ref().ok().and_then(GateRead::current);
    if view.json {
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
            nodes: nodes.collect(),
            left_out,
            login_pools: &fleet.pools.listed,
            given_up,
            rollout,
        });
    }
    let groups = fleet.groups(is_shown);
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
    lines.extend(
        notes(poller, fleet, &left_out)
            .iter()
            .map(|note| escape(note).into_owned()),
    );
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
        .partition(|(_, group)| states.insert(group.state));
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
        is_cut |= screen::has_cut_list(&text) && groups[position].state != State::UpToDate;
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
    let ((state, cause), style) = (group.words(), group.state.style());
    let (count, hosts) = (
        group.nodes.len(),
        screen::hosts(group.nodes.iter().copied()),
    );
    let row = format!(
        "{count:>width$} {style}{state}{style:#}  {hosts}  {}",
        screen::cause(cause)
    );
    row.trim_end().to_owned()
}

fn notes(
    poller: &Poller,
    fleet: &Fleet,
    left_out: &BTreeMap<Absence, Vec<&NodeName>>,
) -> Vec<String> {
    let mut notes: Vec<_> = fleet
        .pools
        .describe()
        .iter()
        .map(|text| screen::cause(text) + ".")
        .collect();
    if fleet.pools.listed.iter().any(|pool| pool.missing() > 0) {
        notes.push("Such a node has not yet ticked, is still booting, has failed to boot, or lacks this program.".to_owned());
    }
    if let Some(down) = left_out.get(&Absence::Down) {
        notes.push(format!(
            "Slurm has these nodes down: {}.",
            screen::hosts(down.iter().copied())
        ));
    }
    if fleet.nodes.is_empty() && !fleet.is_from_slurm {
        notes.push(
            "No node has reported. Nodes report at their next tick, if they run this program."
                .to_owned(),
        );
    }
    if poller.tracker.ignore_silent
        && fleet
            .expected()
            .any(|node| node.status.state == State::Silent)
    {
        notes.push("Silent nodes still count, until three minutes after the publish and after their last report.".to_owned());
    }
    if !left_out.is_empty() {
        let counts: Vec<_> = left_out
            .iter()
            .map(|(absence, nodes)| format!("{} {absence}", nodes.len()))
            .collect();
        notes.push(format!(
            "These nodes are left out of the count: {}.",
            counts.join(", ")
        ));
    }
    let drifted = fleet
        .expected()
        .filter(|node| node.status.drift().next().is_some());
    if let count @ 1.. = drifted.count() {
        notes.push(format!(
            "The mounts have drifted on {}; `fleet mounts` shows how.",
            counted(count, "node")
        ));
    }
    let compute_nodes_with = |setting| {
        let statuses = fleet.listed().map(|node| &node.status);
        let chosen = statuses
            .filter(|status| !status.is_login_node() && status.during_jobs == Some(setting));
        screen::hosts(chosen.map(|status| &status.node))
    };
    let [update, wait] = [DuringJobs::Update, DuringJobs::Wait].map(compute_nodes_with);
    if !update.is_empty() && !wait.is_empty() {
        notes.push(format!(
            "during_jobs differs: it is update on {update}, and wait on {wait}."
        ));
    }
    let versions = fleet.program_versions();
    if versions.len() > 1 {
        let counts: Vec<_> = versions
            .iter()
            .map(|(version, count)| format!("{version} on {}", counted(*count, "node")))
            .collect();
        notes.push(screen::cause(&format!(
            "Program versions: {}.",
            counts.join(", ")
        )));
    }
    if let Ok(count @ 1..) = history::count_recent(poller.cx, poller.now()) {
        notes.push(format!(
            "Updates failed on {} in the last 7 days; `fleet history` shows why.",
            counted(count, "node")
        ));
    }
    notes
}

/// `Version v2: 5 up-to-date, 1 failed (mount.nfs: access denied)`, with the commonest cause.
pub fn summary(fleet: &Fleet) -> String {
    let groups = fleet.groups(|_| true);
    let count = |same_state: &[Group]| {
        let total: usize = same_state.iter().map(|group| group.nodes.len()).sum();
        let largest = same_state
            .iter()
            .max_by_key(|group| (!group.cause.is_empty(), group.nodes.len()))?;
        Some(match largest.state {
            state @ (State::Failed | State::Applying) if !largest.cause.is_empty() => {
                format!("{total} {state} ({})", screen::cause(&largest.cause))
            }
            _ => format!("{total} {}", largest.words().0),
        })
    };
    let mut counts: Vec<_> = groups
        .chunk_by(|a, b| a.words().0 == b.words().0)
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
