//! `update_gate.json`. Only the head node writes it.

use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::rules::gate::{Gate, MAX_BYTES};
use crate::base::format::parse_object;
use crate::base::time::Timestamp;
use crate::base::version::Trigger;
use crate::config::Settings;
use crate::error::{Error, Result};
use crate::shared::trigger;
use crate::sys::{atomic, file, worker};

#[derive(Serialize, Deserialize)]
pub struct Found {
    /// The error says why the file is unusable.
    gate: Result<Option<(Gate, Timestamp)>, String>,
    /// Read after the gate: the gate of one version is removed only after the next is published.
    pub trigger: Option<Trigger>,
    path: PathBuf,
}

impl Found {
    pub fn gate(&self) -> Result<Option<&Gate>> {
        match &self.gate {
            Ok(found) => Ok(found.as_ref().map(|(gate, _)| gate)),
            Err(cause) => Err(Error::Shared {
                operation: "read the rollout's gate",
                path: self.path.clone(),
                cause: cause.clone(),
            }),
        }
    }

    /// The gate, unless another version has overtaken it.
    pub fn current(&self) -> Result<Option<&Gate>> {
        let is_ahead = |gate: &Gate| {
            self.trigger
                .as_ref()
                .is_some_and(|it| it.is_same_publish(&gate.before))
        };
        Ok(self.gate()?.filter(|gate| self.governs() || is_ahead(gate)))
    }

    /// Whether there is a gate, and it is for the published version.
    pub fn governs(&self) -> bool {
        matches!((&self.gate, &self.trigger), (Ok(Some((gate, written_at))), Some(trigger)) if gate.governs(trigger, *written_at))
    }
}

fn path(settings: &Settings) -> PathBuf {
    settings.shared("update_gate.json")
}

pub fn read(settings: &Settings) -> Result<Found> {
    let path = path(settings);
    let job = || {
        let gate = read_in_worker(&path).map_err(|error| error.to_string());
        Ok(Found {
            gate,
            trigger: trigger::read_in_worker(&settings.trigger_file).ok(),
            path: path.clone(),
        })
    };
    worker::run(settings.limit(&path), job).map_err(Error::shared("read the rollout's gate", &path))
}

fn read_in_worker(path: &Path) -> io::Result<Option<(Gate, Timestamp)>> {
    file::forget_missing_names(path);
    let Some(content) = file::read(path, MAX_BYTES)? else {
        return Ok(None);
    };
    Ok(Some((
        parse_object(&content.bytes)?,
        file::modified_at(&content.metadata).into(),
    )))
}

pub fn write(settings: &Settings, gate: &Gate) -> Result<()> {
    let path = path(settings);
    let job = || atomic::PUBLIC.replace(&path, &serde_json::to_vec(gate)?);
    worker::run(settings.limit(&path), job)
        .map_err(Error::shared("write the rollout's gate", &path))
}

/// Whether there was one.
pub fn remove(settings: &Settings) -> Result<bool> {
    let path = path(settings);
    worker::run(settings.limit(&path), || atomic::remove(&path))
        .map_err(Error::shared("remove the rollout's gate", &path))
}
