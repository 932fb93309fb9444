//! This node's own list of its failures. Nothing here can fail an update.

use serde::{Deserialize, Serialize};

use super::rules::{History, Incident};
use crate::config::Settings;
use crate::node::records::RecordFile;
use crate::sys::{self, atomic};

#[derive(Default, Serialize, Deserialize)]
pub struct OwnFailures {
    #[serde(flatten)]
    pub history: History,
    /// Shared storage lacks some of them, so each tick tries to bring them there.
    pub is_unshared: bool,
}

fn record(settings: &Settings) -> RecordFile<OwnFailures> {
    RecordFile::new(settings, "failures.json", atomic::PUBLIC)
}

pub fn load(settings: &Settings) -> OwnFailures {
    record(settings).load().ok().flatten().unwrap_or_default()
}

/// The result has `entry` even if the disk is too full to store it.
pub fn add(settings: &Settings, entry: Incident) -> OwnFailures {
    let mut failures = load(settings);
    failures.history.add(entry, sys::now());
    failures.is_unshared = true;
    let _ = record(settings).store(&failures);
    failures
}

pub fn mark_shared(settings: &Settings, history: History) {
    let _ = record(settings).store(&OwnFailures {
        history,
        is_unshared: false,
    });
}
