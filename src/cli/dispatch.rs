//! Hands each command to the code that runs it.

use crate::cli::definitions::{Cli, Command};
use crate::common::context::Context;
use crate::common::error::{Error, Exit, Result};
use crate::common::output;
use crate::common::settings::Settings;
use crate::doctor;
use crate::head::dna_share::{self, DnaCommand};
use crate::head::{fleet, publish, rollout};
use crate::node::commands::check::{self, CheckFlags};
use crate::node::commands::{hand_back, mounts, pause, slurm, status};

pub fn run(cli: Cli) -> Exit {
    dispatch(cli).unwrap_or_else(|error| {
        output::complain(&error);
        error.exit()
    })
}

fn dispatch(cli: Cli) -> Result<Exit> {
    let cx = || Settings::load(&cli.settings).map(Context::new);
    match cli.command.unwrap_or(Command::Check(CheckFlags::default())) {
        Command::Check(flags) => Ok(check::run(&cli.settings, flags.or(cli.check))),
        // Ignoring the flag would turn `--dry-run publish` into a real one.
        _ if cli.check != CheckFlags::default() => Err(Error::Usage(
            "--dry-run, --force and --quiet before a command apply only to `check`".to_owned(),
        )),
        Command::Status { json } => status::run(&cx()?, json),
        Command::Pause { reason, duration } => pause::pause(&cx()?, reason, duration),
        Command::Mounts(flags) => mounts::run(&cx()?, flags),
        Command::Resume => pause::resume(&cx()?),
        Command::Doctor { json } => doctor::run(&cli.settings, json),
        Command::Publish(flags) => publish::run(&cx()?, &flags),
        Command::Fleet(flags) => fleet::command::run(&cx()?, flags),
        Command::Rollout(command) => rollout::command::run(&cx()?, command),
        Command::Dna(DnaCommand::Share {
            dry_run,
            force,
            timeout,
        }) => dna_share::run(&cx()?, dry_run, force, timeout.0),
        Command::Slurm(command) => slurm::run(&cli.settings, command),
        Command::HandBack => hand_back::run(&cli.settings),
    }
}
