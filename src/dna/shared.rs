//! The dna files that the head node writes for an update.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::rules::launch_templates::{self, Template};
use super::rules::{Dna, MAX_BYTES};
use crate::base::format::parse_object;
use crate::base::version::Version;
use crate::config::Settings;
use crate::error::{Error, Result};
use crate::shared::{folder, trigger};
use crate::sys::{atomic, file, worker};

/// The head node writes these files in place and deletes them after a failed update, so a file
/// that is not usable now may be in a moment.
pub enum SharedDna {
    Complete(Dna),
    NotYet(String),
}

impl SharedDna {
    pub fn complete(self) -> Option<Dna> {
        match self {
            Self::Complete(dna) => Some(dna),
            Self::NotYet(_) => None,
        }
    }
}

pub fn extra_path(settings: &Settings) -> PathBuf {
    settings.shared("dna").join("extra.json")
}

pub fn template_path(settings: &Settings, launch_template_id: &str) -> PathBuf {
    settings
        .shared("dna")
        .join(format!("{launch_template_id}-dna.json"))
}

/// The file for the launch template that `own` names.
pub fn read_template(settings: &Settings, own: &Dna, version: &Version) -> Result<SharedDna> {
    match own.launch_template_id() {
        Some(id) => read_version(settings, &template_path(settings, id), version),
        None => Ok(SharedDna::NotYet(
            "this node's dna names no launch template".to_owned(),
        )),
    }
}

/// A file of another version is not yet usable either.
pub fn read_version(settings: &Settings, path: &Path, version: &Version) -> Result<SharedDna> {
    Ok(match read(settings, path)? {
        SharedDna::Complete(dna) if dna.config_version().as_ref() != Some(version) => {
            let found = dna.config_version();
            let found = found.as_ref().map_or("no version", Version::as_str);
            SharedDna::NotYet(format!(
                "{} is stale: it is for {found}, not {version}",
                path.display()
            ))
        }
        other => other,
    })
}

#[derive(Serialize, Deserialize)]
enum Text {
    Read(String),
    Missing(String),
}

pub fn read(settings: &Settings, path: &Path) -> Result<SharedDna> {
    let job = || {
        file::forget_missing_names(path);
        match file::read(path, MAX_BYTES) {
            Ok(Some(content)) => Ok(String::from_utf8(content.bytes)
                .map_or_else(|_| Text::Missing("is not UTF-8".to_owned()), Text::Read)),
            Ok(None) => Ok(Text::Missing("does not exist".to_owned())),
            Err(error) if error.kind() == std::io::ErrorKind::FileTooLarge => Err(error),
            Err(error) => Ok(Text::Missing(format!("cannot be read: {error}"))),
        }
    };
    let problem =
        match worker::run(settings.limit(path), job).map_err(Error::shared("read", path))? {
            Text::Missing(problem) => problem,
            Text::Read(text) if text.trim().is_empty() => "is empty".to_owned(),
            Text::Read(text) => match parse_object(text.as_bytes()) {
                Ok(object) => return Ok(SharedDna::Complete(Dna(object))),
                Err(_) => "is not a complete JSON object".to_owned(),
            },
        };
    Ok(SharedDna::NotYet(format!("{} {problem}", path.display())))
}

/// The launch templates that the head node lists. The inner error says why that list is unusable.
pub fn templates(settings: &Settings) -> Result<Result<Vec<Template>, String>> {
    let path = settings.shared("launch-templates-config.json");
    Ok(match read(settings, &path)? {
        SharedDna::Complete(config) => launch_templates::list(&config.0)
            .map_err(|cause| format!("{}: {cause}", path.display())),
        SharedDna::NotYet(problem) => Err(problem),
    })
}

/// Replaces a file atomically, unless the trigger has moved on from `version`. Returns whether it did.
pub fn replace(settings: &Settings, path: &Path, text: &str, version: &Version) -> Result<bool> {
    let job = || {
        folder::create_in_worker(file::directory_of(path))?;
        let staged = atomic::CONTENDED.stage(path, text.as_bytes())?;
        let is_current = trigger::read_in_worker(&settings.trigger_file)?
            .version
            .as_ref()
            == Some(version);
        is_current
            .then(|| staged.commit())
            .transpose()
            .map(|_| is_current)
    };
    worker::run(settings.limit(path), job).map_err(Error::shared("write", path))
}

/// ParallelCluster keeps this file from the failure of an update until the end of its rollback.
pub fn has_update_failed(settings: &Settings) -> Result<bool> {
    let path = settings.shared("update_failed_marker");
    let job = || {
        file::forget_missing_names(&path);
        path.try_exists()
    };
    worker::run(settings.limit(&path), job).map_err(Error::shared("look for", &path))
}
