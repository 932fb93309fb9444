//! What a node remembers of its mounts. All else is read from the node when it matters.
//!
//! 1. Entries that differ between one mapping and the next, and those beneath them, join `changing`: [`Ledger::note`].
//! 2. A complete Chef run moves them to `owed`: [`Ledger::complete`].
//! 3. A directory leaves `owed` once it is right: [`Ledger::forget_right`]. Any other difference is drift.
//! 4. Before an attempt, the mapping file is made to describe the node: [`Ledger::offer`].
//! 5. In the directories of both lists, /etc/fstab is corrected at once: [`Ledger::corrections`].

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use crate::cluster::mount::problems;
use crate::common::paths::absolute;
use crate::mounts::comparison::Directory;
use crate::mounts::fstab::Line;
use crate::mounts::mount_point::{MountPoint, Occupant};
use crate::update::facts::OwedMounts;
use crate::update::ledger::{Entry, Ledger, Mapping};

/// What Chef is to find.
#[derive(Default)]
pub struct Offer {
    /// The mapping whose difference from the next is the work that is left.
    pub entries: Vec<Entry>,
    pub corrections: Corrections,
}

/// An edit of /etc/fstab.
#[derive(Debug, Default, PartialEq)]
pub struct Corrections {
    pub removed: Vec<Line>,
    pub added: Vec<String>,
}

impl Corrections {
    /// One sentence for each line.
    pub fn describe(&self) -> Vec<String> {
        let removed = self
            .removed
            .iter()
            .map(|line| format!("remove `{}` from /etc/fstab", line.text));
        let added = self
            .added
            .iter()
            .map(|line| format!("add `{line}` to /etc/fstab"));
        removed.chain(added).collect()
    }
}

impl Ledger {
    pub fn is_open(&self) -> bool {
        !(self.changing.is_empty() && self.owed.is_empty() && self.lines_before.is_empty())
    }

    pub fn wanted(&self) -> &[Entry] {
        self.mapping
            .as_ref()
            .map_or(&[], |mapping| &mapping.entries)
    }

