//! What a node remembers of its mounts. All else is read from the node when it matters.
//!
//! 1. Entries that differ between one mapping and the next join `changing`: [`Ledger::note`].
//! 2. A complete Chef run moves them to `owed`: [`Ledger::complete`].
//! 3. A directory leaves `owed` once it is right: [`Ledger::forget_right`]. Any other difference is drift.
//! 4. Before an attempt, the mapping file is made to describe the node: [`Ledger::offer`].
//! 5. In the directories of both lists, /etc/fstab is corrected at once: [`Ledger::corrections`].

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::comparison::{Directory, problems};
use super::entry::{Entry, absolute};
use super::fstab::FstabLine;
use super::mapping::Mapping;
use super::place::{Occupant, Place};

/// Empty on a node whose last Chef run left everything right.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "super::stored::StoredLedger")]
pub struct Ledger {
    /// The last that the cookbook wrote.
    pub mapping: Option<Mapping>,
    pub changing: Vec<Entry>,
    pub owed: Vec<Entry>,
    /// The lines of wanted entries when the attempt began. Removing `/vol1` also removes that of `/vol10`.
    pub lines_before: Vec<String>,
    /// The time of a trigger that this node may have booted ahead of. Until the trigger moves, nothing becomes owed.
    pub ahead_of: Option<DateTime<Utc>>,
}

/// An edit of /etc/fstab.
#[derive(Debug, Default, PartialEq)]
pub struct Corrections {
    pub removed: Vec<usize>,
    pub added: Vec<String>,
}

/// What is owed, as far as a tick's decision depends on it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Debt {
    /// The owed mounts that are missing or wrong.
    pub serious: Option<String>,
    /// No mend will end all of those.
    pub is_stuck: bool,
    /// A mend has something to unmount or to mount.
    pub is_mendable: bool,
}

impl Ledger {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn is_open(&self) -> bool {
        !(self.changing.is_empty() && self.owed.is_empty() && self.lines_before.is_empty())
    }

    fn wanted(&self) -> &[Entry] {
        self.mapping.as_ref().map_or(&[], |it| &it.entries)
    }

    /// Each directory that an entry names, with an empty place.
    pub fn directories(&self, is_ignored: impl Fn(&Path) -> bool) -> Vec<Directory> {
        let mut directories = BTreeMap::new();
        let wanted = self.wanted().iter().map(|it| (it, true));
        for (entry, is_wanted) in
            wanted.chain(self.changing.iter().chain(&self.owed).map(|it| (it, false)))
        {
            let directory = directories
                .entry(entry.directory())
                .or_insert_with_key(|name| Directory {
                    name: name.clone(),
                    wanted: is_wanted.then(|| entry.clone()),
                    others: Vec::new(),
                    is_ignored: is_ignored(name),
                    place: Place::default(),
                });
            directory.others.extend((!is_wanted).then(|| entry.clone()));
        }
        directories.into_values().collect()
    }

    pub fn note(&mut self, file: Mapping) {
        if let Some(last) = &self.mapping {
            if file.is_ours {
                return;
            }
            let (old, new) = (&last.entries, &file.entries);
            let differing = old
                .iter()
                .chain(new)
                .filter(|it| old.contains(it) != new.contains(it));
            join(&mut self.changing, differing.cloned());
        }
        self.mapping = Some(Mapping {
            is_ours: false,
            ..file
        });
    }

    /// `mounted` has the directories at which the run logged a mount.
    pub fn complete(&mut self, mounted: &BTreeSet<String>, directories: &[Directory]) {
        if self.ahead_of.is_some() {
            return;
        }
        join(&mut self.owed, std::mem::take(&mut self.changing));
        for directory in directories {
            // The cookbook mounts EFS before it unmounts FSx, and so can undo its own mount.
            let is_undone_by_chef = directory.wanted.as_ref().is_some_and(Entry::is_efs)
                && !directory.others.iter().all(Entry::is_efs);
            // Otherwise a site's script has unmounted it.
            if mounted.iter().any(|it| absolute(it) == directory.name)
                && directory.occupant() == Occupant::Nothing
                && !is_undone_by_chef
            {
                self.owed.retain(|it| it.directory() != directory.name);
            }
        }
    }

