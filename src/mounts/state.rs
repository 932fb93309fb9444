//! Applies the ledger's rules to the node: at every snapshot, before an attempt, and after it.

use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::fmt::Display;

use chrono::{DateTime, Utc};

use crate::chef::evidence::Evidence;
use crate::cluster::dna::{self, Dna};
use crate::cluster::mount::Mount;
use crate::cluster::shared_dna;
use crate::common::context::Context;
use crate::common::error::{Error, Result};
use crate::common::identity;
use crate::mounts::comparison::Directory;
use crate::mounts::entry::Entry;
use crate::mounts::ledger::{Corrections, Ledger};
use crate::mounts::mapping::Mapping;
use crate::mounts::{files, inspect};
use crate::update::facts::{Facts, OwedMounts};
use crate::update::{attempt, checkpoint, saved_files};

/// The mounts as they are now.
pub struct MountState {
    pub ledger: Ledger,
    pub directories: Vec<Directory>,
}

impl MountState {
    /// `None` where the mounts are not compared. The error says why they cannot be.
    pub fn read(cx: &Context, facts: &Facts) -> Result<Option<Self>, String> {
        Self::read_files(cx, facts).map_err(cannot_be_checked)
    }

    /// As `read`, but with nothing from shared storage, so that it works when that hangs.
    pub fn read_without_trigger(cx: &Context) -> Result<Option<Self>> {
        let (mut facts, _damage) = attempt::read_facts(cx)?;
        facts.checkpoint = checkpoint::read(cx).unwrap_or_default();
        Self::read(cx, &facts).map_err(Error::Failed)
    }

    fn read_files(cx: &Context, facts: &Facts) -> Result<Option<Self>> {
        let settings = &cx.settings;
        // A mount stays owed even if Chef's config goes missing.
        let is_open = own_ledger(facts).is_open() && settings.action_runs_chef != Some(false);
        if !settings.verify_mounts || !(is_open || settings.runs_chef(&settings.action())) {
            return Ok(None);
        }
        let mut ledger = resume(cx, facts);
        let file = files::read_mapping(cx)?;
        let is_file_ours = file.as_ref().is_some_and(|file| file.is_ours);
        if let Some(file) = file {
            ledger.note(file);
        }
        if let Some(trigger) = &facts.trigger
            && ledger.ahead_of.is_some()
            && ledger.ahead_of != trigger.modified_at
            && facts.target().is_some()
            && facts.is_settled()
        {
            ledger.ahead_of = None;
            ledger.complete(&BTreeSet::new(), &[]);
        }
        let directories = inspect::directories(cx, &ledger)?;
        ledger.forget_right(&directories);
        if !ledger.is_open() && !is_file_ours && facts.record.running().is_none() {
            ledger = Ledger::default();
        }
        Ok(Some(Self {
            ledger,
            directories,
        }))
    }

    pub fn compare(&self) -> Vec<Mount> {
        self.directories
            .iter()
            .filter_map(Directory::compare)
            .collect()
    }

    pub fn corrections(&self, cx: &Context, includes_drift: bool) -> Corrections {
        let region = || dna::read_or_empty(cx).region().map(str::to_owned);
        self.ledger
            .corrections(&self.directories, includes_drift, region)
    }

    /// Corrects the lines of /etc/fstab that an update has left wrong. Returns the ledger if that, or
    /// the file, has changed. A failure is only logged, so that it holds up no update.
    pub fn write_owed_lines(&self, cx: &Context) -> Option<Ledger> {
        let corrections = self.corrections(cx, false);
        if corrections == Corrections::default() && self.ledger.lines_before.is_empty() {
            return None;
        }
        if let Err(error) = write_and_log_fstab(cx, &corrections) {
            cx.log.warning(error);
            return None;
        }
        Some(Ledger {
            lines_before: Vec::new(),
            ..self.ledger.clone()
        })
    }
}

/// What the node owes, as far as a tick's decision depends on it. Nothing is mended on a file that cannot be read.
pub fn owed(
    cx: &Context,
    facts: &Facts,
    mounts: &Result<Option<MountState>, String>,
) -> OwedMounts {
    let mut owed = match mounts {
        Ok(Some(state)) => state.ledger.owed_mounts(&state.directories),
        Err(problem) if !own_ledger(facts).owed.is_empty() => OwedMounts {
            serious: Some(problem.clone()),
            is_stuck: true,
            is_mendable: false,
        },
        _ => OwedMounts::default(),
    };
    if owed.is_mendable && !cx.settings.mend_mounts {
        (owed.is_mendable, owed.is_stuck) = (false, true);
        if let Some(serious) = &mut owed.serious {
            serious.push_str("; mend_mounts is off, so run `mounts mend`");
        }
    }
    owed
}

/// What must be written before Chef runs, so that it does the work that is left.
pub struct Preparation {
    pub ledger: Ledger,
    corrections: Corrections,
    /// `None` if the mapping file is right as it is.
    mapping: Option<Mapping>,
}

