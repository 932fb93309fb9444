//! The command line. The man pages and the shell completions come from these definitions.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::error::{ContextKind, ContextValue};
use clap::{Args, Parser, Subcommand};

use crate::base::text::escape;
use crate::base::version::Version;
use crate::config::duration::{self, Timeout};
use crate::config::flags::SettingFlags;
use crate::policy::gate::Batch;

/// ParallelCluster's `BatchStartTimeout` is 180 s.
const PROLOG_TIMEOUT: &str = "150s";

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
    /// Run one tick: apply the published version if this node lacks it
    Check(CheckFlags),
    /// Show this node's state; changes nothing and needs no root
    Status {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Hold updates on this node
    Pause {
        /// Why, for `status` and `fleet` to show
        #[arg(long, value_name = "TEXT")]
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
    /// Replace the trigger, on the head node of a fleet with a custom action
    Publish(PublishFlags),
    /// Show which nodes have the published version, and why the others do not
    Fleet(FleetFlags),
    /// Apply a version to a canary and then in batches, and halt if it fails
    #[command(subcommand)]
    Rollout(RolloutCommand),
    /// Mend the dna files that nodes need for an update
    #[command(subcommand)]
    Dna(DnaCommand),
    /// Keep jobs and updates apart; for Slurm's prolog and epilog
    #[command(subcommand)]
    Slurm(SlurmCommand),
    /// Leave the node fit for the stock script. The packages run this on removal.
    #[command(hide = true)]
    HandBack,
}

#[derive(Args, Clone, Copy, Default, PartialEq, Eq)]
pub struct CheckFlags {
    /// Print the decision; write and run nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Run the action whatever the checkpoint and the backoff say
    #[arg(long)]
    pub force: bool,
    /// Print only errors; the log file still gets every line
    #[arg(long)]
    pub quiet: bool,
}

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

#[derive(Subcommand, Clone, Copy, PartialEq, Eq)]
pub enum SlurmCommand {
    /// Have the published version applied before a job; exits 1 only if this node has failed at it
    Prolog {
        /// Let the job start after this long, even if the action is still running
        #[arg(long, value_name = "DURATION", default_value = PROLOG_TIMEOUT)]
        timeout: Timeout,
    },
    /// Note the end of a job, and after the last one let the timer tick again
    Epilog,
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

impl Cli {
    pub fn from_arguments() -> Self {
        let arguments: Vec<OsString> = std::env::args_os().collect();
        Self::plain_tick(&arguments).unwrap_or_else(|| {
            Self::try_parse_from(arguments)
                .unwrap_or_else(|error| with_arguments_escaped(error).exit())
        })
    }

    /// Building clap's tables would be most of an idle tick's instructions, so the command lines
    /// of the timer and of Slurm's hooks go without, with or without `--root DIR`. Any other is `None`.
    fn plain_tick(arguments: &[OsString]) -> Option<Self> {
        let words: Vec<&str> = arguments
            .iter()
            .skip(1)
            .map(|it| it.to_str())
            .collect::<Option<_>>()?;
        let (root, rest) = match words[..] {
            ["--root", root, ref rest @ ..] if !root.starts_with('-') => {
                (Some(root.parse().ok()?), rest)
            }
            ref rest => (None, rest),
        };
        let command = match rest {
            [] | ["check"] | ["--quiet"] | ["check", "--quiet"] => None,
            ["slurm", "prolog"] => Some(SlurmCommand::Prolog {
                timeout: PROLOG_TIMEOUT.parse().ok()?,
            }),
            ["slurm", "epilog"] => Some(SlurmCommand::Epilog),
            _ => return None,
        };
        Some(Self {
            command: command.map(Command::Slurm),
            check: CheckFlags {
                quiet: rest.contains(&"--quiet"),
                ..CheckFlags::default()
            },
            settings: SettingFlags {
                root,
                ..SettingFlags::default()
            },
        })
    }
}

/// clap quotes the argument that it refuses, which could steer the terminal.
fn with_arguments_escaped(mut error: clap::Error) -> clap::Error {
    let escaped = |(kind, value): (ContextKind, &ContextValue)| match value {
        ContextValue::String(text) if escape(text) != *text => {
            Some((kind, escape(text).into_owned()))
        }
        _ => None,
    };
    for (kind, text) in error.context().filter_map(escaped).collect::<Vec<_>>() {
        error.insert(kind, ContextValue::String(text));
        // A tip quotes it again.
        error.remove(ContextKind::Suggested);
    }
    error
}

impl CheckFlags {
    /// Flags may stand before the command and after it.
    pub fn or(self, other: Self) -> Self {
        Self {
            dry_run: self.dry_run || other.dry_run,
            force: self.force || other.force,
            quiet: self.quiet || other.quiet,
        }
    }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_definitions_are_consistent() {
        <Cli as clap::CommandFactory>::command().debug_assert();
    }

    #[test]
    fn the_shortcut_takes_the_timers_command_line_and_agrees_with_clap() {
        let split = |line: &str| line.split(' ').map(OsString::from).collect::<Vec<_>>();
        for line in [
            "p check --quiet",
            "p",
            "p --quiet",
            "p --root r",
            "p slurm prolog",
            "p --root r slurm epilog",
            "p --root /r check --quiet",
        ] {
            let (short, full) = (
                Cli::plain_tick(&split(line)).unwrap(),
                Cli::parse_from(split(line)),
            );
            let flags = match full.command {
                Some(Command::Check(flags)) => flags,
                Some(Command::Slurm(hook)) => {
                    assert!(matches!(short.command, Some(Command::Slurm(same)) if same == hook));
                    full.check
                }
                _ => full.check,
            };
            assert!(short.check == flags, "{line}");
            assert_eq!(
                format!("{:?}", short.settings),
                format!("{:?}", full.settings)
            );
        }
        for line in [
            "p status",
            "p check --force",
            "p --root",
            "p --root --quiet",
            "p --root ",
            "p check check",
        ] {
            assert!(Cli::plain_tick(&split(line)).is_none(), "{line}");
        }
    }
}
