//! A failure outlasts its node.
//!
//! ParallelCluster powers an idle node down sooner than Chef gives up on a mount, and replaces one that
//! is drained. So a version that fails everywhere can leave no running node to say so.

use std::collections::HashSet;

use crate::cluster::status::Status;
use crate::head::fleet::kind::Kind;
use crate::head::fleet::member::{Member, SILENCE_GRACE};
use crate::head::fleet::pools::Pools;
use crate::head::fleet::slurm_nodes::Absence;

/// Marks the absent nodes that count all the same, because they have stumbled at this publish.
pub fn mark_missed(nodes: &mut [Member], pools: &Pools, ignores_silent: bool) {
    let is_ignored = |node: &Member| ignores_silent && node.age >= SILENCE_GRACE;
    let mut missed: Vec<_> = (0..nodes.len())
        .filter(|&index| {
            let node = &nodes[index];
            node.absence.is_some() && node.has_stumbled() && !is_ignored(node)
        })
        .collect();
    if missed.is_empty() {
        return;
    }
    let in_slurm: HashSet<_> = nodes
        .iter()
        .filter(|node| node.is_named)
        .map(Kind::of)
        .collect();
    // Such a node may have booted with the version, and may be gone too.
    let has_reported_version =
        |node: &&Member| node.answer().is_some_and(Status::has_version_and_mounts);
    let proven: HashSet<_> = nodes
        .iter()
        .filter(has_reported_version)
        .map(Kind::of)
        .collect();
    missed.retain(|&index| {
        let (node, kind) = (&nodes[index], Kind::of(&nodes[index]));
        let is_open = match kind {
            Kind::Login(None) => {
                pools.may_have(None) && !proven.iter().any(|it| matches!(it, Kind::Login(_)))
            }
            Kind::Login(pool) => pools.may_have(pool) && !proven.contains(&kind),
            Kind::Compute { .. } | Kind::Other => {
                in_slurm.contains(&kind) && !proven.contains(&kind)
            }
        };
        match node.absence {
            // The failure may be why it is down, so only a node of its name can answer for it.
            Some(Absence::Down) => true,
            Some(
                Absence::PoweredDown
                | Absence::Booting
                | Absence::NotInSlurm
                | Absence::Replaced
                | Absence::Silent,
            ) => is_open,
            Some(Absence::NotListed | Absence::Unmanaged) | None => false,
        }
    });
    for index in missed {
        nodes[index].is_missed = true;
    }
}
