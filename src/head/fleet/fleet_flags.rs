//! The flags of `fleet`, and those that `publish` and `rollout` share with it.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Subcommand};

use crate::cluster::status::State;
use crate::common::duration::{self, Timeout};

#[derive(Args)]
pub struct FleetFlags {
    #[command(subcommand)]
    pub command: Option<FleetCommand>,
    #[command(flatten)]
    pub view: FleetView,
}

#[derive(Args, Default, PartialEq, Eq)]
pub struct FleetView {
    /// Print JSON, which leaves nothing out
    #[arg(global = true, long)]
    pub json: bool,
    /// Show only the nodes in these states, where `failed` includes those that are retrying; the exit code is still the whole fleet's
    #[arg(
        global = true,
        long,
        value_name = "STATE",
        value_delimiter = ',',
        ignore_case = true
    )]
    pub state: Vec<State>,
    /// Print only the nodes' host list, for `clush -w` or `scontrol`
    #[arg(global = true, long, conflicts_with = "json")]
    pub hostlist: bool,
    #[command(flatten)]
    pub expected: ExpectedNodes,
}

#[derive(Subcommand)]
pub enum FleetCommand {
    /// Wait until every expected node has the published version; exits 1 if another version replaces it
    Wait {
        /// Wait for the version that `pcluster update-cluster` publishes next. Without --timeout, wait up to an hour for that, and then 15m
        #[arg(long)]
        next: bool,
        #[command(flatten)]
        waiting: WaitFlags,
    },
    /// Show the status of each shared directory, with its nodes; --hostlist names those that are not right
    Mounts,
    /// Show what has failed, where and why, also after a rollback
    History {
        /// Leave out older failures
        #[arg(long, value_name = "DURATION", default_value = "30d")]
        since: Timeout,
    },
    /// Remove the old reports of nodes that no longer report
    Prune {
        /// Keep reports that are younger than this
        #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
        older_than: Duration,
    },
}

#[derive(Args)]
pub struct WaitFlags {
    /// Give up after this long [default: 15m]
    #[arg(long, value_name = "DURATION")]
    pub timeout: Option<Timeout>,
    /// Give up as soon as more than N nodes have failed
    #[arg(long, value_name = "N")]
    pub max_failed: Option<usize>,
}

#[derive(Args, Default, PartialEq, Eq)]
pub struct ExpectedNodes {
    /// Expect exactly these nodes, as a Slurm host list
    #[arg(global = true, long, value_name = "HOSTLIST")]
    pub nodes: Option<String>,
    /// Expect the nodes in this file, one name or host list a line; - is stdin
    #[arg(global = true, long, value_name = "FILE")]
    pub nodes_from: Option<PathBuf>,
    /// Expect the compute nodes that Slurm says are running, and the login nodes [default where /opt/slurm/bin/scontrol exists]
    #[arg(global = true, long)]
    pub slurm: bool,
    /// Do not ask Slurm: expect the nodes that have a report
    #[arg(global = true, long)]
    pub no_slurm: bool,
    /// Leave out silent nodes, from three minutes after the publish
    #[arg(global = true, long)]
    pub ignore_silent: bool,
}

impl ExpectedNodes {
    /// Whether any flag says which nodes to expect.
    pub fn names_nodes(&self) -> bool {
        self.nodes.is_some() || self.nodes_from.is_some() || self.slurm || self.no_slurm
    }
}
