//! What must be written before Chef runs, so that it does the work that is left.

use std::cell::LazyCell;
use std::collections::HashSet;

use crate::cluster::dna::Dna;
use crate::cluster::shared_dna::{self, SharedDna};
use crate::common::context::Context;
use crate::common::error::{Error, Result};
use crate::mounts::comparison::Directory;
use crate::mounts::fstab::Line;
use crate::mounts::ledger::{Corrections, Offer};
use crate::mounts::state::{self, Noted};
use crate::mounts::{files, inspect, removed_lines};
use crate::update::facts::Facts;
use crate::update::ledger::{Entry, Ledger, Mapping};

/// Who will run Chef.
#[derive(Clone, Copy, PartialEq)]
pub enum Runs {
    /// It mounts afterwards what Chef is kept from.
    Attempt,
    StockScript,
}

#[derive(Default)]
pub struct Preparation {
    pub ledger: Ledger,
    corrections: Corrections,
    /// What Chef will find in the mapping, and the lines that it may then remove.
    offered: Vec<Entry>,
    exposed: Vec<Line>,
    /// `None` if the mapping file is right as it is, or cannot be made so.
    mapping: Option<Mapping>,
    /// Unprepared, a retry would record the version with its mounts undone. Any other start goes on regardless.
    is_essential: bool,
}

impl Preparation {
    /// This may read the shared dna. It writes nothing.
    pub fn read(cx: &Context, facts: &Facts, own: &Dna, runs: Runs) -> Result<Self> {
        let Noted { ledger, file, .. } = state::note_mapping(cx, facts);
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
        let published =
            LazyCell::new(
                || match shared_dna::read_template(cx, own, facts.target()?) {
                    Ok(SharedDna::Ready(dna)) => Some(dna),
                    Ok(SharedDna::NotYet(_)) | Err(_) => None,
                },
            );
        let stays = |entry: &Entry| published.as_ref().map(|dna| entry.is_in(dna));
        let keeps_lines = runs == Runs::Attempt && cx.settings.verify_mounts;
        let memory = removed_lines::load(cx);
        for entry in memory
            .sites_entries()
            .filter(|entry| keeps_lines && stays(entry) == Some(true))
        {
            this.ledger.expect(entry.clone());
        }
        let directories = match inspect::inspect(cx, &this.ledger) {
            Ok(inspection) => inspection.directories,
            Err(error) => return this.tolerate(cx, error).map(|()| this),
        };
        let has_sites_line = |directory: &Directory, entry: &Entry| {
            let is_remembered =
                !directory.has_line_for(entry) && memory.sites_entries().any(|it| it == entry);
            keeps_lines && (directory.sites_line(entry).is_some() || is_remembered)
        };
        let Offer {
            entries,
            corrections,
        } = this.ledger.offer(&directories, stays, has_sites_line);
        if cx.settings.verify_mounts {
            this.corrections = corrections;
        }
        if keeps_lines {
            let lines = directories.iter().flat_map(first_lines);
            this.exposed = lines
                .filter(|line| !this.corrections.removed.contains(line))
                .collect();
        }
        let offered: HashSet<_> = entries.iter().collect();
        if file.is_none_or(|file| offered != file.entries.iter().collect()) {
            this.mapping = (this.ledger.mapping.clone()).map(|last| Mapping {
                entries: entries.clone(),
                ..last
            });
        }
        this.offered = entries;
        Ok(this)
    }

    /// Removes the stale lines of /etc/fstab, and notes the others, which Chef may remove.
    pub fn write_lines(&self, cx: &Context, facts: &Facts) {
        let version = facts.applied_version();
        state::write_and_log_fstab(cx, &self.corrections, version);
        removed_lines::update(cx, |memory| {
            memory.expose(self.offered.clone(), self.exposed.clone(), version)
        });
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

/// The line that counts for each of the directory's entries.
fn first_lines(directory: &Directory) -> Vec<Line> {
    let mut lines: Vec<Line> = Vec::new();
    for (line, entry) in directory
        .cookbooks_lines()
        .filter(|(line, entry)| line.names(entry))
    {
        if lines.iter().all(|earlier| earlier.entry != *entry) {
            lines.push(Line::new(line, entry));
        }
    }
    lines
}
