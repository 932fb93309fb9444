//! `fleet` and its subcommands.

use std::fs::File;
use std::io;
use std::path::Path;

use crate::cluster::slurm;
use crate::common::context::Context;
use crate::common::error::{Error, Exit, Result};
use crate::common::node_name::NodeName;
use crate::head::fleet::fleet_flags::{ExpectedNodes, FleetCommand, FleetFlags, FleetView};
use crate::head::fleet::poller::Poller;
use crate::head::fleet::tracker::Expected;
use crate::head::fleet::wait::{self, Awaited};
use crate::head::fleet::{Fleet, fleet_history, fleet_mounts, node_list, prune, render};
use crate::sys::file;
use crate::sys::text::without_bom;

const MAX_LIST_BYTES: u64 = 64 << 20;

pub fn run(cx: &Context, FleetFlags { command, view }: FleetFlags) -> Result<Exit> {
    let refuse = |why: &str| Err(Error::Usage(why.to_owned()));
    match command {
        None => show(cx, &view.listing.expected, |poller, fleet| {
            render::print(poller, fleet, &view)?;
            Ok(Exit::success_if(fleet.converged()))
        }),
        Some(FleetCommand::Mounts(_)) if !view.state.is_empty() => {
            refuse("`fleet mounts` takes no --state")
        }
        Some(FleetCommand::Mounts(listing)) => {
            let later = FleetView {
                state: Vec::new(),
                listing,
            };
            let listing = view.then(later)?.listing;
            show(cx, &listing.expected, |_, fleet| {
                fleet_mounts::print(fleet, &listing)
            })
        }
        Some(FleetCommand::Wait {
            next,
            waiting,
            view: later,
        }) => {
            let view = view.then(later)?;
            let awaited = if next {
                Awaited::Next
            } else {
                Awaited::Published
            };
            wait::run(
                poller(cx, &view.listing.expected)?,
                &waiting,
                &view,
                awaited,
            )
        }
        Some(FleetCommand::History { since, json }) => {
            let mut others = view;
            let json = std::mem::take(&mut others.listing.json) || json;
            if others != FleetView::default() {
                return refuse("`fleet history` takes only --since and --json");
            }
            fleet_history::run(cx, since.0, json)
        }
        Some(FleetCommand::Prune { .. }) if view != FleetView::default() => {
            refuse("`fleet prune` takes only --older-than")
        }
        Some(FleetCommand::Prune { older_than }) => prune::run(cx, older_than),
    }
}

/// Polls once and prints. If Slurm cannot be asked, it prints what the reports say, and then fails.
fn show(
    cx: &Context,
    expected: &ExpectedNodes,
    print: impl Fn(&Poller, &Fleet) -> Result<Exit>,
) -> Result<Exit> {
    let mut poller = poller(cx, expected)?;
    match poller.poll() {
        Err(error @ Error::Slurm(_)) => {
            poller.tracker.expected = Expected::Reporting;
            let fleet = Fleet {
                may_lack_nodes: true,
                ..poller.poll()?
            };
            print(&poller, &fleet)?;
            Err(error)
        }
        fleet => print(&poller, &fleet?),
    }
}

pub fn poller<'a>(cx: &'a Context, flags: &ExpectedNodes) -> Result<Poller<'a>> {
    let expected = match (&flags.nodes, &flags.nodes_from) {
        _ if flags.slurm && flags.no_slurm => {
            Err("give either --slurm or --no-slurm, not both".to_owned())
        }
        (None, None) if flags.slurm || (!flags.no_slurm && slurm::is_parallelclusters(cx)) => {
            Ok(Expected::RunningInSlurm)
        }
        (None, None) => Ok(Expected::Reporting),
        _ if flags.slurm => Err("give either --slurm or a list of nodes, not both".to_owned()),
        (Some(list), None) => node_list::parse(list)
            .map(Expected::Named)
            .map_err(|error| format!("--nodes: {error}")),
        (None, Some(path)) => read_list(path)
            .map(Expected::Named)
            .map_err(|error| format!("--nodes-from {}: {error}", path.display())),
        (Some(_), Some(_)) => Err("give either --nodes or --nodes-from, not both".to_owned()),
    };
    Ok(Poller::new(
        cx,
        expected.map_err(Error::Usage)?,
        flags.ignore_silent,
    ))
}

fn read_list(path: &Path) -> Result<Vec<NodeName>, Box<dyn std::error::Error>> {
    let bytes = if path == Path::new("-") {
        file::read_up_to(io::stdin().lock(), MAX_LIST_BYTES)
    } else {
        file::read_up_to(File::open(path)?, MAX_LIST_BYTES)
    }?;
    Ok(node_list::parse(str::from_utf8(without_bom(&bytes))?)?)
}
