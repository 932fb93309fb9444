//! What an admin has done to a node's /etc/fstab.

use std::collections::{BTreeMap, BTreeSet};

use crate::cluster::Cluster;
use crate::storage::{Kernel, Line, Storage, is_within};

#[derive(Default)]
pub struct Site {
    /// The lines that the admin has written, by directory.
    pub lines: BTreeMap<String, SitesLine>,
    /// The options of those that the admin has since changed or deleted. No two lines have the same.
    pub withdrawn: BTreeSet<String>,
    /// The directories whose lines the admin has deleted, and which nothing has had a reason to write since.
    pub deleted: BTreeSet<String>,
    edits: usize,
}

pub struct SitesLine {
    pub filesystem: String,
    pub options: String,
    /// The versions published since that do not have the filesystem there.
    lacked_by: BTreeSet<usize>,
}

impl Site {
    /// A line outlasts one version without its filesystem, as in a rollback, but not two.
    pub fn note_publish(&mut self, version: usize, storage: &Storage, mapped: &Storage) {
        self.lines.retain(|directory, line| {
            if storage.get(directory) != Some(&line.filesystem) {
                line.lacked_by.insert(version);
            }
            line.lacked_by.len() < 2
        });
        self.deleted
            .retain(|directory| !changes(directory, storage, mapped));
    }

    pub fn forget_deletion(&mut self, directory: &str) {
        self.deleted.remove(directory);
    }

    pub fn forget_lines(&mut self) {
        self.lines.clear();
    }
}

/// Whether the two differ at `directory` or above it.
fn changes(directory: &str, one: &Storage, other: &Storage) -> bool {
    let mut above = one
        .keys()
        .chain(other.keys())
        .filter(|it| is_within(directory, it));
    above.any(|it| one.get(it) != other.get(it))
}

impl Cluster {
    /// The admin writes, with `option`, or deletes the line of a filesystem that the trigger wants, and that the node has in its mapping or its file.
    pub fn edit_line(&mut self, index: usize, directory: &str, option: Option<&str>) {
        let node = &self.nodes[index];
        let (mapped, wanted) = (
            self.storage(&node.truth.mapped),
            &self.versions[self.published().unwrap_or(0)],
        );
        let is_listed = |filesystem: &String| {
            Line::read_all(node.disk())
                .iter()
                .any(|it| it.directory == directory && it.filesystem() == *filesystem)
        };
        let Some(filesystem) = wanted
            .get(directory)
            .filter(|it| Some(*it) == mapped.get(directory) || is_listed(it))
            .cloned()
        else {
            return;
        };
        let is_lasting = !changes(directory, mapped, wanted) && !node.truth.was_killed;
        let (disk, node) = (node.disk().clone(), &mut self.nodes[index]);
        let lines: Vec<_> = Line::read_all(&disk)
            .into_iter()
            .filter(|it| it.directory == directory)
            .collect();
        let mounted = Kernel::read(&disk)
            .at(directory)
            .map(|it| it.filesystem.clone());
        // Where the kernel does not name a filesystem its line does, so no site may list two at one directory.
        let mut named = lines.iter().map(Line::filesystem).chain(mounted.clone());
        if named.any(|it| it != filesystem) || (option.is_none() && lines.is_empty()) {
            return;
        }
        let site = &mut node.truth.site;
        let options = lines.into_iter().map(|it| it.options);
        site.withdrawn
            .extend(options.filter(|it| it.contains("x-edit")));
        site.lines.remove(directory);
        site.deleted.remove(directory);
        Line::edit_all(&disk, |lines| lines.retain(|it| it.directory != directory));
        let mut line = Line::of(directory, &filesystem);
        if let Some(option) = option {
            site.edits += 1;
            line.options = format!("{option},x-edit={},{}", site.edits, line.options);
            let (options, lacked_by) = (line.options.clone(), BTreeSet::new());
            site.lines.insert(
                directory.into(),
                SitesLine {
                    filesystem,
                    options,
                    lacked_by,
                },
            );
            line.clone().enable(&disk);
        } else if mounted.is_some() && is_lasting {
            site.deleted.insert(directory.into());
        }
        // A reboot would now lose the mount.
        if option.is_none() || !line.can_mount() {
            node.truth.drifted.insert(directory.into());
        }
    }
}
