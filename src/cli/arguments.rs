//! Parses the arguments of this process.

use std::ffi::OsString;

use clap::FromArgMatches;

use crate::cli::definitions::{Cli, Command};
use crate::cli::help;
use crate::common::flags::SettingFlags;
use crate::node::commands::check::CheckFlags;
use crate::node::commands::slurm::SlurmCommand;

pub fn parse() -> Cli {
    let arguments: Vec<OsString> = std::env::args_os().collect();
    plain_tick(&arguments).unwrap_or_else(|| {
        let matches = help::command().try_get_matches_from(arguments);
        (matches.and_then(|matches| Cli::from_arg_matches(&matches)))
            .unwrap_or_else(|error| help::with_arguments_escaped(error).exit())
    })
}

/// Building clap's tables would be most of an idle tick's instructions, so the command lines
/// of the timer and of Slurm's hooks go without, with or without `--root DIR`. Any other is `None`.
fn plain_tick(arguments: &[OsString]) -> Option<Cli> {
    let words: Vec<&str> = arguments
        .iter()
        .skip(1)
        .map(|argument| argument.to_str())
        .collect::<Option<_>>()?;
    let (root, rest) = match words[..] {
        ["--root", root, ref rest @ ..] if !root.starts_with('-') => {
            (Some(root.parse().ok()?), rest)
        }
        ref rest => (None, rest),
    };
    let command = match rest {
        [] | ["check"] | ["--quiet"] | ["check", "--quiet"] => None,
        ["slurm", "prolog"] => Some(SlurmCommand::Prolog { timeout: None }),
        ["slurm", "epilog"] => Some(SlurmCommand::Epilog),
        _ => return None,
    };
    Some(Cli {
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

#[cfg(test)]
mod tests {
    use clap::Parser;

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
                plain_tick(&split(line)).unwrap(),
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
            assert!(plain_tick(&split(line)).is_none(), "{line}");
        }
    }
}
