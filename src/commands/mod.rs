//! Hands each command to its feature. The commands that belong to no feature are here.

mod hand_back;
pub mod pause;

use crate::cli::{CheckFlags, Cli, Command, DnaCommand};
use crate::config::Settings;
use crate::dna;
use crate::doctor;
use crate::error::{Error, Exit, Result};
use crate::fleet;
use crate::mounts;
use crate::output;
use crate::report;
use crate::rollout::{self, publish};
use crate::slurm;
use crate::tick;

pub fn run(cli: Cli) -> Exit {
    dispatch(cli).unwrap_or_else(|error| {
        output::complain(&error);
        error.exit()
    })
}

fn dispatch(cli: Cli) -> Result<Exit> {
    let settings = || Settings::load(&cli.settings);
    match cli.command.unwrap_or(Command::Check(CheckFlags::default())) {
        Command::Check(flags) => Ok(tick::command::run(&cli.settings, flags.or(cli.check))),
        // Ignoring the flag would turn `--dry-run publish` into a real one.
        _ if cli.check != CheckFlags::default() => Err(Error::Usage(
            "--dry-run, --force and --quiet before a command apply only to `check`".to_owned(),
        )),
        Command::Status { json } => report::command::run(&settings()?, json),
        Command::Pause { reason, duration } => pause::pause(&settings()?, reason, duration),
        Command::Mounts(flags) => mounts::command::run(&settings()?, flags),
        Command::Resume => pause::resume(&settings()?),
        Command::Doctor { json } => doctor::run(&cli.settings, json),
        Command::Publish(flags) => publish::run(&settings()?, &flags),
        Command::Fleet(flags) => fleet::command::run(&settings()?, flags),
        Command::Rollout(command) => rollout::command::run(&settings()?, command),
        Command::Dna(DnaCommand::Share { dry_run, timeout }) => {
            dna::command::share(&settings()?, dry_run, timeout.0)
        }
        Command::Slurm(command) => slurm::command::run(&cli.settings, command),
        Command::HandBack => hand_back::run(&cli.settings),
    }
}
