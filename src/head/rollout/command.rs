//! `rollout`.

use std::collections::HashSet;
use std::time::Duration;

use clap::{Args, Subcommand};
use serde::{Deserialize, Serialize};

use crate::cluster::gate::{Batch, Canary, Gate, LASTS, Limits, MAX_LIST_BYTES};
use crate::cluster::status::State;
use crate::cluster::{gate_file, hostlist, identity, shared_dna};
use crate::common::context::Context;
use crate::common::duration::{self, Timeout};
use crate::common::error::{Error, Exit, Result};
use crate::common::json::Format;
use crate::common::lock::Lock;
use crate::common::node_name::NodeName;
use crate::common::records::RecordFile;
use crate::common::version::Version;
use crate::common::{flags, output, paths};
use crate::head::fleet::fleet_flags::ExpectedNodes;
use crate::head::fleet::poller::Poller;
use crate::head::fleet::tracker::Expected;
use crate::head::fleet::{self, Fleet, node_list, render, screen};
use crate::head::publish;
use crate::head::rollout::driver::Driver;
use crate::head::rollout::gatekeeper::{self, audit_entry};
use crate::head::rollout::stage::is_under_way;
use crate::sys::{atomic, raw, signals};

#[derive(Subcommand)]
pub enum RolloutCommand {
    /// Publish a version behind a gate that holds every node, and then admit the nodes in batches
    Start(StartFlags),
    /// Let no further node start
    Halt {
        /// Why, for `fleet` and `doctor` to show
        #[arg(long, value_name = "TEXT", value_parser = flags::reason)]
        reason: Option<String>,
    },
    /// Continue a rollout that was halted or interrupted; flags that you leave out keep their values
    Resume(DriveFlags),
    /// End the rollout, and let every node update at once
    Release,
}

#[derive(Args)]
pub struct StartFlags {
    /// The version to publish
    #[arg(
        id = "new_version",
        value_name = "VERSION",
        required_unless_present = "next",
        conflicts_with = "next"
    )]
    pub version: Option<Version>,
    /// Publish nothing, and gate whichever version `pcluster update-cluster` publishes next
    #[arg(long)]
    pub next: bool,
    /// Go on although some nodes would ignore the gate
    #[arg(long)]
    pub allow_ungated: bool,
    /// Publish even on a ParallelCluster head node. With --next, replace a halted rollout, whose version stays held
    #[arg(long)]
    pub force: bool,
    #[command(flatten)]
    pub drive: DriveFlags,
}

#[derive(Args)]
pub struct DriveFlags {
    /// The canary: these nodes update first, together [default: one node]
    #[arg(long, value_name = "HOSTLIST")]
    pub canary: Option<String>,
    /// After the canary, at most this many nodes update at once [default: 50%]
    #[arg(long, value_name = "N|N%")]
    pub batch: Option<Batch>,
    /// Halt when more than N nodes have failed [default: 0]
    #[arg(long, value_name = "N")]
    pub max_failed: Option<usize>,
    /// Wait this long after the canary has succeeded [default: 0]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    pub soak: Option<Duration>,
    /// Stop admitting nodes after this long; the others stay held [default: never]
    #[arg(long, value_name = "DURATION")]
    pub timeout: Option<Timeout>,
    #[command(flatten)]
    pub expected: ExpectedNodes,
}

/// The nodes of the rollout, for `resume`. The list can be too long for the gate.
#[derive(Serialize, Deserialize)]
struct Selection {
    format: Format,
    expected: Expected,
    ignore_silent: bool,
}

pub fn run(cx: &Context, command: RolloutCommand) -> Result<Exit> {
    let message = match command {
        RolloutCommand::Start(flags) => {
            return drive(cx, &flags.drive, |poller| start(poller, &flags));
        }
        RolloutCommand::Resume(flags) => {
            return drive(cx, &flags, |poller| resume(poller, &flags));
        }
        RolloutCommand::Halt { reason } => gatekeeper::halt(cx, reason)?.to_string(),
        RolloutCommand::Release if gatekeeper::lift(cx)? => {
            format!("The gate is lifted for every node, by {}", identity::user())
        }
        RolloutCommand::Release => "There was no gate".to_owned(),
    };
    output::announce(cx, message).map(|()| Exit::Success)
}

fn drive(
    cx: &Context,
    flags: &DriveFlags,
    begin: impl FnOnce(&mut Poller) -> Result<(Gate, String)>,
) -> Result<Exit> {
    let mut poller = fleet::command::poller(cx, &flags.expected)?;
    let _only_one = Lock::take_within(cx, paths::DRIVER_LOCK, Duration::ZERO)?;
    // A lost terminal must neither end the rollout nor hold it up.
    raw::ignore_hangup();
    output::never_wait_for_a_reader();
    signals::catch_stop_requests().map_err(Error::Signals)?;
    let (gate, message) = begin(&mut poller)?;
    let _ = output::announce(cx, message);
    Ok(Driver::drive(
        poller,
        gate,
        flags.timeout.map(|timeout| timeout.0),
    ))
}