impl Preparation {
    /// This may read the shared dna. It writes nothing.
    pub fn read(cx: &Context, facts: &Facts, own: &Dna) -> Result<Self> {
        let mut ledger = resume(cx, facts);
        let file = match files::read_mapping(cx) {
            Err(unusable @ Error::Failed(_)) => {
                cx.log.warning(unusable);
                None
            }
            file => file?,
        };
        if let Some(file) = &file {
            ledger.note(file.clone());
        }
        ledger.ahead_of = trigger_that_the_boot_was_ahead_of(facts, &ledger, own);

        let directories = match inspect::directories(cx, &ledger) {
            // With nothing left over, Chef can start from its own file, as it does under the stock script.
            Err(_) if ledger.changing.is_empty() => {
                return Ok(Self {
                    ledger,
                    corrections: Corrections::default(),
                    mapping: None,
                });
            }
            directories => directories?,
        };
        let published = LazyCell::new(|| {
            shared_dna::read_template(cx, own, facts.target()?)
                .ok()?
                .complete()
        });
        let stays = |entry: &Entry| published.as_ref().is_some_and(|dna| entry.is_in(dna));
        let (entries, mut corrections) = ledger.offer(&directories, stays);
        if cx.settings.verify_mounts {
            let wanted = directories
                .iter()
                .filter(|directory| directory.wanted.is_some());
            let lines = wanted.flat_map(Directory::cookbooks_lines);
            ledger
                .lines_before
                .extend(lines.map(|(line, _)| line.text.clone()));
            ledger.lines_before.sort();
            ledger.lines_before.dedup();
        } else {
            corrections = Corrections::default();
        }
        let is_as_offered = file.is_some_and(|file| {
            file.entries.len() == entries.len()
                && entries.iter().all(|entry| file.entries.contains(entry))
        });
        let mapping = match &ledger.mapping {
            Some(last) if !is_as_offered => Some(Mapping {
                entries,
                ..last.clone()
            }),
            _ => None,
        };
        Ok(Self {
            ledger,
            corrections,
            mapping,
        })
    }

    pub fn write_fstab(&self, cx: &Context) -> Result<()> {
        write_and_log_fstab(cx, &self.corrections)
    }

    /// The ledger must be stored first, because it then has the only copy of the cookbook's mapping.
    pub fn write_mapping(&self, cx: &Context) -> Result<()> {
        match &self.mapping {
            Some(mapping) => files::write_mapping(cx, mapping),
            None => Ok(()),
        }
    }
}

/// The time of the trigger, if the node may have launched with a newer version than that names.
fn trigger_that_the_boot_was_ahead_of(
    facts: &Facts,
    ledger: &Ledger,
    own: &Dna,
) -> Option<DateTime<Utc>> {
    let published_at = facts.trigger.as_ref()?.modified_at?;
    let in_dna = own.config_version();
    let has_other_version = facts
        .booted_with(in_dna.as_ref())
        .is_some_and(|version| Some(version) != facts.target());
    let is_older_than_boot =
        identity::booted_at().is_some_and(|booted_at| published_at < booted_at.utc());
    (ledger.ahead_of == Some(published_at) || (has_other_version && is_older_than_boot))
        .then_some(published_at)
}

/// The ledger after an attempt that runs Chef, and why its mapping file proves nothing, if it does not.
pub fn ledger_after(cx: &Context, facts: &Facts, evidence: &Evidence) -> (Ledger, Option<String>) {
    if evidence.chef.completed && !cx.settings.verify_mounts {
        return (Ledger::default(), None);
    }
    let mut ledger = resume(cx, facts);
    match files::read_mapping(cx) {
        Ok(Some(file)) => ledger.note(file),
        Ok(None) if ledger.is_open() => {
            let problem = format!("{} does not exist", files::mapping_path(cx).display());
            return (ledger, Some(cannot_be_checked(problem)));
        }
        Ok(None) => {}
        Err(error) => return (ledger, Some(cannot_be_checked(error))),
    }
    if evidence.chef.completed {
        let directories = inspect::directories(cx, &ledger).unwrap_or_default();
        ledger.complete(&evidence.mounted, &directories);
    }
    (ledger, None)
}

fn cannot_be_checked(problem: impl Display) -> String {
    format!("the mounts cannot be checked: {problem}")
}

fn write_and_log_fstab(cx: &Context, corrections: &Corrections) -> Result<()> {
    for done in files::write_fstab(cx, corrections)? {
        cx.log.stop_holding_back();
        cx.log.info(format_args!("Mounts: {done}"));
    }
    Ok(())
}

/// The record's ledger, or an empty one if the stock script has finished a version since that was written.
fn own_ledger(facts: &Facts) -> Ledger {
    let record = &facts.record;
    let is_ours =
        |version| record.attempt.is_none() && record.applied_version.as_ref() == Some(version);
    if facts.finished_version().is_none_or(is_ours) {
        Ledger::from_stored(&record.mounts).unwrap_or_default()
    } else {
        Ledger::default()
    }
}

/// The ledger to go on from. Release 0.1 kept copies of the mapping file instead, as does an action that needs no proof.
fn resume(cx: &Context, facts: &Facts) -> Ledger {
    let mut ledger = own_ledger(facts);
    if ledger.mapping.is_none() && facts.finished_version().is_none() {
        let copies = saved_files::copies_of(cx, &files::mapping_path(cx));
        for mapping in copies.iter().flat_map(|copy| Mapping::parse(copy)) {
            ledger.note(mapping);
        }
    }
    ledger
}
