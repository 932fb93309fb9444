//! What must be written before Chef runs, so that it does the work that is left.

use std::cell::LazyCell;
use std::collections::HashSet;
use std::path::PathBuf;

use chrono::{DateTime, Utc};

use crate::cluster::dna::{self, Dna};
use crate::cluster::{identity, shared_dna};
use crate::common::context::Context;
use crate::common::error::{Error, Result};
use crate::mounts::comparison::Directory;
use crate::mounts::ledger::{Corrections, Offer};
use crate::mounts::state::{self, Noted};
use crate::mounts::{by_line, files, inspect};
use crate::update::facts::Facts;
use crate::update::ledger::{Entry, Ledger, Mapping};

#[derive(Default)]
pub struct Preparation {
    pub ledger: Ledger,
    pub corrections: Corrections,
    /// The mount points that the attempt mounts before Chef runs.
    pub by_line: Vec<PathBuf>,
    /// `None` if the mapping file is right as it is, or cannot be made so.
    mapping: Option<Mapping>,
    /// Unprepared, a retry would record the version with its mounts undone. Any other start goes on regardless.
    is_essential: bool,
}

impl Preparation {
    /// This may read the shared dna. It writes nothing.
    pub fn read(cx: &Context, facts: &Facts, own: &Dna) -> Result<Self> {
        let Noted {
            mut ledger, file, ..
        } = state::note_mapping(cx, facts);
        ledger.ahead_of = trigger_that_the_launch_was_ahead_of(cx, facts, &ledger);
        let is_retry = facts
            .target()
            .is_some_and(|version| facts.attempt_at(version).is_some());
        let mut this = Self {
            is_essential: is_retry && !ledger.changing.is_empty(),
            ledger,
            ..Self::default()
        };
        // The ledger's mapping replaces a file that cannot be used.
        let file = file
            .inspect_err(|error| cx.log.warning(error))
            .unwrap_or_default();
        let directories = match inspect::inspect(cx, &this.ledger) {
            Ok(inspection) => inspection.directories,
            Err(error) => return this.tolerate(cx, error).map(|()| this),
        };

        let published = LazyCell::new(|| {
            shared_dna::read_template(cx, own, facts.target()?)
                .ok()?
                .ok()
        });
        let stays = |entry: &Entry| published.as_ref().map(|dna| entry.is_in(dna));
        let Offer {
            entries,
            corrections,
            by_line,
        } = this.ledger.offer(&directories, stays);
        this.by_line = by_line::mountable(cx, &directories, &by_line);
        if cx.settings.verify_mounts {
            let wanted = directories
                .iter()
                .filter(|directory| directory.wanted.is_some());
            let lines = wanted
                .flat_map(Directory::cookbooks_lines)
                .map(|(line, _)| line.text.clone());
            this.ledger.lines_before.extend(lines);
            this.ledger.lines_before.sort();
            this.ledger.lines_before.dedup();
            this.corrections = corrections;
        }
        let offered: HashSet<_> = entries.iter().collect();
        if file.is_none_or(|file| offered != file.entries.iter().collect()) {
            this.mapping = this
                .ledger
                .mapping
                .clone()
                .map(|last| Mapping { entries, ..last });
        }
        Ok(this)
    }

    /// Overwrites the cookbook's mapping with what is really mounted.
    ///
    /// Call it only after the ledger is stored, because that then has the only copy of the original.
    pub fn write_mapping(&self, cx: &Context) -> Result<()> {
        match &self.mapping {
            Some(mapping) => {
                files::write_mapping(cx, mapping).or_else(|error| self.tolerate(cx, error))
            }
            None => Ok(()),
        }
    }

    fn tolerate(&self, cx: &Context, error: Error) -> Result<()> {
        if self.is_essential {
            return Err(error);
        }
        cx.log.warning(error);
        Ok(())
    }
}

/// The time of the trigger, if the node may have launched with a newer version than that names.
/// A reboot is no launch: the dna is then older than the boot.
fn trigger_that_the_launch_was_ahead_of(
    cx: &Context,
    facts: &Facts,
    ledger: &Ledger,
) -> Option<DateTime<Utc>> {
    let published_at = facts.published_at()?;
    let has_other_version = facts
        .boot_version_in_force()
        .is_some_and(|version| Some(version) != facts.target());
    let launched_at = identity::booted_at().min(dna::written_at(cx));
    let is_older_than_launch =
        launched_at.is_some_and(|launched_at| published_at < launched_at.utc());
    (ledger.ahead_of == Some(published_at) || (has_other_version && is_older_than_launch))
        .then_some(published_at)
}
