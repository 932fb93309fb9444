//! `doctor`'s check of Slurm's hooks.

use std::fs;
use std::io;
use std::path::Path;

use super::{Finding, failed, ok, warning};
use crate::config::{Settings, paths};
use crate::fleet::rules::Fleet;
use crate::fleet::screen;
use crate::report::rules::Status;
use crate::slurm::client;
use crate::slurm::rules::prolog_flags::REMEDY;
use crate::sys::{file, worker};

/// `fleet` is `None` if shared storage has failed, or this is not the head node.
pub(super) fn check(settings: &Settings, fleet: Option<&Fleet>) -> Finding {
    let directory = settings.root.join(paths::SLURM_HOOKS);
    let find = || {
        Ok([
            has_ours(&directory.join("prolog.d"))?,
            has_ours(&directory.join("epilog.d"))?,
        ])
    };
    let install = |hook: &str| {
        format!(
            "install /usr/libexec/pcluster-check-update/{hook}.sh into {}/{hook}.d",
            directory.display()
        )
    };
    match worker::run(settings.limit(&directory), find) {
        Err(error) => {
            return warning(
                format_args!("{} was not checked: {error}", directory.display()),
                "make it readable",
            );
        }
        Ok([false, false]) => return ok("the hooks are not installed"),
        Ok([true, false]) => {
            return failed(
                "the prolog is installed without the epilog, so jobs seem to go on",
                install("epilog"),
            );
        }
        Ok([false, true]) => {
            return failed(
                "the epilog is installed without the prolog",
                install("prolog"),
            );
        }
        Ok([true, true]) => {}
    }
    let nodes = fleet
        .into_iter()
        .flat_map(Fleet::expected)
        .filter(|it| !it.is_gone())
        .map(|it| &it.verdict);
    let is_uncapped = |it: &&Status| {
        !it.is_login_node()
            && it
                .program_version
                .as_ref()
                .is_some_and(|it| it.starts_with("0.2."))
    };
    let uncapped = screen::hosts(nodes.filter(is_uncapped).map(|it| &it.node));
    match client::runs_prologs_at_allocation(settings) {
        Err(error) => failed(
            format_args!("nothing shows PrologFlags=Alloc: {error}"),
            REMEDY,
        ),
        Ok(false) => failed(
            "slurm.conf lacks PrologFlags=Alloc, so a prolog can come in mid-job, and does nothing",
            REMEDY,
        ),
        Ok(true) if !uncapped.is_empty() => failed(
            format_args!(
                "release 0.2 runs on {uncapped}, and its prolog gives up any number of nodes"
            ),
            "upgrade them, or remove the hooks until then",
        ),
        Ok(true) => ok("both hooks are installed, and PrologFlags has Alloc"),
    }
}

/// An admin chooses the names, so the content tells.
fn has_ours(directory: &Path) -> io::Result<bool> {
    let mut files = file::if_present(fs::read_dir(directory))?
        .into_iter()
        .flatten()
        .flatten();
    Ok(files.any(|it| {
        let script = file::read(&it.path(), 1 << 20).ok().flatten();
        script.is_some_and(|it| String::from_utf8_lossy(&it.bytes).contains(env!("CARGO_PKG_NAME")))
    }))
}
