//! `doctor`'s check of Slurm's hooks.

use std::path::Path;
use std::{fs, io};

use crate::cluster::prolog_flags::REMEDY;
use crate::cluster::slurm;
use crate::common::context::Context;
use crate::common::paths;
use crate::doctor::finding::{Finding, failed, ok, warning};
use crate::sys::{file, worker};

pub fn check(cx: &Context) -> Finding {
    let directory = cx.path(paths::SLURM_HOOKS);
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
    match worker::run(cx.limit(&directory), find) {
        Err(error) => {
            return warning(
                format_args!("{} was not checked: {error}", directory.display()),
                "make it readable",
            );
        }
        Ok([false, false]) => return ok("the hooks are not installed"),
        Ok([true, false]) => {
            return failed(
                "the prolog is installed without the epilog, so a node does not notice when its jobs end",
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
    match slurm::runs_prologs_at_allocation(cx) {
        Err(error) => failed(
            format_args!("PrologFlags=Alloc cannot be confirmed: {error}"),
            REMEDY,
        ),
        Ok(false) => failed(
            "slurm.conf lacks PrologFlags=Alloc, so the prolog may run in the middle of a job, and therefore only warns",
            REMEDY,
        ),

        Ok(true) => ok("both hooks are installed, and PrologFlags has Alloc"),
    }
}

/// Whether a script in `directory` runs this program. An admin chooses their names.
fn has_ours(directory: &Path) -> io::Result<bool> {
    let mut files = file::if_present(fs::read_dir(directory))?
        .into_iter()
        .flatten()
        .flatten();
    Ok(files.any(|entry| {
        let script = file::read(&entry.path(), 1 << 20).ok().flatten();
        script.is_some_and(|script| {
            String::from_utf8_lossy(&script.bytes).contains(env!("CARGO_PKG_NAME"))
        })
    }))
}
