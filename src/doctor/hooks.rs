//! `doctor`'s check of Slurm's hooks.

use std::io;
use std::path::{Path, PathBuf};

use crate::cluster::slurm;
use crate::cluster::slurm_conf::REMEDY;
use crate::common::context::Context;
use crate::common::paths;
use crate::doctor::finding::{Finding, failed, ok, warning};
use crate::sys::{file, worker};

pub fn check(cx: &Context) -> Finding {
    let directory = cx.path(paths::SLURM_HOOKS);
    let find = || {
        Ok([
            find_ours(&directory.join("prolog.d"))?,
            find_ours(&directory.join("epilog.d"))?,
        ])
    };
    let install = |hook: &str| {
        format!(
            "install /usr/libexec/pcluster-check-update/{hook}.sh into {}/{hook}.d",
            directory.display()
        )
    };
    let [prolog, epilog] = match worker::run(cx.limit(&directory), find) {
        Err(error) => {
            return warning(
                format_args!("{} was not checked: {error}", directory.display()),
                "make it readable",
            );
        }
        Ok([None, None]) => return ok("the hooks are not installed"),
        Ok([Some(_), None]) => {
            return failed(
                "the prolog is installed without the epilog, so a node does not notice when its jobs end",
                install("epilog"),
            );
        }
        Ok([None, Some(_)]) => {
            return failed(
                "the epilog is installed without the prolog",
                install("prolog"),
            );
        }
        Ok([Some(prolog), Some(epilog)]) => [prolog, epilog],
    };
    let conf = match slurm::read_conf(cx) {
        Ok(conf) => conf,
        Err(error) => {
            return failed(
                format_args!("PrologFlags=Alloc cannot be confirmed: {error}"),
                REMEDY,
            );
        }
    };
    if !conf.runs_prologs_at_allocation() {
        return failed(
            "slurm.conf lacks PrologFlags=Alloc, so the prolog may run in the middle of a job, and therefore only warns",
            REMEDY,
        );
    }
    for (key, hook) in [("Prolog", prolog), ("Epilog", epilog)] {
        let values = conf.values(key);
        if !values.is_empty() && !values.iter().any(|value| reaches(cx, value, &hook)) {
            let all = hook.with_file_name("*");
            return warning(
                format_args!(
                    "slurm.conf has {key}={}, so Slurm does not run {}",
                    values.join(", "),
                    hook.display()
                ),
                format_args!(
                    "set {key}={}, and put your own script there too",
                    all.display()
                ),
            );
        }
    }
    ok("both hooks are installed, and PrologFlags has Alloc")
}

/// Whether a setting's `value`, a path that may have a `*`, names the `hook` or the package's own copy.
fn reaches(cx: &Context, value: &str, hook: &Path) -> bool {
    let fits = |pattern: &str| match (pattern.split_once('*'), hook.to_string_lossy()) {
        (Some((start, end)), hook) => hook
            .strip_prefix(start)
            .is_some_and(|name| name.ends_with(end) && !name.contains('/')),
        (None, hook) => hook == pattern,
    };
    fits(value)
        || fits(&cx.path(value).to_string_lossy())
        || value.starts_with("/usr/libexec/pcluster-check-update/")
}

/// The script in `directory` that runs this program. An admin chooses its name.
fn find_ours(directory: &Path) -> io::Result<Option<PathBuf>> {
    let is_ours = |script: String| script.contains(env!("CARGO_PKG_NAME"));
    let names = file::names(directory)?;
    let mut paths = names.iter().map(|name| directory.join(name));
    Ok(paths.find(|path| file::read_text(path, 1 << 20).is_ok_and(is_ours)))
}
