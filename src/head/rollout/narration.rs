//! What the driver says.

use std::collections::BTreeSet;

use crate::cluster::dna;
use crate::cluster::gate::Gate;
use crate::common::context::Context;
use crate::common::version::Version;
use crate::head::fleet::{Fleet, screen};
use crate::head::rollout::pass::End;
use crate::sys::text::counted;

pub fn steps(before: &Gate, after: &Gate) -> Vec<String> {
    let mut steps = Vec::new();
    if after.canary.has_passed && !before.canary.has_passed {
        steps.push("The canary has succeeded".to_owned());
    }
    if !before.canary.nodes.is_empty() && before.canary.nodes != after.canary.nodes {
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
            "The gate is removed, because {version} was replaced by {by}, which is not gated. Next: `fleet wait`, and `fleet history` for the cause"
        ),
        End::Expired => "The next version has not come in time, so its gate is removed".to_owned(),
    }
}

pub fn tally(fleet: &Fleet) -> String {
    let has_it = fleet.expected().filter(|node| {
        node.status.has_version_and_mounts() || (node.answer.is_some() && node.status.owes_mounts)
    });
    format!(
        "The version is on {} of {}.",
        has_it.count(),
        counted(fleet.expected().count(), "node")
    )
}

/// For a gate that stays.
pub fn advice(cx: &Context, gate: &Gate, fleet: Option<&Fleet>) -> String {
    // ParallelCluster's action needs a dna of the version, which `publish` does not make.
    let runs_chef =
        fleet.is_some_and(|fleet| fleet.nodes.iter().any(|node| node.status.mounts.is_some()));
    let is_stock =
        cx.settings.action().is_parallelclusters() && dna::read_or_empty(cx).is_head_node();
    let back = match &gate.before.version {
        _ if gate.version.is_none() => return "The gate stays shut for the next version. Next: `rollout resume` to go on, or `rollout release` to remove it.".to_owned(),
        Some(before) if !runs_chef && !is_stock => format!("`publish --force {before}`"),
        _ => "`pcluster update-cluster` with the earlier configuration, unless ParallelCluster rolls back by itself".to_owned(),
    };
    format!(
        "The gate stays shut. Next: `rollout resume` to go on, or `rollout release` to update every node. To go back: {back}."
    )
}
