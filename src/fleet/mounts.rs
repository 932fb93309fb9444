//! `fleet mounts`.

use std::collections::BTreeMap;
use std::fmt::Write;

use serde::Serialize;

use super::rules::Fleet;
use super::screen;
use crate::base::format::Format;
use crate::base::node_name::NodeName;
use crate::base::text::counted;
use crate::cli::FleetView;
use crate::error::{Exit, Result};
use crate::mounts::rules::comparison::{Mount, MountStatus};
use crate::output;

#[derive(Serialize)]
struct MountGroup<'a> {
    directory: &'a str,
    filesystem: &'a str,
    status: MountStatus,
    /// The first node's.
    detail: Option<&'a str>,
    nodes: Vec<&'a NodeName>,
}

#[derive(Serialize)]
struct Json<'a> {
    format: Format,
    mounts: Vec<MountGroup<'a>>,
    unknown: Vec<&'a NodeName>,
}

pub fn print(fleet: &Fleet, view: &FleetView) -> Result<Exit> {
    let (mut groups, mut unknown, mut not_fine) = (BTreeMap::new(), Vec::new(), Vec::new());
    for node in fleet.expected().map(|it| &it.verdict) {
        for Mount {
            directory,
            filesystem,
            status,
            detail,
        } in node.mounts.iter().flatten()
        {
            let group = || MountGroup {
                directory,
                filesystem,
                status: *status,
                detail: detail.as_deref(),
                nodes: Vec::new(),
            };
            groups
                .entry((directory, filesystem, status))
                .or_insert_with(group)
                .nodes
                .push(&node.node);
        }
        unknown.extend(node.mounts.is_none().then_some(&node.node));
        let is_fine =
            (node.mounts.as_ref()).is_some_and(|all| all.iter().all(|it| it.status.is_fine()));
        not_fine.extend((!is_fine).then_some(&node.node));
    }
    let (mounts, count) = (
        groups.into_values().collect::<Vec<_>>(),
        fleet.expected().count(),
    );
    if view.json {
        output::json(&Json {
            format: Format,
            mounts,
            unknown,
        })?;
    } else if view.hostlist {
        output::host_list(not_fine.iter().copied())?;
    } else {
        let mut text = format!(
            "The mounts are right on {} of {}\n",
            count - not_fine.len(),
            counted(count, "node")
        );
        for MountGroup {
            directory,
            filesystem,
            status,
            detail,
            nodes,
        } in mounts
        {
            let style = output::mount_style(status);
            let place = screen::cause(&format!("{directory}  {filesystem}"));
            let (count, hosts, detail) = (
                nodes.len(),
                screen::hosts(nodes),
                screen::cause(detail.unwrap_or_default()),
            );
            let _ = writeln!(
                text,
                "{}",
                format!("{place}  {count} {style}{status}{style:#}  {hosts}  {detail}").trim_end()
            );
        }
        if !unknown.is_empty() {
            let _ = writeln!(
                text,
                "No word of the mounts from {}: silent, before release 0.3, or not comparing them.",
                screen::hosts(unknown)
            );
        }
        output::lines(&text)?;
    }
    Ok(Exit::unless_failed(
        not_fine.is_empty() && (count > 0 || fleet.is_from_slurm),
    ))
}
