//! What a node remembers of its mounts from one attempt to the next.

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::mapping::{Entry, Mapping, absolute, same_entries};
use super::table::{Occupant, Row, Tables, has_aws_id};
use crate::base::text::shorten;
use crate::base::version::Version;

const REMEMBERED_MAPPINGS: usize = 8;

/// Empty on a node whose last Chef run left everything right.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ledger {
    /// The mappings that the cookbook wrote, the newest last.
    seen: Vec<Seen>,
    other_sections: Map<String, Value>,
    /// What differs between the mappings since the last complete Chef run. An admin may have
    /// unmounted any other entry on purpose.
    in_play: Vec<Entry>,
    /// The mapping file as the latest attempt's Chef run found it.
    offered: Vec<Entry>,
    /// Mounted, but without a line in /etc/fstab, which may be all that would name the filesystem.
    unlisted: Vec<Entry>,
    /// The opposite: lines of /etc/fstab whose filesystem is not the one at their directory.
    unused_lines: Vec<Row>,
    /// What a complete Chef run did not mount, and did not unmount. Neither is offered to it again.
    missing: Vec<Entry>,
    left_behind: Vec<Entry>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Seen {
    version: Option<Version>,
    entries: Vec<Entry>,
}

#[derive(Default)]
pub struct Findings {
    /// What is wrong although Chef was not asked to change it, so that a retry will mend it.
    pub undone: Vec<String>,
    pub warnings: Vec<String>,
}

impl Ledger {
    pub fn is_empty(&self) -> bool {
        self.seen.is_empty()
    }

    /// Whether anything depends on the mount table.
    pub fn is_open(&self) -> bool {
        !(self.in_play.is_empty() && self.missing.is_empty() && self.left_behind.is_empty())
    }

    /// Takes note of the mapping file. `is_fresh` says that a Chef run of `version` has written it,
    /// which is otherwise taken to be so only if it has changed.
    pub fn note(&mut self, mapping: Mapping, version: Option<Version>, is_fresh: bool) {
        if let Some(Seen { entries: last, .. }) = self.seen.last() {
            if mapping.is_ours || (!is_fresh && same_entries(last, &mapping.entries)) {
                return;
            }
            let removed: Vec<_> = last
                .iter()
                .filter(|it| !mapping.entries.contains(it))
                .collect();
            let added = mapping.entries.iter().filter(|it| !last.contains(it));
            // The cookbook unmounts whatever it finds at the directory of a removed entry.
            let in_the_way = (self.left_behind.iter())
                .filter(|left| removed.iter().any(|it| it.directory() == left.directory()));
            for entry in added.chain(in_the_way).chain(removed.iter().copied()) {
                add(&mut self.in_play, entry);
            }
        }
        self.seen.retain(|seen| seen.version != version);
        self.seen
            .drain(..self.seen.len().saturating_sub(REMEMBERED_MAPPINGS - 1));
        self.seen.push(Seen {
            version,
            entries: mapping.entries,
        });
        self.other_sections = mapping.other_sections;
    }

    /// Takes note of the mount table. Chef has just got as far as mounting at the `reached` directories.
    pub fn observe(&mut self, tables: &Tables, reached: &BTreeSet<String>) {
        let replaced = kept(self.latest(), |new| {
            let is_cleared_first = |old: &Entry| {
                old.directory() == new.directory()
                    && old != new
                    && old.is_unmounted_before_mounting(new)
            };
            reached.iter().any(|it| absolute(it) == new.directory())
                && self.offered.iter().any(is_cleared_first)
        });
        self.unlisted.retain(|old| {
            !replaced
                .iter()
                .any(|new| new.directory() == old.directory())
        });
        // Where Chef found the directory taken, it has added a line and mounted nothing.
        let untouched = kept(&self.unlisted, |it| {
            self.in_play.contains(it) && !self.offered.contains(it)
        });
        for entry in replaced.iter().chain(&untouched) {
            let at_its_directory = |line: &Row| line.directory == entry.directory();
            self.unused_lines.retain(|line| !at_its_directory(line));
            let others = tables
                .fstab
                .iter()
                .filter(|line| at_its_directory(line) && !entry.is_named_by(&line.device));
            self.unused_lines.extend(others.cloned());
        }
        let mut unlisted = Vec::new();
        for entry in self
            .known()
            .filter(|it| self.is_occupant(it, tables) && !tables.lists(it))
        {
            add(&mut unlisted, entry);
        }
        let is_unused = |line: &&Row| match tables.occupant(
            &line.directory,
            self.known(),
            &self.unused_lines,
        ) {
            Occupant::Nothing => has_aws_id(&line.device),
            Occupant::Known(entry) => !entry.is_named_by(&line.device),
            Occupant::Foreign => self.unused_lines.contains(line),
        };
        self.unused_lines = tables.fstab.iter().filter(is_unused).cloned().collect();
        self.unlisted = unlisted;
        self.missing = kept(&self.missing, |it| !self.is_mounted(it, tables));
        self.left_behind = kept(&self.left_behind, |it| self.is_occupant(it, tables));
    }