    /// Each directory that an entry names, with nothing known of its mount point.
    pub fn directories(&self, is_ignored: impl Fn(&Path) -> bool) -> Vec<Directory> {
        let mut directories = BTreeMap::new();
        let wanted = self.wanted().iter().map(|entry| (entry, true));
        for (entry, is_wanted) in wanted.chain(
            self.changing
                .iter()
                .chain(&self.owed)
                .map(|entry| (entry, false)),
        ) {
            let directory = directories
                .entry(entry.directory())
                .or_insert_with_key(|name| Directory {
                    name: name.clone(),
                    wanted: is_wanted.then(|| entry.clone()),
                    others: Vec::new(),
                    is_ignored: is_ignored(name),
                    point: MountPoint::default(),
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
            let [old, new] =
                [last, &file].map(|mapping| mapping.entries.iter().collect::<HashSet<_>>());
            let differs = |entry: &&Entry| old.contains(entry) != new.contains(entry);
            let differing: Vec<_> = last
                .entries
                .iter()
                .chain(&file.entries)
                .filter(differs)
                .cloned()
                .collect();
            // A lazy unmount takes the mounts beneath it along, and a new mount covers them.
            let changed = directories_of(&differing);
            let beneath = file
                .entries
                .iter()
                .filter(|entry| lies_beneath(&entry.directory(), &changed));
            join(&mut self.changing, differing.iter().chain(beneath).cloned());
        }
        self.mapping = Some(Mapping {
            is_ours: false,
            ..file
        });
    }

    /// `mounted` has the directories at which the run logged a mount.
    pub fn complete(&mut self, mounted: &BTreeSet<String>, directories: &[Directory]) {
        join(&mut self.owed, std::mem::take(&mut self.changing));
        let mounted: HashSet<_> = mounted.iter().map(|name| absolute(name)).collect();
        let owed = directories_of(&self.owed);
        self.forget(directories, |directory| {
            // The cookbook mounts EFS before it unmounts FSx, and so can undo its own mount.
            let replaces_fsx = directory.wanted.as_ref().is_some_and(Entry::is_efs)
                && !directory.others.iter().all(Entry::is_efs);
            let is_undone_by_chef = replaces_fsx || lies_beneath(&directory.name, &owed);
            // Otherwise a site's script has unmounted it.
            mounted.contains(&directory.name)
                && directory.occupant() == Occupant::Nothing
                && !is_undone_by_chef
        });
    }

    /// Adds an entry that the published version brings back, so that its directory is compared with it.
    pub fn expect(&mut self, entry: Entry) {
        if !self.wanted().contains(&entry) {
            join(&mut self.changing, [entry]);
        }
    }

    /// Brings `listed` up to date.
    pub fn note_listed(&mut self, directories: &[Directory]) {
        if self.changing.is_empty() && self.owed.is_empty() {
            return self.listed.clear();
        }
        let open = &directories_of(&self.changing) | &directories_of(&self.owed);
        let mounted = directories
            .iter()
            .filter(|it| open.contains(&it.name) && it.has_right_mount());
        let is_listed = |directory: &&Directory| {
            directory.line_corrections().1.is_none() || self.is_line_deleted(directory)
        };
        self.listed = mounted
            .filter(is_listed)
            .filter_map(|it| it.wanted.clone())
            .collect();
    }

    fn is_line_deleted(&self, directory: &Directory) -> bool {
        directory
            .wanted
            .as_ref()
            .is_some_and(|wanted| self.listed.contains(wanted))
    }

    /// A directory stays owed while one above it is to be mended, which may unmount or cover it.
    pub fn forget_right(&mut self, directories: &[Directory]) {
        if self.owed.is_empty() {
            return;
        }
        let to_mend = self
            .owed_among(directories)
            .filter(|directory| directory.is_mendable());
        let to_mend = to_mend.map(|directory| directory.name.clone()).collect();
        let listed = directories_of(&self.listed);
        self.forget(directories, |directory| {
            let is_mounted_right = directory.has_right_mount()
                || (directory.wanted.is_none() && !directory.has_old_mount());
            let (stale, unlisted) = directory.line_corrections();
            let is_right = is_mounted_right
                && stale.is_empty()
                && (unlisted.is_none() || listed.contains(&directory.name));
            directory.is_ignored || (is_right && !lies_beneath(&directory.name, &to_mend))
        });
    }

    fn forget(&mut self, directories: &[Directory], is_done: impl Fn(&Directory) -> bool) {
        let done: HashSet<_> = self
            .owed_among(directories)
            .filter(|directory| is_done(directory))
            .map(|directory| &directory.name)
            .collect();
        self.owed.retain(|entry| !done.contains(&entry.directory()));
    }

    /// `stays` says whether the published dna still has an entry, if that dna can be read. Chef is kept from
    /// mounting an entry that `is_spared`, because it would rewrite the line.
    pub fn offer(
        &self,
        directories: &[Directory],
        stays: impl Fn(&Entry) -> Option<bool>,
        is_spared: impl Fn(&Directory, &Entry) -> bool,
    ) -> Offer {
        let (mut offer, changing) = (Offer::default(), directories_of(&self.changing));
        for directory in directories {
            let (wanted, occupant) = (directory.wanted.as_ref(), directory.occupant());
            // Chef unmounts whatever is at the directory of a removed entry, so in doubt only an empty one is safe.
            let may_stay = |entry: &Entry| stays(entry).unwrap_or(occupant == Occupant::Nothing);
            let offered = match occupant {
                _ if directory.is_ignored || directory.has_right_mount() => wanted,
                Occupant::Known(old) if self.changing.contains(old) => Some(old),
                Occupant::Nothing if changing.contains(&directory.name) => {
                    offer
                        .corrections
                        .removed
                        .extend(stale_lines(directory, may_stay));
                    None
                }
                Occupant::Nothing => wanted,
                // Chef also changes the mode of whatever is at the directory of a new entry.
                Occupant::Known(_) | Occupant::Altered(..) | Occupant::Foreign(_) => {
                    wanted.filter(|entry| may_stay(entry))
                }
            };
            let spared = directory.entries().find(|entry| {
                !directory.is_ignored && is_spared(directory, entry) && may_stay(entry)
            });
            offer.entries.extend(offered.cloned());
            offer
                .entries
                .extend(spared.filter(|_| spared != offered).cloned());
        }
        offer
    }

    /// With `includes_drift`, in every directory. `region` is called only for a line that must be written.
    pub fn corrections(
        &self,
        directories: &[Directory],
        includes_drift: bool,
        region: impl Fn() -> Option<String>,
    ) -> Corrections {
        let open = &directories_of(&self.changing) | &directories_of(&self.owed);
        let mut corrections = Corrections::default();
        for directory in directories.iter().filter(|directory| !directory.is_ignored) {
            if includes_drift || open.contains(&directory.name) {
                let (removed, unlisted) = directory.line_corrections();
                corrections.removed.extend(removed);
                let unlisted =
                    unlisted.filter(|_| includes_drift || !self.is_line_deleted(directory));
                corrections
                    .added
                    .extend(unlisted.and_then(|entry| entry.line(region().as_deref())));
            }
        }
        corrections
    }

    pub fn owed_among<'a>(
        &self,
        directories: &'a [Directory],
    ) -> impl Iterator<Item = &'a Directory> + use<'a> {
        let owed = directories_of(&self.owed);
        directories
            .iter()
            .filter(move |directory| owed.contains(&directory.name))
    }

    pub fn owed_mounts(&self, directories: &[Directory]) -> OwedMounts {
        let (mut owed, mut serious, mut extra) = (OwedMounts::default(), Vec::new(), Vec::new());
        for directory in self.owed_among(directories) {
            owed.is_mendable |= directory.is_mendable();
            owed.has_wanted |= directory.wanted.is_some();
            match directory.compare() {
                Some(mount) if mount.status.is_serious() => {
                    owed.is_stuck |= !directory.is_mendable();
                    serious.push(mount);
                }
                Some(mount) if directory.has_old_mount() => extra.push(mount),
                _ => {}
            }
        }
        OwedMounts {
            serious: problems(&serious),
            extra: problems(&extra),
            ..owed
        }
    }
}

/// The lines of an empty directory that would pass for the name of whatever Chef mounts next. A site's
/// line for a filesystem that may stay is not stale.
fn stale_lines(directory: &Directory, may_stay: impl Fn(&Entry) -> bool) -> Vec<Line> {
    let kept = directory
        .entries()
        .find(|entry| directory.sites_line(entry).is_some() && may_stay(entry));
    let stale = directory
        .cookbooks_lines()
        .filter(|(line, _)| kept.is_none_or(|entry| !line.names(entry)));
    stale.map(|(line, entry)| Line::new(line, entry)).collect()
}

fn directories_of(entries: &[Entry]) -> HashSet<PathBuf> {
    entries.iter().map(Entry::directory).collect()
}

pub fn lies_beneath(directory: &Path, others: &HashSet<PathBuf>) -> bool {
    directory
        .ancestors()
        .skip(1)
        .any(|above| others.contains(above))
}

fn join(list: &mut Vec<Entry>, entries: impl IntoIterator<Item = Entry>) {
    let mut known: HashSet<_> = list.iter().cloned().collect();
    list.extend(
        entries
            .into_iter()
            .filter(|entry| known.insert(entry.clone())),
    );
}
