//! The sentences beneath the fleet's table.

use std::collections::BTreeMap;

use crate::cluster::status::State;
use crate::common::node_name::NodeName;
use crate::common::values::DuringJobs;
use crate::head::fleet::kind::Kind;
use crate::head::fleet::member::Member;
use crate::head::fleet::slurm_nodes::Absence;
use crate::head::fleet::verdict::Verdict;
use crate::head::fleet::{Fleet, screen};
use crate::sys::text::counted;

const MOST_KINDS: usize = 2;

/// Why nodes that are not running keep the fleet from converging, and what would end that.
pub fn absent_nodes(fleet: &Fleet) -> Vec<String> {
    let mut notes = fleet.pools.describe();
    let missed = fleet.nodes.iter().filter(|node| node.is_missed);
    let (down, gone): (Vec<_>, Vec<_>) =
        missed.partition(|node| node.absence == Some(Absence::Down));
    if !down.is_empty() {
        notes.push(format!(
            "Down after failing or in mid-update: {}. Each counts until it, or its replacement, reports again",
            hosts(down)
        ));
    }
    let mut by_kind: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for node in gone {
        by_kind.entry(Kind::of(node)).or_default().push(node);
    }
    let more = by_kind.len().saturating_sub(MOST_KINDS);
    for (kind, nodes) in by_kind.into_iter().take(MOST_KINDS) {
        let remedy = match kind {
            Kind::Compute { queue, resource } => format!(
                "a node of {kind} has the version; `srun -p {queue} -C {resource} true` starts one"
            ),
            Kind::Login(_) => format!("a node of {kind} has the version"),
            Kind::Other => format!("another of {kind} nodes has the version"),
        };
        notes.push(format!(
            "Gone after failing or in mid-update: {}. That counts until {remedy}",
            hosts(nodes)
        ));
    }
    if more > 0 {
        notes.push(format!(
            "The same holds for {}; --json lists the nodes under `gone`",
            counted(more, "more kind")
        ));
    }
    if fleet.nodes.iter().any(|node| node.is_missed) {
        notes.push("If the version is bad, publish a fix or roll back. If not, --ignore-silent leaves such nodes out, and `fleet prune` forgets them".to_owned());
    } else if fleet
        .present()
        .any(|node| node.is_lost() && !node.is_named && !node.is_login_node())
    {
        notes.push("If a silent node is gone for good, --ignore-silent leaves it out, and `fleet prune` forgets it".to_owned());
    }
    if fleet.down().next().is_some() {
        notes.push(format!(
            "Slurm has these nodes down: {}",
            hosts(fleet.down())
        ));
    }
    if fleet.verdict() == Verdict::AllDown {
        notes.push("No compute node runs, and this version may be why; `sinfo -R` gives the reasons. The fleet converges once one is back with the version".to_owned());
    }
    notes.iter().map(|note| screen::cause(note)).collect()
}

/// All else that is worth knowing.
pub fn remarks(fleet: &Fleet, ignores_silent: bool) -> Vec<String> {
    let mut notes = Vec::new();
    if fleet.pools.listed.iter().any(|pool| pool.missing() > 0) {
        notes.push("A pool's missing node has not yet ticked, is still booting, has failed to boot, or lacks this program".to_owned());
    }
    if fleet.nodes.is_empty() && !fleet.is_from_slurm {
        notes.push(
            "No node has reported. Nodes report at their next tick, if they run this program"
                .to_owned(),
        );
    }
    if ignores_silent && fleet.expected().any(|node| node.is(State::Silent)) {
        notes.push("Silent nodes still count, until three minutes after the publish and after their last report".to_owned());
    }
    let counts: Vec<_> = left_out(fleet)
        .iter()
        .map(|(absence, nodes)| format!("{} {absence}", nodes.len()))
        .collect();
    if !counts.is_empty() {
        notes.push(format!(
            "These nodes are left out of the count: {}",
            counts.join(", ")
        ));
    }
    let drifted = fleet
        .expected()
        .filter_map(Member::live)
        .filter(|report| report.drift().next().is_some());
    if let count @ 1.. = drifted.count() {
        notes.push(format!(
            "The mounts have drifted on {}; `fleet mounts` shows how",
            counted(count, "node")
        ));
    }
    notes.extend(differing_settings(fleet));
    notes.extend(differing_releases(fleet));
    notes
}

pub fn left_out(fleet: &Fleet) -> BTreeMap<Absence, Vec<&NodeName>> {
    let mut left_out: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for node in fleet.nodes.iter().filter(|node| !node.is_missed) {
        if let Some(absence) = node.absence {
            left_out.entry(absence).or_default().push(&node.name);
        }
    }
    left_out
}

fn differing_settings(fleet: &Fleet) -> Option<String> {
    let compute_nodes_with = |setting| {
        let reports = fleet.listed().filter_map(Member::last_report);
        let chosen =
            reports.filter(|report| !report.is_login_node() && report.during_jobs == Some(setting));
        screen::hosts(chosen.map(|report| &report.node))
    };
    let [update, wait] = [DuringJobs::Update, DuringJobs::Wait].map(compute_nodes_with);
    (!update.is_empty() && !wait.is_empty())
        .then(|| format!("during_jobs differs: it is update on {update}, and wait on {wait}"))
}

fn differing_releases(fleet: &Fleet) -> Option<String> {
    let mut counts: BTreeMap<_, usize> = BTreeMap::new();
    for report in fleet.listed().filter_map(Member::last_report) {
        *counts
            .entry(report.program_version.as_deref().unwrap_or("0.1"))
            .or_default() += 1;
    }
    let texts: Vec<_> = counts
        .iter()
        .map(|(version, count)| format!("{version} on {}", counted(*count, "node")))
        .collect();
    (texts.len() > 1).then(|| screen::cause(&format!("Program versions: {}", texts.join(", "))))
}

fn hosts<'a>(nodes: impl IntoIterator<Item = &'a Member>) -> String {
    screen::hosts(nodes.into_iter().map(|node| &node.name))
}
