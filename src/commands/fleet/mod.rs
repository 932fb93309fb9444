//! `fleet` and its subcommands.

mod prune;
mod render;
pub mod wait;

use std::fs::File;
use std::io;
use std::path::Path;

use crate::base::hostlist;
use crate::base::node_name::NodeName;
use crate::base::text::without_bom;
use crate::cli::{ExpectedNodes, FleetCommand, FleetFlags, FleetView};
use crate::config::Settings;
use crate::error::{Error, Exit, Result};
use crate::head::survey::Survey;
use crate::policy::fleet::Fleet;
use crate::sys::file;

const MAX_LIST_BYTES: u64 = 64 << 20;

pub fn run(settings: &Settings, flags: FleetFlags) -> Result<Exit> {
    match flags.command {
        None => {
            let mut survey = survey(settings, &flags.view.expected)?;
            let fleet = survey.look()?;
            conclude(&survey, &fleet, flags.view.json)
        }
        Some(FleetCommand::Wait { waiting, view }) => {
            let view = view.or(flags.view);
            wait::run(
                survey(settings, &view.expected)?,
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

pub fn survey<'a>(settings: &'a Settings, flags: &ExpectedNodes) -> Result<Survey<'a>> {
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
    Ok(Survey::new(
        settings,
        expected.map_err(Error::Usage)?,
        flags.ignore_silent,
    ))
}

fn conclude(survey: &Survey, fleet: &Fleet, json: bool) -> Result<Exit> {
    if json {
        render::json(fleet)
    } else {
        render::table(fleet, survey.ignore_silent)
    }?;
    Ok(if fleet.converged() {
        Exit::Success
    } else {
        Exit::Failed
    })
}

fn read_list(path: &Path) -> Result<Vec<NodeName>, Box<dyn std::error::Error>> {
    let bytes = if path == Path::new("-") {
        file::read_up_to(io::stdin().lock(), MAX_LIST_BYTES)
    } else {
        file::read_up_to(File::open(path)?, MAX_LIST_BYTES)
    }?;
    Ok(hostlist::expand(str::from_utf8(without_bom(&bytes))?)?)
}
