//! `rollout`.

use std::collections::HashSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::driver::Driver;
use super::gatekeeper::{self, act};
use super::rules::gate::{Canary, Gate, LASTS, Limits, MAX_LIST_BYTES};
use super::rules::stage::is_under_way;
use super::{gate_file, publish};
use crate::base::format::Format;
use crate::base::hostlist;
use crate::base::node_name::NodeName;
use crate::cli::{DriveFlags, RolloutCommand, StartFlags};
use crate::commands::pause;
use crate::config::{Settings, paths};
use crate::dna;
use crate::error::{Error, Exit, Result};
use crate::fleet::rules::census::Expected;
use crate::fleet::rules::{Fleet, node_list};
use crate::fleet::survey::Survey;
use crate::fleet::{self, render, screen};
use crate::node::identity;
use crate::node::lock::Lock;
use crate::node::records::RecordFile;
use crate::output;
use crate::report::rules::State;
use crate::sys::signals::StopSignals;
use crate::sys::{atomic, raw};

/// The nodes of the rollout, for `resume`. The list can be too long for the gate.
#[derive(Serialize, Deserialize)]
struct Selection {
    format: Format,
    expected: Expected,
    ignore_silent: bool,
}

pub fn run(settings: &Settings, command: RolloutCommand) -> Result<Exit> {
    let message = match command {
        RolloutCommand::Start(flags) => {
            return drive(settings, &flags.drive, |survey| start(survey, &flags));
        }
        RolloutCommand::Resume(flags) => {
            return drive(settings, &flags, |survey| resume(survey, &flags));
        }
        RolloutCommand::Halt { reason } => {
            gatekeeper::halt(settings, pause::checked(reason)?)?.to_string()
        }
        RolloutCommand::Release if gatekeeper::lift(settings)? => {
            format!("The gate is lifted for every node, by {}", identity::user())
        }
        RolloutCommand::Release => "There was no gate".to_owned(),
    };
    output::announce(settings, message).map(|()| Exit::Success)
}

fn drive(
    settings: &Settings,
    flags: &DriveFlags,
    begin: impl FnOnce(&mut Survey) -> Result<(Gate, String)>,
) -> Result<Exit> {
    let mut survey = fleet::command::survey(settings, &flags.expected)?;
    let _only_one = Lock::take_within(settings, paths::DRIVER_LOCK, Duration::ZERO)?;
    // A lost terminal must neither end the rollout nor hold it up.
    raw::ignore_hangup();
    output::never_wait_for_a_reader();
    let signals = StopSignals::catch().map_err(Error::Signals)?;
    let (gate, message) = begin(&mut survey)?;
    let _ = output::announce(settings, message);
    Ok(Driver::drive(
        survey,
        gate,
        flags.timeout.map(|it| it.0),
        &signals,
    ))
}

fn start(survey: &mut Survey, flags: &StartFlags) -> Result<(Gate, String)> {
    publish::refuse_head_node(&survey.settings, flags.force || flags.next)?;
    let fleet = survey.look()?;
    let canary = canary(&flags.drive, &fleet)?.unwrap_or_default();
    let under_way = |what: &str| {
        Err(Error::Usage(format!(
            "an update is under way, so the next version could be its rollback ({what})"
        )))
    };
    if flags.next && dna::shared::has_update_failed(&survey.settings)? {
        return under_way("update_failed_marker exists");
    }
    if flags.next && is_under_way(&fleet) {
        return under_way(&render::summary(&fleet));
    }
    if !flags.allow_ungated {
        refuse_ungated(&fleet)?;
    }
    let gate = Gate {
        version: flags.version.clone(),
        started: act(None),
        lasts: flags.next.then(|| lasts(&flags.drive)),
        canary,
        limits: limits(&flags.drive, &Limits::default()),
        ..Gate::default()
    };
    let gate = gatekeeper::shut(&survey.settings, gate, || remember_nodes(survey))?;
    let user = identity::user();
    let message = match &flags.version {
        Some(version) => format!("Shut the gate and published {version}, by {user}"),
        None => format!(
            "Shut the gate for the next version, by {user}. Now run `pcluster update-cluster`"
        ),
    };
    Ok((gate, message))
}

