//! What the driver says.

use std::collections::BTreeSet;

use crate::cluster::dna;
use crate::cluster::gate::{Gate, names};
use crate::common::context::Context;
use crate::common::version::Version;
use crate::head::fleet::member::Member;
use crate::head::fleet::{Fleet, screen};
use crate::head::rollout::cohort::{self, Cohort};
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

/// Why no further node is admitted, if that may last for as long as a job or a pause does.
pub fn obstacle(gate: &Gate, fleet: &Fleet) -> Option<String> {
    const REMEDY: &str = "`rollout release` updates every node all the same";
    let stage = |node| (node, Stage::of(node, gate.version.as_ref()));
    let nodes: Vec<_> = fleet.nodes.iter().map(stage).collect();
    let lacks_mount = |is_meant: &dyn Fn(&Member) -> bool| {
        let (node, _) = nodes
            .iter()
            .find(|(node, stage)| *stage == Stage::Owing && is_meant(node))?;
        let reason = node.shown().reason.clone()?;
        Some(format!(
            "the canary {} lacks a mount ({reason}). {REMEDY}",
            node.name
        ))
    };
    if !gate.canary.has_passed {
        let canaries = names(&gate.canary.nodes);
        return lacks_mount(&|node| canaries.contains(&node.name));
    }
    let crowd = cohort::crowd(&nodes).filter(|_| gate.admitted.is_empty())?;
    lacks_mount(&|node| Cohort::of(node) == crowd.cohort).or_else(|| {
        let (cohort, names) = (
            crowd.cohort,
            screen::hosts(crowd.nodes.iter().map(|node| &node.name)),
        );
        crowd.is_held.then(|| {
            format!("no {cohort} has succeeded, and jobs or pauses hold {names}. {REMEDY}")
        })
    })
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
    let runs_chef = fleet.is_some_and(|fleet| {
        fleet
            .nodes
            .iter()
            .filter_map(Member::last_report)
            .any(|report| report.mounts.is_some())
    });
    let is_stock =
        cx.settings.action().is_parallelclusters() && dna::read_or_empty(cx).is_head_node();
    let back = match gate.version_to_go_back_to() {
        _ if gate.version.is_none() => return "The gate stays shut for the next version. Next: `rollout resume` to go on, or `rollout release` to remove it.".to_owned(),
        Some(before) if !runs_chef && !is_stock => format!("`publish --force {before}`"),
        _ => "`pcluster update-cluster` with the earlier configuration, unless ParallelCluster rolls back by itself".to_owned(),
    };
    let fix = if gate.halted.is_some() {
        " To gate a fix too: `rollout start --next --force`."
    } else {
        ""
    };
    format!(
        "The gate stays shut. Next: `rollout resume` to go on, or `rollout release` to update every node.{fix} To go back: {back}."
    )
}