fn start(poller: &mut Poller, flags: &StartFlags) -> Result<(Gate, String)> {
    publish::refuse_head_node(poller.cx, flags.force || flags.next)?;
    let fleet = poller.poll()?;
    let canary = canary(&flags.drive, &fleet)?.unwrap_or_default();
    let under_way = |what: &str| {
        Err(Error::Usage(format!(
            "an update is under way, so the next version could be its rollback ({what})"
        )))
    };
    if flags.next && shared_dna::has_update_failed(poller.cx)? {
        return under_way("update_failed_marker exists");
    }
    let is_halted = gate_file::read_usable(poller.cx)?
        .governing()
        .is_some_and(|gate| gate.halted.is_some());
    if flags.next && !is_halted && is_under_way(&fleet) {
        return under_way(&render::summary(&fleet));
    }
    if !flags.allow_ungated {
        refuse_ungated(&fleet)?;
    }
    let gate = Gate {
        version: flags.version.clone(),
        started: audit_entry(None),
        lasts: flags.next.then(|| lasts(&flags.drive)),
        canary,
        limits: limits(&flags.drive, &Limits::default()),
        ..Gate::default()
    };
    let gate = gatekeeper::shut(poller.cx, gate, flags.next && flags.force, || {
        remember_nodes(poller)
    })?;
    let user = identity::user();
    let message = match &flags.version {
        Some(version) => format!("Shut the gate and published {version}, by {user}"),
        None => format!(
            "Shut the gate for the next version, by {user}. Now run `pcluster update-cluster`"
        ),
    };
    Ok((gate, message))
}

fn resume(poller: &mut Poller, flags: &DriveFlags) -> Result<(Gate, String)> {
    let stored = selection(poller.cx).load_unless_damaged()?;
    if let Err(damage) = &stored {
        output::warn(damage);
    }
    if let Ok(Some(stored)) = stored {
        if !flags.expected.names_nodes() {
            poller.tracker.expected = stored.expected;
        }
        poller.tracker.ignore_silent |= stored.ignore_silent;
    }
    if let Some(gate) = gate_file::read_usable(poller.cx)?.gate() {
        poller.follow(gate);
    }
    let fleet = poller.poll()?;
    let canary = canary(flags, &fleet)?;
    let gate = gatekeeper::resume(poller.cx, |gate| {
        let before = gate.clone();
        gate.limits = limits(flags, &gate.limits);
        gate.lasts = gate.version.is_none().then(|| lasts(flags));
        if let Some(canary) = canary
            && !gate.canary.has_passed
        {
            gate.canary = canary;
        }
        // The limits may have shrunk, so only the nodes that are at work keep their slots.
        if before.halted.is_some() || *gate != before {
            let at_work = fleet
                .nodes
                .iter()
                .filter(|node| node.is(State::Applying))
                .map(|node| &node.name);
            let admitted = before.admitted_nodes();
            gate.admitted =
                hostlist::fold(at_work.filter(|name| admitted.contains(name))).join(",");
        }
        remember_nodes(poller)
    })?;
    let message = format!("{gate}, and is resumed by {}", identity::user());
    Ok((gate, message))
}

fn selection(cx: &Context) -> RecordFile<Selection> {
    RecordFile::new(cx, "rollout.json", atomic::PUBLIC)
}

fn remember_nodes(Poller { cx, tracker, .. }: &Poller) -> Result<()> {
    selection(cx).store(&Selection {
        format: Format,
        expected: tracker.expected.clone(),
        ignore_silent: tracker.ignore_silent,
    })
}

fn lasts(flags: &DriveFlags) -> Duration {
    flags.timeout.map_or(LASTS, |timeout| timeout.0.max(LASTS))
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
    let expected: HashSet<_> = fleet.present().map(|node| &node.name).collect();
    if let Some(stranger) = names.iter().find(|name| !expected.contains(name)) {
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
        .present()
        .filter(|node| {
            node.last_report()
                .is_none_or(|report| report.program_version.is_none())
        })
        .map(|node| &node.name)
        .collect();
    let whom = match &ungated[..] {
        [] if fleet.has_short_pool => {
            format!("every login node ({})", fleet.pools.describe().join("; "))
        }
        [] if fleet.present().next().is_some() => return Ok(()),
        [] if fleet.is_from_slurm => {
            return Err(Error::Usage(
                "no node is running, so there is none to try the version on".to_owned(),
            ));
        }
        [] => "any node".to_owned(),
        names => screen::hosts(names.iter().copied()),
    };
    Err(Error::Usage(format!(
        "no report shows that {whom} would obey the gate, which the stock script ignores; upgrade there, or use --allow-ungated"
    )))
}
