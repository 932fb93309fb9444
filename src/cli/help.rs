//! What help and usage errors show.

use clap::error::{ContextKind, ContextValue};
use clap::{Command, CommandFactory};

use crate::cli::definitions::Cli;
use crate::sys::text::{abridge, escape};

/// The settings that matter to a command other than `check`, beside `--root` and `--config`.
fn settings_of(command: &str) -> &'static str {
    match command {
        "pause" | "resume" => "log_file",
        "mounts" => "read_timeout node_bootstrap_timeout log_file",
        "status" => "trigger_file read_timeout checkpoint_file node_name",
        "slurm" => "trigger_file read_timeout checkpoint_file node_name log_file",
        "doctor" => "trigger_file read_timeout checkpoint_file action log_file",
        "fleet" => "trigger_file read_timeout",
        _ => "trigger_file read_timeout log_file",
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
            let shown = settings_of(name);
            show_only(subcommand, shown)
        }
    })
}

fn show_only(command: Command, shown: &'static str) -> Command {
    let name = command.get_name().to_owned();
    let command = command.mut_args(|argument| {
        let id = argument.get_id().as_str();
        let is_noise = match (argument.get_help_heading(), name.as_str()) {
            (Some("Settings"), _) => !["root", "config"]
                .into_iter()
                .chain(shown.split(' '))
                .any(|known| known == id),
            (_, "mounts") => id == "state",
            (_, "history" | "prune") => {
                argument.is_global_set() && (id != "json" || name == "prune")
            }
            _ => false,
        };
        argument.hide(is_noise)
    });
    command.mut_subcommands(|subcommand| show_only(subcommand, shown))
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
