//! The dna files that the head node writes for an update.

use std::path::{Path, PathBuf};

use crate::cluster::dna::{Dna, MAX_BYTES};
use crate::cluster::folder;
use crate::common::context::Context;
use crate::common::error::Result;
use crate::common::json::parse_object;
use crate::common::trigger;
use crate::common::version::Version;
use crate::sys::{atomic, file};

/// The head node writes these files in place and deletes them after a failed update, so one that is
/// not usable now may be in a moment.
pub enum SharedDna {
    Ready(Dna),
    /// With the problem.
    NotYet(String),
}

impl SharedDna {
    pub fn problem(self) -> Option<String> {
        match self {
            Self::Ready(_) => None,
            Self::NotYet(problem) => Some(problem),
        }
    }
}

pub fn extra_path(cx: &Context) -> PathBuf {
    cx.shared("dna").join("extra.json")
}

pub fn template_path(cx: &Context, launch_template_id: &str) -> PathBuf {
    cx.shared("dna")
        .join(format!("{launch_template_id}-dna.json"))
}

/// The file for the launch template that `own` names.
pub fn read_template(cx: &Context, own: &Dna, version: &Version) -> Result<SharedDna> {
    match own.launch_template_id() {
        Some(id) => read_version(cx, &template_path(cx, id), version),
        None => Ok(SharedDna::NotYet(
            "this node's dna names no launch template".to_owned(),
        )),
    }
}

/// A file of another version is not yet usable either.
pub fn read_version(cx: &Context, path: &Path, version: &Version) -> Result<SharedDna> {
    Ok(match read(cx, path)? {
        SharedDna::Ready(dna) if dna.config_version().as_ref() != Some(version) => {
            let found = dna.config_version();
            let found = found.as_ref().map_or("no version", Version::as_str);
            SharedDna::NotYet(format!(
                "{} is stale: it is for {found}, not {version}",
                path.display()
            ))
        }
        found => found,
    })
}

pub fn read(cx: &Context, path: &Path) -> Result<SharedDna> {
    let job = || {
        file::forget_missing_names(path);
        Ok(match file::read(path, MAX_BYTES) {
            Ok(Some(content)) => {
                String::from_utf8(content.bytes).map_err(|_| "is not UTF-8".to_owned())
            }
            Ok(None) => Err("does not exist".to_owned()),
            Err(error) if error.kind() == std::io::ErrorKind::FileTooLarge => return Err(error),
            Err(error) => Err(format!("cannot be read: {error}")),
        })
    };
    let problem = match cx.on_shared("read", path, job)? {
        Err(problem) => problem,
        Ok(text) if text.trim().is_empty() => "is empty".to_owned(),
        Ok(text) => match parse_object(text.as_bytes()) {
            Ok(object) => return Ok(SharedDna::Ready(Dna(object))),
            Err(_) => "is not a complete JSON object".to_owned(),
        },
    };
    Ok(SharedDna::NotYet(format!("{} {problem}", path.display())))
}

/// Replaces a file atomically, unless the trigger has moved on from `version`. Returns whether it did.
pub fn replace(cx: &Context, path: &Path, text: &str, version: &Version) -> Result<bool> {
    cx.on_shared("write", path, || {
        folder::create_in_worker(file::directory_of(path))?;
        let staged = atomic::CONTENDED.like(path).stage(path, text.as_bytes())?;
        let published = trigger::read_in_worker(&cx.settings.trigger_file)?.version;
        if published.as_ref() != Some(version) {
            return Ok(false);
        }
        staged.commit()?;
        Ok(true)
    })
}

/// ParallelCluster keeps this file from the failure of an update until the end of its rollback.
pub fn has_update_failed(cx: &Context) -> Result<bool> {
    let path = cx.shared("update_failed_marker");
    let job = || {
        file::forget_missing_names(&path);
        path.try_exists()
    };
    cx.on_shared("look for", &path, job)
}
