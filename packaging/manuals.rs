//! Writes the man pages and the shell completions into a package's `usr/share`.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use clap::Command;
use clap_complete::Shell;

const NAME: &str = env!("CARGO_PKG_NAME");

fn main() -> io::Result<()> {
    let share = std::env::args_os()
        .nth(1)
        .ok_or(io::Error::other("usage: manuals DIRECTORY"))?;
    let share = PathBuf::from(share);
    write_man_pages(&pcluster_check_update::command(), &share.join("man/man8"))?;
    let mut main_page = File::options()
        .append(true)
        .open(share.join(format!("man/man8/{NAME}.8")))?;
    main_page.write_all(include_bytes!("man/more-sections.8"))?;
    fs::create_dir_all(share.join("man/man5"))?;
    fs::write(
        share.join(format!("man/man5/{NAME}.json.5")),
        include_str!("man/config.5"),
    )?;

    // The generators would offer hidden commands too.
    let full = pcluster_check_update::command_with_every_flag();
    let command = Command::new(NAME)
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
        // The bash generator spells a name with hyphens in two ways, and then matches no subcommand.
        const PLACEHOLDER: &str = "pclustercheckupdate";
        let mut script = Vec::new();
        let program = if shell == Shell::Bash {
            PLACEHOLDER
        } else {
            NAME
        };
        clap_complete::generate(
            shell,
            &mut command.clone().name(program),
            program,
            &mut script,
        );
        let script = String::from_utf8_lossy(&script).replace(
            &format!("default {PLACEHOLDER}"),
            &format!("default {NAME}"),
        );
        fs::write(share.join(directory).join(name), script)?;
    }
    Ok(())
}

fn write_man_pages(command: &Command, directory: &Path) -> io::Result<()> {
    fs::create_dir_all(directory)?;
    let source = format!("{NAME} {}", env!("CARGO_PKG_VERSION"));
    // `help` gets no page, so no page may point to one.
    clap_mangen::Man::new(command.clone().mut_subcommands(|it| {
        let is_hidden = it.is_hide_set() || it.get_name() == "help";
        it.hide(is_hidden)
    }))
    .section("8")
    .source(source)
    .generate_to(directory)?;
    shown(command).try_for_each(|command| write_man_pages(command, directory))
}

fn shown(command: &Command) -> impl Iterator<Item = &Command> {
    command
        .get_subcommands()
        .filter(|command| !command.is_hide_set() && command.get_name() != "help")
}
