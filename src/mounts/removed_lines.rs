//! Applies the rules of `line_memory` to the node. Nothing here can fail an update.

use crate::common::context::Context;
use crate::common::error::Result;
use crate::common::paths;
use crate::common::records::RecordFile;
use crate::common::version::Version;
use crate::mounts::comparison::Directory;
use crate::mounts::files;
use crate::mounts::fstab::{self, FstabLine, Line};
use crate::mounts::ledger::Corrections;
use crate::mounts::line_memory::LineMemory;
use crate::sys::atomic;
use crate::update::facts::Facts;
use crate::update::ledger::{Entry, Ledger};

/// Only root can read it, because /etc/fstab may be closed to others.
fn record(cx: &Context) -> RecordFile<LineMemory> {
    RecordFile::new(cx, "fstab-lines.json", atomic::PRIVATE)
}

pub fn load(cx: &Context) -> LineMemory {
    record(cx).load_if_usable().unwrap_or_default()
}

/// Stores what `change` makes of the memory, if that differs.
pub fn update(cx: &Context, change: impl FnOnce(&mut LineMemory)) {
    let stored = load(cx);
    let mut memory = stored.clone();
    change(&mut memory);
    let written = if memory == stored {
        Ok(())
    } else if memory.is_empty() {
        record(cx).remove().map(drop)
    } else {
        record(cx).store(&memory)
    };
    written.unwrap_or_else(|error| cx.log.warning(error));
}

pub fn read_fstab(cx: &Context) -> Option<Vec<FstabLine>> {
    let bytes = files::read(&cx.path(paths::FSTAB)).ok()?;
    Some(fstab::parse(&bytes.unwrap_or_default()))
}

/// Notes which lines the last Chef run has removed, and forgets those that are no longer needed. No Chef may be running.
pub fn take_stock(cx: &Context, facts: &Facts, directories: &[Directory]) {
    update(cx, |memory| {
        if !memory.is_empty()
            && let Some(file) = read_fstab(cx)
        {
            let wanted: Vec<_> = directories
                .iter()
                .filter_map(|it| it.wanted.clone())
                .collect();
            memory.note_removals(&file, &wanted);
            memory.tidy(
                directories,
                [
                    facts.applied_version(),
                    facts.record.previous_version.as_ref(),
                ],
            );
        }
    });
}

/// Puts back the lines that are due, and forgets them. Returns whether there was one.
pub fn put_back(cx: &Context, directories: &[Directory], say: impl Fn(String)) -> bool {
    let mut has_written = false;
    for (directory, line) in load(cx).due(directories) {
        match files::insert_into_fstab(cx, &line.text, &directory.point.lines) {
            Ok(()) => {
                update(cx, |memory| memory.forget(&line.entry));
                say(format!("put `{}` back into /etc/fstab", line.text));
                has_written = true;
            }
            Err(error) => say(format!(
                "the line of {} cannot be put back: {error}",
                directory.name.display()
            )),
        }
    }
    has_written
}

/// Applies `corrections` to /etc/fstab, and first remembers the site's lines that they remove from `version`.
pub fn correct_fstab(
    cx: &Context,
    corrections: &Corrections,
    version: Option<&Version>,
) -> Result<()> {
    let sites = corrections
        .removed
        .iter()
        .filter(|line| line.has_sites_options());
    update(cx, |memory| {
        sites.for_each(|line| memory.remember(line.clone(), version))
    });
    files::write_fstab(cx, corrections)
}

/// Takes over the lines that an earlier release has left in the ledger.
pub fn take_over(cx: &Context, facts: &Facts, ledger: &Ledger) {
    let offered: Vec<Entry> = ledger
        .changing
        .iter()
        .chain(&ledger.owed)
        .cloned()
        .collect();
    let line = |text: &String| {
        let line = FstabLine::parse(text)?;
        let mut entries = offered.iter().chain(ledger.wanted());
        let entry =
            entries.find(|entry| line.names(entry) && line.directory == entry.directory())?;
        Some(Line::new(&line, entry))
    };
    let lines = ledger.lines_before.iter().filter_map(line).collect();
    update(cx, |memory| {
        memory.expose(offered.clone(), lines, facts.version_being_left())
    });
}
