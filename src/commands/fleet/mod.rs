//! `fleet` and its subcommands.

mod prune;
mod render;
pub mod wait;

use std::fs::File;
use std::io;
use std::path::Path;

use crate::cli::{ExpectedNodes, FleetCommand, FleetFlags, FleetView};
use crate::config::Settings;
use crate::error::{Error, Exit, Result};
use crate::policy::fleet::{Fleet, judge};
use crate::policy::hostlist;
use crate::policy::node_name::NodeName;
use crate::policy::text::without_bom;
use crate::shared::reports::{self, Reports};
use crate::shared::trigger;
use crate::sys::{self, file};

const MAX_LIST_BYTES: u64 = 64 << 20;

pub fn run(settings: &Settings, flags: FleetFlags) -> Result<Exit> {
    match flags.command {
        None => {
            let mut survey = Survey::new(settings, &flags.view.expected)?;
            let fleet = survey.look()?;
            survey.conclude(&fleet, flags.view.json)
        }
        Some(FleetCommand::Wait { waiting, view }) => {
            let view = view.or(flags.view);
            wait::run(
                Survey::new(settings, &view.expected)?,
                waiting.timeout.0,
                view.json,
            )
        }
        Some(FleetCommand::Prune { older_than }) if flags.view == FleetView::default() => {
            prune::run(settings, older_than)
        }
        Some(FleetCommand::Prune { .. }) => Err(Error::Usage(
            "`fleet prune` takes only --older-than".to_owned(),
        )),
    }
}

/// Looks at the fleet, and remembers the reports for the next look.
pub struct Survey<'a> {
    settings: &'a Settings,
    /// In natural order. `None` means every node that has a report.
    expected: Option<Vec<NodeName>>,
    ignore_silent: bool,
    reports: Reports,
}

impl<'a> Survey<'a> {
    pub fn new(settings: &'a Settings, flags: &ExpectedNodes) -> Result<Self> {
        let expected = match (&flags.nodes, &flags.nodes_from) {
            (None, None) => Ok(None),
            (Some(list), None) => hostlist::expand(list)
                .map(Some)
                .map_err(|error| format!("--nodes: {error}")),
            (None, Some(path)) => read_list(path)
                .map(Some)
                .map_err(|error| format!("--nodes-from {}: {error}", path.display())),
            (Some(_), Some(_)) => Err("give either --nodes or --nodes-from, not both".to_owned()),
        };
        Ok(Self {
            settings,
            expected: expected.map_err(Error::Usage)?,
            ignore_silent: flags.ignore_silent,
            reports: Reports::new(),
        })
    }

    fn look(&mut self) -> Result<Fleet> {
        let wanted = |node: &NodeName| {
            self.expected
                .as_ref()
                .is_none_or(|all| all.binary_search(node).is_ok())
        };
        self.reports = reports::read(self.settings, wanted, std::mem::take(&mut self.reports))?;
        // Read last, so that a publish during the listing cannot pass for convergence.
        let trigger = trigger::read(self.settings)?;
        let now = sys::now();
        let judged = |node| {
            judge(
                node,
                self.reports.get(node).map(|stored| &stored.report),
                &trigger,
                now,
            )
        };
        let nodes = match &self.expected {
            Some(expected) => expected.iter().map(judged).collect(),
            None => self.reports.keys().map(judged).collect(),
        };
        Ok(Fleet::new(trigger, nodes, self.ignore_silent, now))
    }

    fn conclude(&self, fleet: &Fleet, json: bool) -> Result<Exit> {
        if json {
            render::json(fleet)
        } else {
            render::table(fleet, self.ignore_silent)
        }?;
        Ok(if fleet.converged() {
            Exit::Success
        } else {
            Exit::Failed
        })
    }
}

fn read_list(path: &Path) -> Result<Vec<NodeName>, Box<dyn std::error::Error>> {
    let bytes = if path == Path::new("-") {
        file::read_up_to(io::stdin().lock(), MAX_LIST_BYTES)
    } else {
        file::read_up_to(File::open(path)?, MAX_LIST_BYTES)
    }?;
    Ok(hostlist::expand(str::from_utf8(without_bom(&bytes))?)?)
}
