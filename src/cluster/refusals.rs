//! `update_refusals/`: the fleet's few slots for nodes that a prolog gives up, for each publish.
//!
//! A slot is made with `link`, which is atomic on NFS too, and is never given back.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::{Deserialize, Serialize};

use crate::cluster::{folder, identity};
use crate::common::context::Context;
use crate::common::error::Result;
use crate::common::json::{Format, parse_object};
use crate::common::node_name::NodeName;
use crate::common::trigger::{self, Trigger};
use crate::sys::{atomic, file};

#[derive(PartialEq, Serialize, Deserialize)]
struct Refusal {
    format: Format,
    node: NodeName,
    /// A new instance under the same name needs a slot of its own.
    boot_id: Option<String>,
}

fn directory(cx: &Context) -> PathBuf {
    cx.shared("update_refusals")
}

/// A version cannot be part of a file's name, and a rollback publishes one for the second time.
fn prefix(publish: &Trigger) -> String {
    publish
        .modified_at
        .unwrap_or_default()
        .format("%Y%m%dT%H%M%S%.9fZ-")
        .to_string()
}

fn slots(cx: &Context, publish: &Trigger) -> impl Iterator<Item = PathBuf> {
    let (directory, prefix) = (directory(cx), prefix(publish));
    (1..=cx.settings.max_refusals)
        .map(move |number| directory.join(format!("{prefix}{number}.json")))
}

fn own(cx: &Context) -> Refusal {
    Refusal {
        format: Format,
        node: identity::name(cx),
        boot_id: identity::boot_id(),
    }
}

fn holder(slot: &Path) -> Option<Refusal> {
    parse_object(&file::read_unless_link(slot, 4096).ok()??.bytes).ok()
}

/// Whether a slot is free, or is this boot's already.
pub fn is_one_left(cx: &Context, publish: &Trigger) -> Result<bool> {
    let own = Some(own(cx));
    cx.on_shared("read", &directory(cx), || {
        Ok(slots(cx, publish).any(|slot| !slot.exists() || holder(&slot) == own))
    })
}

/// Whether this boot now has a slot.
pub fn take(cx: &Context, publish: &Trigger) -> Result<bool> {
    let own = Some(own(cx));
    let directory = &directory(cx);
    cx.on_shared("take a slot in", directory, || {
        folder::create_in_worker(directory)?;
        let text = serde_json::to_vec(&own)?;
        for slot in slots(cx, publish) {
            match atomic::CONTENDED.stage(&slot, &text)?.link() {
                // NFS can report an error for a link that it has made, so the file decides.
                Err(error) if holder(&slot) != own => match error.kind() {
                    io::ErrorKind::AlreadyExists => {}
                    _ => return Err(error),
                },
                _ => return tidy_in_worker(cx, publish),
            }
        }
        Ok(false)
    })
}

/// Removes the slots of other publishes.
pub fn tidy(cx: &Context, publish: &Trigger) -> Result<()> {
    let tidy = || tidy_in_worker(cx, publish).map(drop);
    cx.on_shared("tidy", &directory(cx), tidy)
}

/// Returns whether `publish` still stands. If it does not, its slots may have been tidied away and taken twice.
fn tidy_in_worker(cx: &Context, publish: &Trigger) -> io::Result<bool> {
    let files = file::names(&directory(cx))?;
    let stands = trigger::read_in_worker(&cx.settings.trigger_file)?.is_same_publish(publish);
    for file in files
        .iter()
        .filter(|name| stands && !name.contains(&prefix(publish)))
    {
        let _ = fs::remove_file(directory(cx).join(file));
    }
    Ok(stands)
}

pub fn given_up(cx: &Context, publish: &Trigger) -> Result<BTreeSet<NodeName>> {
    let directory = &directory(cx);
    cx.on_shared("read", directory, || {
        let current = file::names(directory)?
            .into_iter()
            .filter(|name| name.starts_with(&prefix(publish)));
        Ok(current
            .filter_map(|name| Some(holder(&directory.join(name))?.node))
            .collect())
    })
}
