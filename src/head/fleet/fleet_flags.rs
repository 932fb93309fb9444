//! The flags of `fleet`, and those that `publish` and `rollout` share with it.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Subcommand};

use crate::cluster::status::State;
use crate::common::duration::{self, Timeout};
use crate::common::error::{Error, Result};

#[derive(Args)]
pub struct FleetFlags {
    #[command(subcommand)]
    pub command: Option<FleetCommand>,
    #[command(flatten)]
    pub view: FleetView,
}

#[derive(Args, Default, PartialEq, Eq)]
pub struct FleetView {
    /// Show only the nodes in these states, where `failed` includes those that are retrying or have fallen silent since; the exit code is still the whole fleet's
    #[arg(long, value_name = "STATE", value_delimiter = ',', ignore_case = true)]
    pub state: Vec<State>,
    #[command(flatten)]
    pub listing: Listing,
}

/// Which nodes to show, and in what form.
#[derive(Args, Default, PartialEq, Eq)]
pub struct Listing {
    /// Print JSON, which leaves nothing out
    #[arg(long)]
    pub json: bool,
    /// Print only the nodes' host list, for `clush -w` or `scontrol`
    #[arg(long, conflicts_with = "json")]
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
        #[command(flatten)]
        view: FleetView,
    },
    /// Show the status of each shared directory, with its nodes; --hostlist names those that are not right
    Mounts(Listing),
    /// Show what has failed, where and why, also after a rollback
    History {
        /// Leave out older failures
        #[arg(long, value_name = "DURATION", default_value = "30d")]
        since: Timeout,
        /// Print JSON, which leaves nothing out
        #[arg(long)]
        json: bool,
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
    #[arg(long, value_name = "HOSTLIST")]
    pub nodes: Option<String>,
    /// Expect the nodes in this file, one name or host list a line; - is stdin
    #[arg(long, value_name = "FILE")]
    pub nodes_from: Option<PathBuf>,
    /// Expect the compute nodes that Slurm says are running, and the login nodes [default where /opt/slurm/bin/scontrol exists]
    #[arg(long)]
    pub slurm: bool,
    /// Do not ask Slurm: expect the nodes that have a report
    #[arg(long)]
    pub no_slurm: bool,
    /// Leave out silent nodes, from three minutes after the publish
    #[arg(long)]
    pub ignore_silent: bool,
}

impl FleetView {
    /// Flags may stand before the subcommand and after it. Of two values, the `later` holds.
    pub fn then(self, later: Self) -> Result<Self> {
        let (
            Listing {
                json,
                hostlist,
                expected,
            },
            listing,
        ) = (self.listing, later.listing);
        let (json, hostlist) = (json || listing.json, hostlist || listing.hostlist);
        if json && hostlist {
            return Err(Error::Usage(
                "give either --json or --hostlist, not both".to_owned(),
            ));
        }
        Ok(Self {
            state: if later.state.is_empty() {
                self.state
            } else {
                later.state
            },
            listing: Listing {
                json,
                hostlist,
                expected: expected.then(listing.expected),
            },
        })
    }
}

impl ExpectedNodes {
    fn then(self, later: Self) -> Self {
        Self {
            nodes: later.nodes.or(self.nodes),
            nodes_from: later.nodes_from.or(self.nodes_from),
            slurm: self.slurm || later.slurm,
            no_slurm: self.no_slurm || later.no_slurm,
            ignore_silent: self.ignore_silent || later.ignore_silent,
        }
    }

    /// Whether any flag says which nodes to expect.
    pub fn names_nodes(&self) -> bool {
        self.nodes.is_some() || self.nodes_from.is_some() || self.slurm || self.no_slurm
    }
}