    pub fn forget_right(&mut self, directories: &[Directory]) {
        for directory in directories.iter().filter(|it| !it.others.is_empty()) {
            let is_right = directory.compare().is_none_or(|it| it.status.is_fine())
                && directory.line_corrections() == (Vec::new(), None);
            if is_right || directory.is_ignored {
                self.owed.retain(|it| it.directory() != directory.name);
            }
        }
    }

    /// The mapping whose difference from the next is the work that is left, and the lines that must
    /// go with it. `stays` says whether the published dna still has an entry.
    pub fn offer(
        &self,
        directories: &[Directory],
        mut stays: impl FnMut(&Entry) -> bool,
    ) -> (Vec<Entry>, Corrections) {
        let (mut entries, mut corrections) = (Vec::new(), Corrections::default());
        for directory in directories {
            let wanted = directory.wanted.as_ref();
            let offered = match directory.occupant() {
                _ if directory.is_ignored || directory.has_right_mount() => wanted,
                Occupant::Known(old) if self.changing.contains(old) => Some(old),
                Occupant::Nothing if has(&self.changing, directory) => {
                    // A stale line would pass for the name of whatever Chef mounts next.
                    corrections
                        .removed
                        .extend(directory.cookbooks_lines().map(|(line, _)| line.number));
                    None
                }
                Occupant::Nothing => wanted,
                // Chef unmounts whatever is at the directory of a removed entry, and changes the mode of whatever is at that of a new one.
                _ => wanted.filter(|it| stays(it)),
            };
            entries.extend(offered.cloned());
        }
        (entries, corrections)
    }

    /// With `includes_drift`, in every directory. `region` is called only for a line that must be written.
    pub fn corrections(
        &self,
        directories: &[Directory],
        includes_drift: bool,
        region: impl Fn() -> Option<String>,
    ) -> Corrections {
        let mut corrections = Corrections::default();
        for directory in directories.iter().filter(|it| !it.is_ignored) {
            let is_listed = has(&self.owed, directory)
                || (has(&self.changing, directory) && self.ahead_of.is_none());
            if is_listed || includes_drift {
                let (removed, unlisted) = directory.line_corrections();
                corrections.removed.extend(removed);
                corrections
                    .added
                    .extend(unlisted.and_then(|it| it.line(region().as_deref())));
            } else if let Some(wanted) = &directory.wanted
                && !directory
                    .place
                    .lines
                    .iter()
                    .any(|it| wanted.is_named_by(&it.device))
            {
                let is_its_line = |it: &FstabLine| {
                    it.directory == directory.name && wanted.is_named_by(&it.device)
                };
                let before = self
                    .lines_before
                    .iter()
                    .filter_map(|it| FstabLine::parse(it, 0));
                corrections
                    .added
                    .extend(before.filter(is_its_line).map(|it| it.text));
            }
        }
        corrections
    }

    pub fn owes(&self, directory: &Directory) -> bool {
        has(&self.owed, directory)
    }

    pub fn debt(&self, directories: &[Directory]) -> Debt {
        let owed = || directories.iter().filter(|it| self.owes(it));
        let serious = |it: &Directory| it.compare().filter(|it| it.status.is_serious());
        Debt {
            serious: problems(&owed().filter_map(serious).collect::<Vec<_>>()),
            is_stuck: owed().any(|it| !it.is_mendable() && serious(it).is_some()),
            is_mendable: owed().any(Directory::is_mendable),
        }
    }
}

fn has(list: &[Entry], directory: &Directory) -> bool {
    list.iter().any(|it| it.directory() == directory.name)
}

fn join(list: &mut Vec<Entry>, entries: impl IntoIterator<Item = Entry>) {
    for entry in entries {
        if !list.contains(&entry) {
            list.push(entry);
        }
    }
}
