//! The flags of the head node's commands.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Subcommand};

use crate::base::version::Version;
use crate::config::duration::{self, Timeout};
use crate::rollout::rules::gate::Batch;

#[derive(Args)]
#[command(group = clap::ArgGroup::new("waiting").multiple(true).requires("wait")
    .args(["timeout", "max_failed", "nodes", "nodes_from", "slurm", "ignore_silent"]))]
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

#[derive(Args)]
pub struct FleetFlags {
    #[command(subcommand)]
    pub command: Option<FleetCommand>,
    #[command(flatten)]
    pub view: FleetView,
}

#[derive(Args, Default, PartialEq, Eq)]
pub struct FleetView {
    /// Print JSON, with every node
    #[arg(long)]
    pub json: bool,
    /// Show only the nodes in these states; the exit code is still the whole fleet's
    #[arg(long, value_name = "STATE", value_delimiter = ',', value_parser = ["up-to-date", "applying", "pending", "paused", "failed", "silent", "unreadable"])]
    pub state: Vec<String>,
    /// Print only the nodes' host list, for `clush -w` or `scontrol`
    #[arg(long, conflicts_with = "json")]
    pub hostlist: bool,
    #[command(flatten)]
    pub expected: ExpectedNodes,
}

#[derive(Subcommand)]
pub enum FleetCommand {
    /// Wait until every expected node is up to date
    Wait {
        #[command(flatten)]
        waiting: WaitFlags,
        #[command(flatten)]
        view: FleetView,
    },
    /// Show the status of each EFS and FSx directory, with its nodes
    Mounts {
        /// Print JSON, with every node
        #[arg(long)]
        json: bool,
        /// Print only the host list of the nodes whose mounts are not all right
        #[arg(long, conflicts_with = "json")]
        hostlist: bool,
        #[command(flatten)]
        expected: ExpectedNodes,
    },
    /// Show what has failed, where and why, also after a rollback
    History {
        /// Leave out older failures
        #[arg(long, value_name = "DURATION", default_value = "30d")]
        since: Timeout,
        /// Print JSON, with every failure
        #[arg(long)]
        json: bool,
    },
    /// Remove the old reports of silent nodes
    Prune {
        /// Keep reports that are younger than this
        #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
        older_than: Duration,
    },
}

#[derive(Subcommand)]
pub enum RolloutCommand {
    /// Shut a gate for one version, publish it, and drive it through the fleet
    Start(StartFlags),
    /// Let no further node start
    Halt {
        /// Why, for `fleet` and `doctor` to show
        #[arg(long, value_name = "TEXT")]
        reason: Option<String>,
    },
    /// Go on after a halt, or after the driver has ended; what is not given stays as it was
    Resume(DriveFlags),
    /// Lift the gate for every node at once
    Release,
}

#[derive(Subcommand)]
pub enum DnaCommand {
    /// Write each launch template's dna for the published version, on the head node
    ///
    /// It asks EC2 through the `aws` program. Do not run it after an update has failed and before
    /// its rollback is published: ParallelCluster deletes the files on purpose then, and sharing
    /// them again would let waiting nodes apply the failed version.
    Share {
        /// Ask EC2, but write nothing
        #[arg(long)]
        dry_run: bool,
        /// How long to wait for the templates to carry the published version
        #[arg(long, value_name = "DURATION", default_value = "5m")]
        timeout: Timeout,
    },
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
    /// Publish even on a ParallelCluster head node
    #[arg(long)]
    pub force: bool,
    #[command(flatten)]
    pub drive: DriveFlags,
}

#[derive(Args)]
pub struct DriveFlags {
    /// These nodes go first, together [default: one node]
    #[arg(long, value_name = "HOSTLIST")]
    pub canary: Option<String>,
    /// After the canary, at most this many nodes are at work at once [default: 25%]
    #[arg(long, value_name = "N|N%")]
    pub batch: Option<Batch>,
    /// Halt when more than N nodes have failed [default: 0]
    #[arg(long, value_name = "N")]
    pub max_failed: Option<usize>,
    /// Wait this long after the canary has succeeded [default: 0]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    pub soak: Option<Duration>,
    /// Stop driving after this long, and leave the gate as it is [default: never]
    #[arg(long, value_name = "DURATION")]
    pub timeout: Option<Timeout>,
    #[command(flatten)]
    pub expected: ExpectedNodes,
}

#[derive(Args)]
pub struct WaitFlags {
    /// Give up after this long
    #[arg(long, value_name = "DURATION", default_value = "15m")]
    pub timeout: Timeout,
    /// Give up as soon as more than N nodes have failed
    #[arg(long, value_name = "N")]
    pub max_failed: Option<usize>,
}

#[derive(Args, Default, PartialEq, Eq)]
pub struct ExpectedNodes {
    /// Expect exactly these nodes, as a Slurm host list [default: those with a report]
    #[arg(long, value_name = "HOSTLIST")]
    pub nodes: Option<String>,
    /// Expect the nodes in this file, one name or host list a line; - is stdin
    #[arg(long, value_name = "FILE")]
    pub nodes_from: Option<PathBuf>,
    /// Expect the compute nodes that Slurm says are running, and the login nodes that report
    #[arg(long)]
    pub slurm: bool,
    /// Leave out silent nodes, from three minutes after the publish
    #[arg(long)]
    pub ignore_silent: bool,
}

impl FleetView {
    /// Flags may stand before the command and after it.
    pub fn or(self, other: Self) -> Self {
        let (first, second) = (self.expected, other.expected);
        Self {
            json: self.json || other.json,
            state: [self.state, other.state].concat(),
            hostlist: self.hostlist || other.hostlist,
            expected: ExpectedNodes {
                nodes: first.nodes.or(second.nodes),
                nodes_from: first.nodes_from.or(second.nodes_from),
                slurm: first.slurm || second.slurm,
                ignore_silent: first.ignore_silent || second.ignore_silent,
            },
        }
    }
}
