//! `doctor`'s check of Slurm's hooks.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::cluster::slurm;
use crate::cluster::slurm_conf::{REMEDY, SlurmConf};
use crate::common::context::Context;
use crate::common::paths;
use crate::doctor::finding::{Finding, failed, ok, warning};
use crate::sys::{file, raw, worker};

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
    for (key, hook) in &hooks {
        if hook.metadata().is_ok_and(|found| found.mode() & 0o100 == 0) {
            return failed(
                format_args!(
                    "{} is not executable, so Slurm fails the {key} and drains the node",
                    hook.display()
                ),
                format_args!("chmod 755 {}", hook.display()),
            );
        }
    }
    for (key, hook) in &hooks {
        let (values, all) = (conf.values(key), on_node(cx, &hook.with_file_name("*")));
        if !values
            .iter()
            .any(|value| reaches(value, &on_node(cx, hook)))
        {
            let setting = if values.is_empty() {
                format!("no {key}=")
            } else {
                format!("{key}={}", values.join(", "))
            };
            return warning(
                format_args!("Slurm never runs our hook, because slurm.conf has {setting}"),
                format_args!(
                    "add {key}={all} to {}, and run `scontrol reconfigure`; CustomSlurmSettings may not set that key",
                    paths::SLURM_CONF
                ),
            );
        }
    }
    ok("both hooks are installed, and PrologFlags has Alloc")
}

/// `path` as Slurm names it, which knows nothing of `--root`.
fn on_node(cx: &Context, path: &Path) -> String {
    let relative = path.strip_prefix(&cx.settings.root.0).unwrap_or(path);
    Path::new("/").join(relative).display().to_string()
}

/// Whether a setting's `value`, which Slurm gives to glob(3), names the `hook` or the package's own copy.
fn reaches(value: &str, hook: &str) -> bool {
    let pattern = paths::absolute(value).display().to_string();
    (value.starts_with('/') && raw::matches_glob(&pattern, hook)) || value.starts_with(PACKAGED)
}

/// The script in `directory` that runs this program. An admin chooses its name.
fn find_ours(directory: &Path) -> io::Result<Option<PathBuf>> {
    let is_ours = |script: String| script.contains(env!("CARGO_PKG_NAME"));
    let names = file::names(directory)?;
    let mut paths = names.iter().map(|name| directory.join(name));
    Ok(paths.find(|path| file::read_text(path, 1 << 20).is_ok_and(is_ours)))
}
