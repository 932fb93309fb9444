//! What the driver says.

use std::collections::BTreeSet;

use crate::cluster::dna;
use crate::cluster::gate::{Gate, names};
use crate::cluster::status::Status;
use crate::common::context::Context;
use crate::common::version::Version;
use crate::head::fleet::member::Member;
use crate::head::fleet::{Fleet, screen};
use crate::head::rollout::pass::End;
use crate::head::rollout::stage::Stage;
use crate::sys::text::counted;

pub fn steps(before: &Gate, after: &Gate) -> Vec<String> {
    let mut steps = Vec::new();
    if after.canary.has_passed && !before.canary.has_passed {
        steps.push("The canary has succeeded".to_owned());
    }
    if before.canary.nodes != after.canary.nodes
        && !names(&before.canary.nodes).is_subset(&names(&after.canary.nodes))
    {
        steps.push(format!("{} is no longer the canary", before.canary.nodes));
    }
    if after.admitted != before.admitted {
        let new: BTreeSet<_> = (&after.admitted_nodes() - &before.admitted_nodes())
            .into_iter()
            .collect();
        let role = if after.canary.has_passed {
            ""
        } else {
            " as the canary"
        };
        if !new.is_empty() {
            steps.push(format!(
                "Admitted {}{role}: {}",
                counted(new.len(), "node"),
                screen::hosts(&new)
            ));
        }
    }
    steps
}

pub fn end(end: &End, version: Option<&Version>) -> String {
    let version = version.map_or("the next version", Version::as_str);
    match end {
        End::Complete => format!("The rollout of {version} has ended, and the gate is lifted"),
        End::LiftedByHand => {
            format!("The gate of {version} was lifted by `rollout release`. Next: `fleet wait`")
        }
        End::Halted(reason) => format!(
            "No further node starts: {}",
            reason.as_deref().unwrap_or("the rollout was halted")
        ),
        End::Superseded(by) => format!(
            "{by} was published in the place of {version}, so the gate is removed, and every node applies {by}. Next: `fleet wait`, and `fleet history` for the cause"
        ),
        End::Expired => "The next version has not come in time, so its gate is removed".to_owned(),
    }
}

/// Why the canary has not succeeded, although it has applied the version.
pub fn owing_canary(gate: &Gate, fleet: &Fleet) -> Option<String> {
    let canaries = (!gate.canary.has_passed).then(|| names(&gate.canary.nodes))?;
    let is_owing = |node: &&Member| {
        canaries.contains(&node.status.node)
            && Stage::of(node, gate.version.as_ref()) == Stage::Owing
    };
    let Status { node, reason, .. } = &fleet.nodes.iter().find(is_owing)?.status;
    let reason = reason.as_ref()?;
    Some(format!(
        "the canary {node} lacks a mount ({reason}). `rollout release` updates every node all the same"
    ))
}

pub fn tally(fleet: &Fleet) -> String {
    format!(
        "The version is on {} of {}.",
        fleet.done(),
        counted(fleet.size(), "node")
    )
}

/// For a gate that stays.
pub fn advice(cx: &Context, gate: &Gate, fleet: Option<&Fleet>) -> String {
    // ParallelCluster's action needs a dna of the version, which `publish` does not make.
    let runs_chef =
        fleet.is_some_and(|fleet| fleet.nodes.iter().any(|node| node.status.mounts.is_some()));
    let is_stock =
        cx.settings.action().is_parallelclusters() && dna::read_or_empty(cx).is_head_node();
    let back = match gate.version_to_go_back_to() {
        _ if gate.version.is_none() => return "The gate stays shut for the next version. Next: `rollout resume` to go on, or `rollout release` to remove it.".to_owned(),
        Some(before) if !runs_chef && !is_stock => format!("`publish --force {before}`"),
        _ => "`pcluster update-cluster` with the earlier configuration, unless ParallelCluster rolls back by itself".to_owned(),
    };
    format!(
        "The gate stays shut. Next: `rollout resume` to go on, or `rollout release` to update every node. To go back: {back}."
    )
}