fn resume(survey: &mut Survey, flags: &DriveFlags) -> Result<(Gate, String)> {
    let stored = selection(&survey.settings).load_unless_damaged()?;
    if let Some(stored) = stored
        .inspect_err(|damage| output::warn(damage))
        .ok()
        .flatten()
    {
        if matches!(survey.census.expected, Expected::Reporting) {
            survey.census.expected = stored.expected;
        }
        survey.census.ignore_silent |= stored.ignore_silent;
    }
    gate_file::read_usable(&survey.settings)?
        .gate()
        .iter()
        .for_each(|it| survey.follow(it));
    let fleet = survey.look()?;
    let canary = canary(flags, &fleet)?;
    let gate = gatekeeper::resume(&survey.settings, |gate| {
        let before = gate.clone();
        gate.limits = limits(flags, &gate.limits);
        gate.lasts = gate.version.is_none().then(|| lasts(flags));
        if let Some(canary) = canary.filter(|_| !gate.canary.has_passed) {
            gate.canary = canary;
        }
        // The limits may have shrunk, so only the nodes that are at work keep their places.
        if before.halted.is_some() || *gate != before {
            let at_work = fleet
                .nodes
                .iter()
                .filter(|it| it.is(State::Applying))
                .map(|it| &it.verdict.node);
            let admitted = before.admitted_nodes();
            gate.admitted = hostlist::fold(at_work.filter(|it| admitted.contains(it))).join(",");
        }
        remember_nodes(survey)
    })?;
    let message = format!("{gate}, and is resumed by {}", identity::user());
    Ok((gate, message))
}

fn selection(settings: &Settings) -> RecordFile<Selection> {
    RecordFile::new(settings, "rollout.json", atomic::PUBLIC)
}

fn remember_nodes(
    Survey {
        settings, census, ..
    }: &Survey,
) -> Result<()> {
    selection(settings).store(&Selection {
        format: Format,
        expected: census.expected.clone(),
        ignore_silent: census.ignore_silent,
    })
}

fn lasts(flags: &DriveFlags) -> Duration {
    flags.timeout.map_or(LASTS, |it| it.0.max(LASTS))
}

fn limits(flags: &DriveFlags, otherwise: &Limits) -> Limits {
    Limits {
        batch: flags.batch.unwrap_or(otherwise.batch),
        max_failed: flags.max_failed.unwrap_or(otherwise.max_failed),
        soak: flags.soak.unwrap_or(otherwise.soak),
    }
}

fn canary(flags: &DriveFlags, fleet: &Fleet) -> Result<Option<Canary>> {
    let Some(list) = &flags.canary else {
        return Ok(None);
    };
    let refuse = |cause| Error::Usage(format!("--canary: {cause}"));
    let names = node_list::parse(list).map_err(refuse)?;
    let expected: HashSet<_> = fleet.expected().map(|it| &it.verdict.node).collect();
    if let Some(stranger) = names.iter().find(|it| !expected.contains(it)) {
        return Err(refuse(format!(
            "{stranger} is not one of the expected nodes"
        )));
    }
    let nodes = hostlist::fold(&names).join(",");
    if nodes.len() > MAX_LIST_BYTES {
        return Err(refuse(format!(
            "it is longer than {} KiB",
            MAX_LIST_BYTES >> 10
        )));
    }
    Ok(Some(Canary {
        nodes,
        is_given: true,
        has_passed: false,
    }))
}

fn refuse_ungated(fleet: &Fleet) -> Result<()> {
    let ungated: Vec<&NodeName> = fleet
        .expected()
        .filter(|it| it.verdict.program_version.is_none())
        .map(|it| &it.verdict.node)
        .collect();
    let whom = match &ungated[..] {
        [] if fleet.expected().next().is_some() => return Ok(()),
        [] => "any node".to_owned(),
        names => screen::hosts(names.iter().copied()),
    };
    Err(Error::Usage(format!(
        "no report shows that {whom} would obey the gate, which the stock script and release 0.1 ignore; upgrade there, or use --allow-ungated"
    )))
}
