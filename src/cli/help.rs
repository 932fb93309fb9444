//! What help and usage errors show.

use clap::error::{ContextKind, ContextValue};
use clap::{Command, CommandFactory};

use crate::cli::definitions::Cli;
use crate::sys::text::{abridge, escape};

/// The settings that matter to a command other than `check`, beside `--root` and `--config`.
fn settings_of(command: &str) -> &'static [&'static str] {
    match command {
        "pause" | "resume" => &["log_file"],
        "mounts" => &["read_timeout", "node_bootstrap_timeout", "log_file"],
        "fleet" => &["trigger_file", "read_timeout"],
        "status" => &[
            "trigger_file",
            "read_timeout",
            "checkpoint_file",
            "node_name",
        ],
        "slurm" => &[
            "trigger_file",
            "read_timeout",
            "checkpoint_file",
            "node_name",
            "log_file",
        ],
        "doctor" => &[
            "trigger_file",
            "read_timeout",
            "checkpoint_file",
            "action",
            "log_file",
        ],
        _ => &["trigger_file", "read_timeout", "log_file"],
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

fn show_only(command: Command, shown: &'static [&'static str]) -> Command {
    let matters = |id: &str| ["root", "config"].contains(&id) || shown.contains(&id);
    let command = command.mut_args(|argument| {
        let is_noise = argument.is_global_set() && !matters(argument.get_id().as_str());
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
