//! Which lines of /etc/fstab a node remembers, and when one is put back.
//!
//! The file is the truth. A line is remembered only once an update has removed it, is put back once,
//! and is then forgotten. So nothing that an admin has changed or deleted comes back from here.

use serde::{Deserialize, Serialize};

use crate::common::json::Format;
use crate::common::version::Version;
use crate::mounts::comparison::Directory;
use crate::mounts::fstab::{FstabLine, Line};
use crate::mounts::mount_point::Occupant;
use crate::update::ledger::Entry;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LineMemory {
    format: Format,
    /// From before a Chef run until a tick has looked at what that did.
    exposed: Option<Exposed>,
    removed: Vec<Removed>,
}

/// What a Chef run may remove.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Exposed {
    /// Chef removes the lines of those that the new mapping lacks.
    offered: Vec<Entry>,
    lines: Vec<Line>,
    version: Option<Version>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Removed {
    line: Line,
    /// The version that had it. `None` is the one that the node booted with.
    version: Option<Version>,
}

impl LineMemory {
    pub fn is_empty(&self) -> bool {
        self.exposed.is_none() && self.removed.is_empty()
    }

    /// The entries whose lines had a site's options.
    pub fn sites_entries(&self) -> impl Iterator<Item = &Entry> {
        let lines = self.removed.iter().map(|removed| &removed.line);
        lines
            .filter(|line| line.has_sites_options())
            .map(|line| &line.entry)
    }

    /// Keeps a line that an update removes.
    pub fn remember(&mut self, line: Line, version: Option<&Version>) {
        self.forget(&line.entry);
        self.removed.push(Removed {
            line,
            version: version.cloned(),
        });
    }

    pub fn forget(&mut self, entry: &Entry) {
        self.removed.retain(|removed| removed.line.entry != *entry);
    }

    /// Notes the `lines` as they are before a Chef run that finds the `offered` entries in its mapping.
    pub fn expose(&mut self, offered: Vec<Entry>, lines: Vec<Line>, version: Option<&Version>) {
        lines.iter().for_each(|line| self.forget(&line.entry));
        let version = version.cloned();
        self.exposed = (!lines.is_empty()).then_some(Exposed {
            offered,
            lines,
            version,
        });
    }

    /// Takes in what an admin has made of the exposed lines since. Until Chef `has_begun`, only an admin deletes one.
    pub fn follow_edits(&mut self, file: &[FstabLine], has_begun: bool) {
        let Some(exposed) = &mut self.exposed else {
            return;
        };
        exposed.lines.retain_mut(|line| match find(file, line) {
            Some(found) => {
                line.text.clone_from(&found.text);
                true
            }
            None => has_begun,
        });
    }

    /// Remembers the exposed lines that Chef has removed from the `file`. `wanted` is its new mapping.
    pub fn note_removals(&mut self, file: &[FstabLine], wanted: &[Entry]) {
        let Some(Exposed {
            mut offered,
            lines,
            version,
        }) = self.exposed.take()
        else {
            return;
        };
        offered.retain(|entry| !wanted.contains(entry));
        for line in lines {
            let is_chefs_doing =
                find(file, &line).is_none() && offered.iter().any(|old| takes_along(old, &line));
            if is_chefs_doing && (line.has_sites_options() || wanted.contains(&line.entry)) {
                self.remember(line, version.as_ref());
            }
        }
    }

    /// Forgets the lines that the file has again, and those that no rollback would need.
    pub fn tidy(&mut self, directories: &[Directory], recent: [Option<&Version>; 2]) {
        self.removed
            .retain(|removed| match wanted_at(directories, &removed.line) {
                Some(directory) => !directory.has_line_for(&removed.line.entry),
                None => recent.contains(&removed.version.as_ref()),
            });
    }

    /// The lines to put back now: each one's filesystem is wanted and has no line, and nothing else is mounted there.
    pub fn due<'a>(&self, directories: &'a [Directory]) -> Vec<(&'a Directory, Line)> {
        let due = |Removed { line, .. }: &Removed| {
            let directory = wanted_at(directories, line)?;
            let is_free = directory.occupant() == Occupant::Nothing || directory.has_right_mount();
            (is_free && !directory.is_ignored && !directory.has_line_for(&line.entry))
                .then(|| (directory, line.clone()))
        };
        self.removed.iter().filter_map(due).collect()
    }
}

fn wanted_at<'a>(directories: &'a [Directory], line: &Line) -> Option<&'a Directory> {
    directories
        .iter()
        .find(|directory| directory.wanted.as_ref() == Some(&line.entry))
}

/// The file's line for the same filesystem at the same directory.
fn find<'a>(file: &'a [FstabLine], line: &Line) -> Option<&'a FstabLine> {
    let directory = FstabLine::parse(&line.text)?.directory;
    file.iter()
        .find(|found| found.directory == directory && found.names(&line.entry))
}

/// Whether the cookbook removes `line` when it unmounts `old`. For EFS it removes every line of the
/// directory. For FSx it removes every line that begins with the device, so `/vol1` takes `/vol10` along.
fn takes_along(old: &Entry, line: &Line) -> bool {
    if old.is_efs() {
        return old.directory() == line.entry.directory();
    }
    old.id() == line.entry.id() && line.entry.volume().starts_with(old.volume())
}
