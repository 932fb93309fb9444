//! The command line. The man pages and the shell completions come from these definitions.

use clap::{Parser, Subcommand};

use crate::common::duration::Timeout;
use crate::common::flags::{self, SettingFlags};
use crate::head::dna_share::DnaCommand;
use crate::head::fleet::fleet_flags::FleetFlags;
use crate::head::publish::PublishFlags;
use crate::head::rollout::command::RolloutCommand;
use crate::node::commands::check::CheckFlags;
use crate::node::commands::mounts::MountsFlags;
use crate::node::commands::slurm::SlurmCommand;

const EXIT_CODES: &str = "\
Exit codes:
  0  up to date, updated, nothing published, held, or converged
  1  the update failed or is still to come, the fleet has not converged, or a check failed
  2  bad usage or configuration
  3  shared storage or Slurm timed out or failed, or the trigger is not a version
  4  local state could not be read or written; the action has not run
  5  another run holds the lock";

/// Applies in-place cluster updates on AWS ParallelCluster compute and login nodes
///
/// A systemd timer runs `check` every minute. It compares a trigger file on storage shared with the
/// head node to a local checkpoint, and runs the update action when they differ. With no command,
/// `check` runs. A DURATION is a number of seconds, or has a unit: 500ms, 20s, 30m, 2h.
#[derive(Parser)]
#[command(bin_name = env!("CARGO_PKG_NAME"), version, after_long_help = EXIT_CODES)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Option<Command>,
    #[command(flatten)]
    pub check: CheckFlags,
    #[command(flatten)]
    pub settings: SettingFlags,
}

#[derive(Subcommand)]
pub enum Command {
    /// Apply the published version if this node lacks it; the timer runs this each minute
    Check(CheckFlags),
    /// Show this node's state; changes nothing and needs no root
    Status {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Show whether each shared filesystem is mounted and answers
    Mounts(MountsFlags),
    /// Keep this node from starting updates
    Pause {
        /// Why, for `status` and `fleet` to show
        #[arg(long, value_name = "TEXT", value_parser = flags::reason)]
        reason: Option<String>,
        /// Resume after this long [default: only on `resume`]
        #[arg(long = "for", value_name = "DURATION")]
        duration: Option<Timeout>,
    },
    /// End a pause
    Resume,
    /// Check the installation, and name the remedy for each finding
    Doctor {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Publish a version by hand, on the head node of a fleet with a custom action
    Publish(PublishFlags),
    /// Show which nodes have the published version, and why the others do not
    Fleet(FleetFlags),
    /// Apply a version to one node first and then in batches, and halt if it fails
    #[command(subcommand)]
    Rollout(RolloutCommand),
    /// Rewrite the dna files, from which Chef learns the cluster's settings
    #[command(subcommand)]
    Dna(DnaCommand),
    /// Keep jobs and updates apart; for Slurm's prolog and epilog
    #[command(subcommand)]
    Slurm(SlurmCommand),
    /// Prepare the node for ParallelCluster's own script. The packages run this on removal.
    #[command(hide = true)]
    HandBack,
}
