//! What help and usage errors show.

use clap::error::{ContextKind, ContextValue};
use clap::{Command, CommandFactory};

use crate::cli::definitions::Cli;
use crate::sys::text::{abridge, escape};

/// Whether a setting matters to a command other than `check`.
fn matters(setting: &str, command: &str) -> bool {
    match setting {
        "root" | "config" => true,
        "trigger_file" => !matches!(command, "pause" | "resume" | "mounts"),
        "read_timeout" => !matches!(command, "pause" | "resume"),
        "log_file" => !matches!(command, "status" | "fleet"),
        "checkpoint_file" => matches!(command, "status" | "slurm" | "doctor"),
        "node_name" => matches!(command, "status" | "slurm"),
        "action" => command == "doctor",
        "node_bootstrap_timeout" => command == "mounts",
        _ => false,
    }
}

/// For the shell completions.
pub fn command_with_every_flag() -> Command {
    Cli::command()
}

/// Every command accepts every setting, but lists only those that matter to it.
pub fn command() -> Command {
    let mut command = Cli::command();
    command.build();
    command.mut_subcommands(|subcommand| match subcommand.get_name() {
        "check" | "help" => subcommand,
        name => {
            let family = name.to_owned();
            hide_noise(subcommand, &family)
        }
    })
}

/// `family` is the first word of the command, such as `fleet` for `fleet wait`.
fn hide_noise(command: Command, family: &str) -> Command {
    let command = command.mut_args(|argument| {
        let is_noise = argument.get_help_heading() == Some("Settings")
            && !matters(argument.get_id().as_str(), family);
        argument.hide(is_noise)
    });
    command.mut_subcommands(|subcommand| hide_noise(subcommand, family))
}

/// clap quotes the argument that it refuses, which could steer the terminal or fill it.
pub fn with_arguments_escaped(mut error: clap::Error) -> clap::Error {
    let escaped = |(kind, value): (ContextKind, &ContextValue)| match value {
        ContextValue::String(text) if abridge(&escape(text)) != *text => {
            Some((kind, abridge(&escape(text))))
        }
        _ => None,
    };
    for (kind, text) in error.context().filter_map(escaped).collect::<Vec<_>>() {
        error.insert(kind, ContextValue::String(text));
        // clap repeats the user's argument in its tips unescaped, so they are dropped.
        error.remove(ContextKind::Suggested);
    }
    error
}
