//! `publish`.

use clap::Args;

use crate::cluster::{dna, identity};
use crate::common::context::Context;
use crate::common::error::{Error, Exit, Result};
use crate::common::output;
use crate::common::version::Version;
use crate::head::fleet;
use crate::head::fleet::fleet_flags::{ExpectedNodes, WaitFlags};
use crate::head::fleet::wait::{self, Awaited};
use crate::head::rollout::gatekeeper;

#[derive(Args)]
#[command(group = clap::ArgGroup::new("waiting").multiple(true).requires("wait")
    .args(["timeout", "max_failed", "nodes", "nodes_from", "slurm", "no_slurm", "ignore_silent"]))]
pub struct PublishFlags {
    /// One line of text, of at most 1,024 bytes
    #[arg(id = "new_version", value_name = "VERSION")]
    pub version: Version,
    /// Wait for the fleet to have this version. Every node gets it at once: the node flags only
    /// choose whom to wait for. For a canary, use `rollout start`
    #[arg(long)]
    pub wait: bool,
    /// Publish even on a ParallelCluster head node
    #[arg(long)]
    pub force: bool,
    #[command(flatten)]
    pub waiting: WaitFlags,
    #[command(flatten)]
    pub expected: ExpectedNodes,
}

pub fn run(cx: &Context, flags: &PublishFlags) -> Result<Exit> {
    refuse_head_node(cx, flags.force)?;
    // A mistake in the node list should come out before the fleet is set in motion.
    let poller = fleet::command::poller(cx, &flags.expected)?;
    let replaced = gatekeeper::publish(cx, &flags.version)?;
    let replaced = replaced.as_ref().map_or("no version", Version::as_str);
    let (version, user) = (&flags.version, identity::user());
    output::announce(
        cx,
        format_args!("Published {version} in place of {replaced}, by {user}"),
    )?;
    if flags.wait {
        wait::run(
            poller,
            &flags.waiting,
            &Default::default(),
            Awaited::Version(version.clone()),
        )
    } else {
        Ok(Exit::Success)
    }
}

pub fn refuse_head_node(cx: &Context, force: bool) -> Result<()> {
    if !force && dna::read_or_empty(cx).is_head_node() {
        return Err(Error::Usage(
            "this is a ParallelCluster head node: `pcluster update-cluster` already publishes, and a \
             made-up version would start the action on every node; use --force if the fleet has a \
             custom action"
                .to_owned(),
        ));
    }
    Ok(())
}
