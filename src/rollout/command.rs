//! `rollout`.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use super::driver::{Driver, End, Pass};
use super::gatekeeper::{self, act};
use super::publish;
use super::rules::gate::{Canary, Gate, Limits, MAX_LIST_BYTES};
use super::rules::step::is_under_way;
use crate::base::hostlist;
use crate::base::node_name::NodeName;
use crate::base::text::counted;
use crate::base::time::spoken;
use crate::base::version::Version;
use crate::cli::{DriveFlags, ExpectedNodes, RolloutCommand, StartFlags};
use crate::commands::pause;
use crate::config::Settings;
use crate::error::{Error, Exit, Result};
use crate::fleet::progress::Progress;
use crate::fleet::rules::{Fleet, node_list};
use crate::fleet::{self, render, screen, wait};
use crate::node::identity;
use crate::output;
use crate::sys::process::signal_name;
use crate::sys::signals::StopSignals;

pub fn run(settings: &Settings, command: RolloutCommand) -> Result<Exit> {
    let message = match command {
        RolloutCommand::Start(flags) => return start(settings, &flags),
        RolloutCommand::Resume(flags) => return resume(settings, &flags),
        RolloutCommand::Halt { reason } => {
            let halted = act(pause::checked(reason)?);
            gatekeeper::change(settings, |gate| gate.halted = Some(halted))?.to_string()
        }
        RolloutCommand::Release if gatekeeper::release(settings)? => {
            format!("The gate is lifted for every node, by {}", identity::user())
        }
        RolloutCommand::Release => "There was no gate".to_owned(),
    };
    output::announce(settings, message).map(|()| Exit::Success)
}

fn start(settings: &Settings, flags: &StartFlags) -> Result<Exit> {
    publish::refuse_head_node(settings, flags.force || flags.next)?;
    let mut driver = Driver::new(fleet::command::survey(settings, &flags.drive.expected)?)?;
    let fleet = driver.survey.look()?;
    let canary = canary(&flags.drive, &fleet)?.unwrap_or_default();
    if flags.next && is_under_way(&fleet) {
        return Err(Error::Usage(format!(
            "an update is under way, so the next version could be its rollback ({})",
            render::summary(&fleet)
        )));
    }
    if !flags.allow_ungated {
        refuse_ungated(&fleet)?;
    }
    let signals = StopSignals::catch().map_err(Error::Signals)?;
    driver.start(
        flags.version.as_ref(),
        canary,
        limits(&flags.drive, &Limits::default()),
    )?;
    let user = identity::user();
    let _ = output::announce(
        settings,
        match &flags.version {
            Some(version) => format!("Shut the gate and published {version}, by {user}"),
            None => format!(
                "Shut the gate for the next version, by {user}. Now run `pcluster update-cluster`"
            ),
        },
    );
    drive(driver, &flags.drive, &signals)
}

