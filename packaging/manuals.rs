//! Writes the man pages and the shell completions into a package's `usr/share`.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use clap::{Command, CommandFactory};
use clap_complete::Shell;
use pcluster_check_update::cli::Cli;

const NAME: &str = env!("CARGO_PKG_NAME");

fn main() -> io::Result<()> {
    let share = std::env::args_os()
        .nth(1)
        .ok_or(io::Error::other("usage: manuals DIRECTORY"))?;
    let share = PathBuf::from(share);
    let mut command = Cli::command().disable_help_subcommand(true);
    command.build();
    write_man_pages(&command, &share.join("man/man8"))?;

    // The generators would offer hidden commands too.
    let full = Cli::command();
    let mut command = Command::new(NAME)
        .version(env!("CARGO_PKG_VERSION"))
        .args(full.get_arguments())
        .subcommands(shown(&full));
    for (shell, directory, name) in [
        (Shell::Bash, "bash-completion/completions", NAME.to_owned()),
        (Shell::Zsh, "zsh/vendor-completions", format!("_{NAME}")),
        (
            Shell::Fish,
            "fish/vendor_completions.d",
            format!("{NAME}.fish"),
        ),
    ] {
        fs::create_dir_all(share.join(directory))?;
        let mut file = File::create(share.join(directory).join(name))?;
        clap_complete::generate(shell, &mut command, NAME, &mut file);
    }
    Ok(())
}

fn write_man_pages(command: &Command, directory: &Path) -> io::Result<()> {
    fs::create_dir_all(directory)?;
    let source = format!("{NAME} {}", env!("CARGO_PKG_VERSION"));
    clap_mangen::Man::new(command.clone())
        .section("8")
        .source(source)
        .generate_to(directory)?;
    shown(command).try_for_each(|command| write_man_pages(command, directory))
}

fn shown(command: &Command) -> impl Iterator<Item = &Command> {
    command
        .get_subcommands()
        .filter(|command| !command.is_hide_set())
}
