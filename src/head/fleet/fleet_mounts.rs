//! `fleet mounts`.

use std::collections::BTreeMap;
use std::fmt::Write;

use serde::Serialize;
use serde_json::json;

use crate::cluster::mount::Mount;
use crate::common::error::{Exit, Result};
use crate::common::json::Format;
use crate::common::node_name::NodeName;
use crate::common::output;
use crate::head::fleet::fleet_flags::Listing;
use crate::head::fleet::member::Member;
use crate::head::fleet::{Fleet, notes, screen};
use crate::sys::text::counted;

#[derive(Serialize)]
struct MountGroup<'a> {
    /// With the first node's detail.
    #[serde(flatten)]
    mount: &'a Mount,
    nodes: Vec<&'a NodeName>,
}

pub fn print(fleet: &Fleet, view: &Listing) -> Result<Exit> {
    let (mut groups, mut unknown, mut not_fine) = (BTreeMap::new(), Vec::new(), Vec::new());
    for node in fleet.expected() {
        let Some(mounts) = known_mounts(node) else {
            unknown.push(&node.name);
            not_fine.push(&node.name);
            continue;
        };
        for mount in mounts {
            let group = groups.entry((&mount.directory, &mount.filesystem, mount.status));
            group
                .or_insert_with(|| MountGroup {
                    mount,
                    nodes: Vec::new(),
                })
                .nodes
                .push(&node.name);
        }
        if !mounts.iter().all(|mount| mount.status.is_fine()) {
            not_fine.push(&node.name);
        }
    }
    let mounts: Vec<_> = groups.into_values().collect();
    let count = fleet.expected().count();
    if view.json {
        output::json(&json!({"format": Format, "mounts": mounts, "unknown": unknown}))?;
    } else if view.hostlist {
        screen::print_host_list(not_fine.iter().copied())?;
    } else {
        let mut text = format!(
            "The mounts are right on {} of {}\n",
            count - not_fine.len(),
            counted(fleet.size(), "node")
        );
        for MountGroup { mount, nodes } in mounts {
            let (status, style) = (mount.status, mount.status.style());
            let name = screen::cause(&format!("{}  {}", mount.directory, mount.filesystem));
            let detail = screen::cause(mount.detail.as_deref().unwrap_or_default());
            let row = format!(
                "{name}  {} {style}{status}{style:#}  {}  {detail}",
                nodes.len(),
                screen::hosts(nodes)
            );
            let _ = writeln!(text, "{}", row.trim_end());
        }
        if !unknown.is_empty() {
            let _ = writeln!(
                text,
                "The mounts are unknown on {}: such a node is silent, is gone, lacks the published version, or does not compare mounts.",
                screen::hosts(unknown)
            );
        }
        for note in notes::absent_nodes(fleet) {
            let _ = writeln!(text, "{note}.");
        }
        if not_fine.is_empty() && !fleet.converged() {
            text += "The fleet has not converged; `fleet` shows why.\n";
        }
        output::lines(&text)?;
    }
    Ok(Exit::success_if(fleet.converged() && not_fine.is_empty()))
}

/// On a node that is behind or has failed, the mounts are right only by another version's mapping.
fn known_mounts(node: &Member) -> Option<&[Mount]> {
    node.live()
        .filter(|report| report.has_version())?
        .mounts
        .as_deref()
}