fn resume(settings: &Settings, flags: &DriveFlags) -> Result<Exit> {
    let mut driver = Driver::new(fleet::command::survey(settings, &flags.expected)?)?;
    if flags.expected == ExpectedNodes::default() {
        driver.recall_nodes()?;
    }
    let canary = canary(flags, &driver.survey.look()?)?;
    let signals = StopSignals::catch().map_err(Error::Signals)?;
    let gate = driver.resume(|gate| {
        gate.limits = limits(flags, &gate.limits);
        if let Some(canary) = canary.filter(|_| !gate.canary.has_passed) {
            gate.canary = canary;
        }
    })?;
    driver.remember_nodes()?;
    let _ = output::announce(
        settings,
        format_args!("{gate}, and is resumed by {}", identity::user()),
    );
    drive(driver, flags, &signals)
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

/// A closed terminal must not end a rollout halfway through a step, so nothing here fails for its output.
fn drive(mut driver: Driver, flags: &DriveFlags, signals: &StopSignals) -> Result<Exit> {
    let settings = driver.survey.settings.clone();
    let deadline = flags.timeout.map(|it| (Instant::now() + it.0, it.0));
    let must_stop = || {
        let timed_out = deadline
            .filter(|(at, _)| Instant::now() >= *at)
            .map(|(_, limit)| format!("Timed out after {}", spoken(limit)));
        signals
            .received()
            .map(|it| format!("Stopped by {}", signal_name(it)))
            .or(timed_out)
    };
    let mut progress = Progress::new(false);
    let ended = loop {
        let started = Instant::now();
        match driver.pass() {
            Ok(Pass::Ended(end)) => break Ok(conclusion(end, driver.version.as_ref())),
            Ok(Pass::Going {
                fleet,
                before,
                after,
            }) => {
                for step in steps(&before, &after) {
                    let _ = progress.above(|| output::announce(&settings, step));
                }
                let _ = progress.show(&fleet);
            }
            Ok(Pass::Waiting) => {}
            Err(error) => break Err(error),
        }
        let next_pass = Instant::now() + wait::pause_after(started);
        while Instant::now() < next_pass && must_stop().is_none() {
            std::thread::sleep(Duration::from_millis(50));
        }
        if let Some(why) = must_stop() {
            break Ok((Exit::Failed, why));
        }
    };
    drop(progress);
    let gate = driver.leave();
    if ended.is_ok()
        && gate.is_ok()
        && let Ok(fleet) = driver.survey.look()
    {
        let _ = render::print(&driver.survey, &fleet, &Default::default());
    }
    let advice = match &gate {
        Ok(None) => None,
        Ok(Some(gate)) => Some(next_commands(gate)),
        Err(_) => Some(
            "The gate may still be shut. Next: `rollout resume` or `rollout release`.".to_owned(),
        ),
    };
    for message in ended
        .iter()
        .map(|(_, message)| format!("{message}."))
        .chain(advice)
    {
        let _ = output::announce(&settings, message);
    }
    ended.map(|(exit, _)| exit)
}

fn steps(before: &Gate, after: &Gate) -> Vec<String> {
    let mut steps = Vec::new();
    if after.canary.has_passed && !before.canary.has_passed {
        steps.push("The canary has succeeded".to_owned());
    }
    if after.released != before.released {
        let earlier: HashSet<_> = hostlist::expand(&before.released)
            .into_iter()
            .flatten()
            .collect();
        let mut names = hostlist::expand(&after.released).unwrap_or_default();
        names.retain(|it| !earlier.contains(it));
        let role = if after.canary.has_passed {
            ""
        } else {
            " as the canary"
        };
        steps.extend((!names.is_empty()).then(|| {
            format!(
                "Released {}{role}: {}",
                counted(names.len(), "node"),
                screen::hosts(&names)
            )
        }));
    }
    steps
}

fn conclusion(end: End, version: Option<&Version>) -> (Exit, String) {
    let version = version.map_or("the next version", Version::as_str);
    match end {
        End::Lifted => (
            Exit::Success,
            format!(
                "The rollout of {version} is complete, and the gate is lifted. Any node that still lacks it takes it when it can"
            ),
        ),
        End::Released => (
            Exit::Success,
            format!("The gate of {version} was lifted by `rollout release`. Next: `fleet wait`"),
        ),
        End::Halted(reason) => (
            Exit::Failed,
            format!(
                "No further node starts: {}",
                reason.as_deref().unwrap_or("the rollout was halted")
            ),
        ),
        End::Superseded(by) => {
            let by = by.as_ref().map_or("an empty trigger", Version::as_str);
            (
                Exit::Failed,
                format!(
                    "The rollout has ended, because {version} was replaced by {by}, which is not gated. Next: `fleet wait`, and `fleet history` for the cause"
                ),
            )
        }
    }
}

fn next_commands(gate: &Gate) -> String {
    let back = gate
        .before
        .version
        .as_ref()
        .map_or("VERSION", Version::as_str);
    format!(
        "The gate stays shut. Next: `rollout resume` to go on, `rollout release` to update every node, or `publish --force {back}` \
         to roll back (`pcluster update-cluster` rolls back by itself)."
    )
}
