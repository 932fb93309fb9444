//! `update_refusals/`: the fleet's few places for nodes that a prolog gives up, for each publish.
//!
//! A place is made with `link`, which is atomic on NFS too, and is never given back.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::base::format::{Format, parse_object};
use crate::base::node_name::NodeName;
use crate::base::version::Trigger;
use crate::config::Settings;
use crate::error::{Error, Result};
use crate::node::identity;
use crate::shared::{folder, trigger};
use crate::sys::{atomic, file, process, worker};

#[derive(PartialEq, Serialize, Deserialize)]
struct Refusal {
    format: Format,
    node: NodeName,
    /// A new instance under the same name needs a place of its own.
    boot_id: Option<String>,
}

fn directory(settings: &Settings) -> PathBuf {
    settings.shared("update_refusals")
}

/// A version cannot be part of a file's name, and a rollback publishes one for the second time.
fn prefix(publish: &Trigger) -> String {
    publish
        .modified_at
        .unwrap_or_default()
        .format("%Y%m%dT%H%M%S%.9fZ-")
        .to_string()
}

fn places(settings: &Settings, publish: &Trigger) -> impl Iterator<Item = PathBuf> {
    let (directory, prefix) = (directory(settings), prefix(publish));
    (1..=settings.max_refusals).map(move |number| directory.join(format!("{prefix}{number}.json")))
}

fn own(settings: &Settings) -> Refusal {
    Refusal {
        format: Format,
        node: identity::name(settings),
        boot_id: process::current_boot().ok(),
    }
}

fn holder(place: &Path) -> Option<Refusal> {
    parse_object(&file::read_unless_link(place, 4096).ok()??.bytes).ok()
}

fn in_worker<T: Serialize + serde::de::DeserializeOwned>(
    settings: &Settings,
    operation: &'static str,
    job: impl FnOnce(&Path) -> io::Result<T>,
) -> Result<T> {
    let directory = directory(settings);
    worker::run(settings.limit(&directory), || job(&directory))
        .map_err(Error::shared(operation, &directory))
}

/// Whether a place is free, or is this boot's already.
pub fn is_one_left(settings: &Settings, publish: &Trigger) -> Result<bool> {
    let own = Some(own(settings));
    in_worker(settings, "read", |_| {
        Ok(places(settings, publish).any(|it| !it.exists() || holder(&it) == own))
    })
}

/// Whether this boot now has a place.
pub fn take(settings: &Settings, publish: &Trigger) -> Result<bool> {
    let own = Some(own(settings));
    in_worker(settings, "take a place in", |directory| {
        folder::create_in_worker(directory)?;
        let text = serde_json::to_vec(&own)?;
        for place in places(settings, publish) {
            match atomic::CONTENDED.stage(&place, &text)?.link() {
                // NFS can report an error for a link that it has made, so the file decides.
                Err(error) if holder(&place) != own => match error.kind() {
                    io::ErrorKind::AlreadyExists => {}
                    _ => return Err(error),
                },
                _ => return tidy_in_worker(settings, directory, publish),
            }
        }
        Ok(false)
    })
}

/// Removes the places of other publishes.
pub fn tidy(settings: &Settings, publish: &Trigger) -> Result<()> {
    in_worker(settings, "tidy", |directory| {
        tidy_in_worker(settings, directory, publish).map(drop)
    })
}

/// Returns whether `publish` still stands. If it does not, its places may have been tidied away and taken twice.
fn tidy_in_worker(settings: &Settings, directory: &Path, publish: &Trigger) -> io::Result<bool> {
    let files = list(directory)?;
    let stands = trigger::read_in_worker(&settings.trigger_file)?.is_same_publish(publish);
    for file in files
        .iter()
        .filter(|it| stands && !it.contains(&prefix(publish)))
    {
        let _ = fs::remove_file(directory.join(file));
    }
    Ok(stands)
}

pub fn given_up(settings: &Settings, publish: &Trigger) -> Result<BTreeSet<NodeName>> {
    in_worker(settings, "read", |directory| {
        let current = list(directory)?
            .into_iter()
            .filter(|it| it.starts_with(&prefix(publish)));
        Ok(current
            .filter_map(|it| Some(holder(&directory.join(it))?.node))
            .collect())
    })
}

fn list(directory: &Path) -> io::Result<Vec<String>> {
    let entries = file::if_present(fs::read_dir(directory))?
        .into_iter()
        .flatten();
    entries
        .map(|it| Ok(it?.file_name().to_string_lossy().into_owned()))
        .collect()
}
