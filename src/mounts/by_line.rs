//! The mounts that an attempt makes itself, after Chef, which would rewrite their lines and drop a site's options.

use std::path::PathBuf;

use crate::chef::builtin;
use crate::chef::evidence::Evidence;
use crate::chef::runner::Runner;
use crate::common::context::Context;
use crate::mounts::comparison::Directory;
use crate::mounts::mount_point::Occupant;
use crate::mounts::{inspect, mend, origins, removed_lines, state};
use crate::update::facts::Facts;
use crate::update::ledger::Ledger;

pub struct ByLine {
    ledger: Ledger,
    /// The shallowest first.
    directories: Vec<Directory>,
}

impl ByLine {
    /// Puts back the lines that the action's Chef run has removed and that are wanted. Returns the
    /// directories with a site's line that the run has left empty, whether or not it was complete.
    pub fn put_lines_back(cx: &Context, facts: &Facts, evidence: &Evidence) -> Option<Self> {
        if !evidence.needs_proof || !cx.settings.verify_mounts {
            return None;
        }
        let (ledger, _) = state::ledger_after(cx, facts, evidence);
        let mut all = read_directories(cx, &ledger)?;
        removed_lines::take_stock(cx, facts, &all);
        if removed_lines::put_back(cx, &all, |change| state::log_change(cx, change)) {
            all = read_directories(cx, &ledger)?;
        }
        let memory = removed_lines::load(cx);
        let is_left = |directory: &&Directory| {
            let Some(wanted) = &directory.wanted else {
                return false;
            };
            let is_first = |line| directory.point.lines.first() == Some(line);
            // A line that is still remembered could not be written, and Chef has been kept from its filesystem all the same.
            let is_sites = directory.sites_line(wanted).is_some_and(is_first)
                || memory.sites_entries().any(|it| it == wanted);
            let is_open = ledger.changing.contains(wanted) || ledger.owed.contains(wanted);
            is_sites
                && is_open
                && !directory.is_ignored
                && directory.occupant() == Occupant::Nothing
        };
        let (left, others): (Vec<_>, Vec<_>) = all.iter().partition(is_left);
        let waits_for = |own: &Directory, other: &Directory| {
            let is_above = own.name.starts_with(&other.name);
            other.is_nested_with(own)
                && (other.has_old_mount() || (is_above && other.is_mendable()))
        };
        let is_free = |own: &&Directory| !others.iter().any(|other| waits_for(own, other));
        let directories: Vec<_> = left.into_iter().filter(is_free).cloned().collect();
        (!directories.is_empty()).then_some(Self {
            ledger,
            directories,
        })
    }

    /// A mount that fails stays owed, and holds up only those beneath it.
    pub fn mount(&self, cx: &Context, variables: &[(&str, String)]) {
        let Ok(runner) = builtin::step(
            "sourcing the environment file",
            Runner::new(&cx.settings.root, variables),
        ) else {
            return;
        };
        let mut failed: Vec<&PathBuf> = Vec::new();
        for directory in &self.directories {
            let (name, Some(wanted)) = (&directory.name, &directory.wanted) else {
                continue;
            };
            if failed.iter().any(|above| name.starts_with(above)) {
                continue;
            }
            let step = format!(
                "mounting {}, whose line in /etc/fstab is the site's",
                name.display()
            );
            builtin::say(&step);
            if builtin::step(&step, mend::mount(cx, &runner, directory, wanted)).is_err() {
                failed.push(name);
            } else if let Some(mounted) = read_directories(cx, &self.ledger)
                .iter()
                .flatten()
                .find(|it| it.name == *name)
            {
                origins::note_own(cx, mounted);
            }
        }
    }
}

/// `None` unless all that names a filesystem can be read.
fn read_directories(cx: &Context, ledger: &Ledger) -> Option<Vec<Directory>> {
    let inspection = inspect::inspect(cx, ledger).ok()?;
    inspection
        .problem
        .is_none()
        .then_some(inspection.directories)
}