    /// The mapping whose difference from the target's is the work that is really left.
    /// `in_dna` is the target's filesystems and directories, if its dna file could be read.
    pub fn offer(
        &mut self,
        target: &Version,
        in_dna: Option<&[(String, PathBuf)]>,
        tables: &Tables,
    ) -> Mapping {
        let seen = self
            .seen
            .iter()
            .find(|seen| seen.version.as_ref() == Some(target));
        let is_certain = seen.is_some() || in_dna.is_some();
        let is_wanted = |entry: &Entry| match (seen, in_dna) {
            (Some(seen), _) => seen.entries.contains(entry),
            (None, Some(wanted)) => wanted.contains(&(entry.id().to_owned(), entry.directory())),
            // If this guess is wrong, `settle` finds the work undone, and the retry knows better.
            (None, None) => self.latest().contains(entry),
        };
        let belongs = |entry: &Entry| {
            let occupant = self.occupant(entry, tables);
            if !self.in_play.contains(entry) {
                // Were a missing entry no longer wanted, the cookbook would unmount what is there instead.
                return match occupant {
                    Occupant::Known(other) if other != entry => {
                        is_certain && (is_wanted(entry) || !is_wanted(other))
                    }
                    Occupant::Nothing if self.missing.contains(entry) => is_wanted(entry),
                    _ => true,
                };
            }
            match occupant {
                Occupant::Known(it) if it == entry => {
                    !(is_certain && is_wanted(entry)) || tables.lists(entry)
                }
                Occupant::Nothing => !is_wanted(entry) && tables.lists(entry),
                _ => false,
            }
        };
        let mut entries = Vec::new();
        for entry in self
            .latest()
            .iter()
            .chain(&self.in_play)
            .filter(|it| belongs(it))
        {
            add(&mut entries, entry);
        }
        self.offered = entries.clone();
        Mapping {
            entries,
            other_sections: self.other_sections.clone(),
            is_ours: true,
        }
    }

    /// Judges the mounts after a complete Chef run of the target, whose mapping is the latest.
    pub fn settle(&mut self, tables: &Tables) -> Findings {
        let wanted = self.latest().to_vec();
        let (mut findings, mut next) = (Findings::default(), self.clone());
        let mut retried = Vec::new();
        for entry in &self.in_play {
            let (id, directory, is_wanted) =
                (entry.id(), entry.directory(), wanted.contains(entry));
            let shown = directory.display();
            let mut was_asked = if is_wanted {
                !self.offered.contains(entry) || self.missing.contains(entry)
            } else {
                (self.offered.iter()).any(|it| it.directory() == directory && !wanted.contains(it))
            };
            let (problem, lasting) = match (
                is_wanted,
                self.is_mounted(entry, tables),
                tables.lists(entry),
            ) {
                (true, true, true) | (false, false, false) => continue,
                (false, ..) if wanted.iter().any(|it| it.is_same_mount(entry)) => continue,
                (true, false, _) => (
                    format!("{id} is not mounted at {shown}"),
                    Some(&mut next.missing),
                ),
                (false, true, _) => (
                    format!("{id} is still mounted at {shown}"),
                    Some(&mut next.left_behind),
                ),
                (true, true, false) => {
                    (format!("/etc/fstab has no line for {id} at {shown}"), None)
                }
                (false, false, true) => {
                    // The cookbook cannot remove the line without unmounting what is there now.
                    was_asked |= self.occupant(entry, tables) != Occupant::Nothing;
                    (
                        format!("/etc/fstab still has a line for {id} at {shown}"),
                        None,
                    )
                }
            };
            if was_asked {
                lasting.into_iter().for_each(|list| add(list, entry));
                findings.warnings.push(problem);
            } else {
                retried.push(directory);
                findings.undone.push(problem);
            }
        }
        next.in_play.retain(|it| retried.contains(&it.directory()));
        next.missing.retain(|it| wanted.contains(it));
        next.left_behind.retain(|it| !wanted.contains(it));
        // A stale line would later pass for the name of whatever is mounted at its directory.
        let has_stale_line = (next.unused_lines.iter())
            .any(|line| !wanted.iter().any(|it| it.is_named_by(&line.device)));
        *self = if next.is_open() || has_stale_line {
            next
        } else {
            Self::default()
        };
        findings
    }

    /// The cause and the remedy, while a mount that Chef skipped is missing.
    pub fn missing(&self) -> Option<String> {
        let named = |entry: &Entry| format!("{} ({})", entry.directory().display(), entry.id());
        let names = self
            .missing
            .iter()
            .map(named)
            .reduce(|a, b| a + ", " + &b)?;
        let names = shorten(&names, 800);
        Some(format!(
            "Chef finished without mounting {names}; mount it and list it in /etc/fstab, or let the node be replaced"
        ))
    }

    pub fn has_missing(&self) -> bool {
        !self.missing.is_empty()
    }

    pub fn forget_missing(&mut self) {
        self.missing.clear();
    }

    fn latest(&self) -> &[Entry] {
        self.seen.last().map_or(&[], |seen| &seen.entries)
    }

    /// Every entry, those first that a mount without a name is likeliest to be.
    fn known(&self) -> impl Iterator<Item = &Entry> {
        let seen = self.seen.iter().rev().flat_map(|seen| &seen.entries);
        (self.unlisted.iter().chain(seen))
            .chain(&self.in_play)
            .chain(&self.left_behind)
    }

    fn occupant(&self, entry: &Entry, tables: &Tables) -> Occupant<'_> {
        tables.occupant(&entry.directory(), self.known(), &self.unused_lines)
    }

    fn is_occupant(&self, entry: &Entry, tables: &Tables) -> bool {
        self.occupant(entry, tables) == Occupant::Known(entry)
    }

    fn is_mounted(&self, entry: &Entry, tables: &Tables) -> bool {
        matches!(self.occupant(entry, tables), Occupant::Known(it) if it.is_same_mount(entry))
    }
}

fn add(list: &mut Vec<Entry>, entry: &Entry) {
    if !list.contains(entry) {
        list.push(entry.clone());
    }
}

fn kept(list: &[Entry], keep: impl Fn(&Entry) -> bool) -> Vec<Entry> {
    list.iter().filter(|it| keep(it)).cloned().collect()
}
