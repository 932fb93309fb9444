//! `doctor`'s check of Slurm's hooks.

use std::io;
use std::path::{Path, PathBuf};

use crate::cluster::slurm;
use crate::cluster::slurm_conf::{REMEDY, SlurmConf};
use crate::common::context::Context;
use crate::common::paths;
use crate::doctor::finding::{Finding, failed, ok, warning};
use crate::sys::{file, worker};

const PACKAGED: &str = "/usr/libexec/pcluster-check-update/";

pub fn check(cx: &Context) -> Finding {
    let directory = cx.path(paths::SLURM_HOOKS);
    let finding = worker::run(cx.limit(&directory), || examine(cx, &directory));
    finding.unwrap_or_else(|error| {
        let detail = format!("{} was not checked: {error}", directory.display());
        warning(detail, "make it readable")
    })
}

fn examine(cx: &Context, directory: &Path) -> io::Result<Finding> {
    let prolog = find_ours(&directory.join("prolog.d"))?;
    let epilog = find_ours(&directory.join("epilog.d"))?;
    let lacks = |missing: &str, other: &str| {
        let (source, directory) = (format!("{PACKAGED}{missing}.sh"), directory.display());
        let detail = format!("the {other} is installed without the {missing}");
        failed(
            detail,
            format!("install {source} into {directory}/{missing}.d"),
        )
    };
    Ok(match (prolog, epilog) {
        (None, None) => ok("the hooks are not installed"),
        (Some(_), None) => lacks("epilog", "prolog"),
        (None, Some(_)) => lacks("prolog", "epilog"),
        (Some(prolog), Some(epilog)) => match slurm::read_conf(cx) {
            Ok(conf) => judge(cx, &conf, [("Prolog", prolog), ("Epilog", epilog)]),
            Err(error) => failed(format!("PrologFlags is unknown: {error}"), REMEDY),
        },
    })
}

fn judge(cx: &Context, conf: &SlurmConf, hooks: [(&str, PathBuf); 2]) -> Finding {
    if !conf.runs_prologs_at_allocation() {
        return failed(
            "slurm.conf lacks PrologFlags=Alloc, so the prolog may run in the middle of a job, and therefore only warns",
            REMEDY,
        );
    }
    for (key, hook) in hooks {
        let values = conf.values(key);
        if !values.is_empty() && !values.iter().any(|value| reaches(cx, value, &hook)) {
            let (values, all) = (values.join(", "), hook.with_file_name("*"));
            return warning(
                format_args!("Slurm never runs our hook, because slurm.conf has {key}={values}"),
                format_args!("set {key}={}, and put your script there", all.display()),
            );
        }
    }
    ok("both hooks are installed, and PrologFlags has Alloc")
}

/// Whether a setting's `value`, a path that may have a `*`, names the `hook` or the package's own copy.
fn reaches(cx: &Context, value: &str, hook: &Path) -> bool {
    let pattern = cx.path(value).to_string_lossy().into_owned();
    let (start, end) = pattern.split_once('*').unwrap_or((&pattern, ""));
    let hook = hook.to_string_lossy();
    let fits = |rest: &str| {
        rest.is_empty() || (pattern.contains('*') && rest.ends_with(end) && !rest.contains('/'))
    };
    hook.strip_prefix(start).is_some_and(fits) || value.starts_with(PACKAGED)
}

/// The script in `directory` that runs this program. An admin chooses its name.
fn find_ours(directory: &Path) -> io::Result<Option<PathBuf>> {
    let is_ours = |script: String| script.contains(env!("CARGO_PKG_NAME"));
    let names = file::names(directory)?;
    let mut paths = names.iter().map(|name| directory.join(name));
    Ok(paths.find(|path| file::read_text(path, 1 << 20).is_ok_and(is_ours)))
}
