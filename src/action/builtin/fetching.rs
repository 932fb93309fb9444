//! Brings this node's dna.json up to the version being applied.

use std::time::{Duration, Instant};

use serde_json::{Map, Value};

use super::say;
use crate::base::time::spoken;
use crate::base::version::Version;
use crate::config::{Settings, paths};
use crate::dna;
use crate::dna::rules::{Dna, MAX_BYTES, REMEDY, deep_merge};
use crate::dna::shared::SharedDna;
use crate::error::Error;
use crate::shared::trigger;
use crate::sys::atomic::{Ownership, Writer};

const LOOK_EVERY: Duration = Duration::from_secs(1);

pub struct Own {
    dna: Dna,
    ownership: Ownership,
}

pub fn read_own(settings: &Settings) -> Result<Own, String> {
    let (dna, ownership) = dna::own::require(settings)?;
    let no_template = || dna::own::unusable(settings, "has no usable cluster.launch_template_id");
    dna.launch_template_id().ok_or_else(no_template)?;
    Ok(Own { dna, ownership })
}

/// Returns the merge of the template's file and `extra.json`, once both are ready.
pub fn wait_for_shared(
    settings: &Settings,
    own: &Own,
    version: &Version,
) -> Result<Map<String, Value>, String> {
    let deadline = Instant::now() + settings.dna_timeout;
    let mut last_reason = String::new();
    loop {
        let found = look(settings, own, version).map_err(|error| error.to_string())?;
        // Read after the dna files, so that `extra.json` is not from an update that has since been published.
        let published = trigger::read(settings)
            .map_err(|error| error.to_string())?
            .version;
        if let Some(other) = published.as_ref().filter(|it| *it != version) {
            return Err(format!("the trigger changed from {version} to {other}"));
        }
        let reason = match found {
            // The head node rewrites the trigger in place.
            _ if published.is_none() => "the trigger is empty".to_owned(),
            SharedDna::Complete(merged) => return Ok(merged.0),
            SharedDna::NotYet(reason) => reason,
        };
        let Some(left) = deadline.checked_duration_since(Instant::now()) else {
            return Err(format!(
                "after {}, {reason}; {REMEDY}",
                spoken(settings.dna_timeout)
            ));
        };
        if reason != last_reason {
            say(format_args!("waiting, because {reason}"));
            last_reason = reason;
        }
        std::thread::sleep(left.min(LOOK_EVERY));
    }
}

fn look(settings: &Settings, own: &Own, version: &Version) -> Result<SharedDna, Error> {
    let mut template = match dna::shared::read_template(settings, &own.dna, version)? {
        SharedDna::Complete(template) => template,
        not_yet => return Ok(not_yet),
    };
    Ok(
        match dna::shared::read(settings, &dna::shared::extra_path(settings))? {
            SharedDna::Complete(extra) => {
                deep_merge(&mut template.0, extra.0);
                SharedDna::Complete(template)
            }
            not_yet => not_yet,
        },
    )
}

pub fn replace_own(
    settings: &Settings,
    own: &Own,
    merged: &Map<String, Value>,
) -> Result<(), Error> {
    let path = settings.root.join(paths::NODE_DNA);
    let replace = || {
        let mut text = serde_json::to_vec_pretty(merged)?;
        text.push(b'\n');
        // A file over the limit is not written, because the next update could not read it.
        crate::sys::file::read_up_to(text.as_slice(), MAX_BYTES)?;
        Writer::keeping(own.ownership).replace_through_links(&path, &text)
    };
    replace().map_err(Error::local("write", &path))
}
