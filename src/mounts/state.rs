//! Applies the ledger's rules to the node: at every snapshot, before an attempt, and after it.

use std::cell::LazyCell;
use std::fmt::Display;
use std::path::Path;
use std::time::SystemTime;

use crate::chef::evidence::Evidence;
use crate::chef::{adoption, chef_log};
use crate::cluster::dna;
use crate::cluster::mount::MountStatus;
use crate::common::context::Context;
use crate::common::error::{Error, Result};
use crate::common::paths;
use crate::common::version::Version;
use crate::mounts::comparison::Directory;
use crate::mounts::inspect::{self, Inspection};
use crate::mounts::ledger::Corrections;
use crate::mounts::origins::Origins;
use crate::mounts::probe::Compared;
use crate::mounts::{files, removed_lines};
use crate::sys::atomic;
use crate::update::facts::{Facts, OwedMounts};
use crate::update::ledger::{Ledger, Mapping};
use crate::update::{attempt, checkpoint, saved_files};

/// The mounts as they are now.
pub struct MountState {
    pub ledger: Ledger,
    pub inspection: Inspection,
    /// Somebody else's Chef is changing the mounts, so no file may be touched.
    pub is_chef_running: bool,
    /// Why the checkpoint no longer holds, if somebody else's Chef has changed the mapping.
    pub checkpoint_doubt: Option<&'static str>,
    /// The mapping file's content, if nothing is owed and our copy of it is out of date.
    new_copy: Option<Vec<u8>>,
    /// What somebody else's Chef run has shown of the mounts.
    new_origins: Option<Origins>,
}

impl MountState {
    /// As `read`, but with nothing from shared storage, so that it works when that hangs.
    pub fn read_without_trigger(cx: &Context) -> Result<Option<Self>> {
        let (mut facts, _damage) = attempt::read_facts(cx)?;
        facts.checkpoint = checkpoint::read(cx).unwrap_or_default();
        Self::read(cx, &facts).map_err(|error| Error::Failed(cannot_be_checked(error)))
    }

    /// `None` where the mounts are not compared.
    pub fn read(cx: &Context, facts: &Facts) -> Result<Option<Self>> {
        let settings = &cx.settings;
        // A mount stays owed even if Chef's config goes missing.
        let is_open = facts.record.mounts.is_open() && settings.action_runs_chef != Some(false);
        if !settings.verify_mounts || !(is_open || settings.runs_chef()) {
            return Ok(None);
        }
        let Noted {
            mut ledger,
            file,
            mut new_copy,
        } = note_mapping(cx, facts);
        let is_file_ours = file?.is_some_and(|file| file.is_ours);
        let mut inspection = inspect::inspect(cx, &ledger)?;
        let is_foreign_change = !ledger.changing.is_empty() && facts.record.running().is_none();
        let is_chef_running = is_foreign_change
            && chef_log::read_tail(cx)
                .last_run
                .is_some_and(|run| chef_log::is_running(&run));
        let (mut checkpoint_doubt, mut new_origins) = (None, None);
        if is_foreign_change
            && !is_chef_running
            && has_chef_written_mapping(cx)
            && let Some(version) = facts.finished_version()
        {
            checkpoint_doubt = adoption::doubt_checkpoint(cx, version);
            if checkpoint_doubt.is_none()
                && let Some(run) = chef_log::read_tail(cx).own_run()
            {
                let mut origins = Origins::read_for(cx, &inspection.directories);
                if origins.learn(&run.mounts, &inspection.directories) {
                    origins.apply(&mut inspection.directories);
                    new_origins = Some(origins);
                }
                ledger.complete(&run.mounts.mounted, &inspection.directories);
            }
        }
        ledger.note_listed(&inspection.directories);
        ledger.forget_right(&inspection.directories);
        if ledger.is_open() || is_file_ours || facts.record.running().is_some() {
            new_copy = None;
        } else {
            ledger = Ledger::default();
        }
        Ok(Some(Self {
            ledger,
            inspection,
            is_chef_running,
            checkpoint_doubt,
            new_copy,
            new_origins,
        }))
    }

    pub fn compare(&self) -> Vec<Compared<'_>> {
        let mut mounts = Vec::new();
        for directory in &self.inspection.directories {
            if let Some(mount) = directory.compare() {
                let is_mounted = matches!(mount.status, MountStatus::Ok | MountStatus::Fstab);
                mounts.push((mount, is_mounted.then_some(&directory.point)));
            }
        }
        for export in &self.inspection.exports {
            let mount = export.compare();
            let point = (mount.status == MountStatus::Ok).then_some(&export.point);
            mounts.push((mount, point));
        }
        mounts.extend(
            self.inspection
                .unknown_exports
                .clone()
                .map(|mount| (mount, None)),
        );
        mounts
    }

    pub fn corrections(&self, cx: &Context, includes_drift: bool) -> Corrections {
        corrections(
            cx,
            &self.ledger,
            &self.inspection.directories,
            includes_drift,
        )
    }

    /// Stores what a later tick could no longer find out. Call it before the ledger is emptied, which has the last mapping until then.
    pub fn write_copies(&self, cx: &Context) {
        if let Some(origins) = &self.new_origins {
            origins.store(cx);
        }
        let path = files::copy_path(cx);
        if let Some(bytes) = &self.new_copy
            && let Err(error) =
                atomic::create_parents(&path).and_then(|()| atomic::PUBLIC.replace(&path, bytes))
        {
            cx.log.warning(Error::local("write", &path)(error));
        }
    }
}

pub fn corrections(
    cx: &Context,
    ledger: &Ledger,
    directories: &[Directory],
    includes_drift: bool,
) -> Corrections {
    let region = LazyCell::new(|| dna::read_or_empty(cx).region().map(str::to_owned));
    ledger.corrections(directories, includes_drift, || region.clone())
}

/// What the node owes, as far as a tick's decision depends on it.
pub fn owed(
    cx: &Context,
    facts: &Facts,
    mounts: &Result<Option<MountState>, String>,
) -> OwedMounts {
    let state = match mounts {
        Ok(Some(state)) => state,
        Err(problem) if !facts.record.mounts.owed.is_empty() => {
            return OwedMounts {
                serious: Some(problem.clone()),
                is_stuck: true,
                ..OwedMounts::default()
            };
        }
        _ => return OwedMounts::default(),
    };
    let mut owed = state.ledger.owed_mounts(&state.inspection.directories);
    let obstacle = match &state.inspection.problem {
        Some(problem) => Some(problem.as_str()),
        None => (!cx.settings.mend_mounts).then_some("mend_mounts is off, so run `mounts mend`"),
    };
    if owed.is_mendable
        && let Some(obstacle) = obstacle
    {
        (owed.is_mendable, owed.is_stuck) = (false, true);
        for text in [&mut owed.serious, &mut owed.extra].into_iter().flatten() {
            *text += &format!("; {obstacle}");
        }
    }
    owed
}

/// The ledger after an attempt that runs Chef, and why its mapping file proves nothing, if it does not.
pub fn ledger_after(cx: &Context, facts: &Facts, evidence: &Evidence) -> (Ledger, Option<String>) {
    if evidence.chef.completed && !cx.settings.verify_mounts {
        return (Ledger::default(), None);
    }
    let Noted {
        mut ledger, file, ..
    } = note_mapping(cx, facts);
    match file {
        Ok(None) if ledger.is_open() => {
            let problem = format!(
                "{} does not exist",
                cx.path(paths::STORAGE_MAPPING).display()
            );
            return (ledger, Some(cannot_be_checked(problem)));
        }
        Err(error) => return (ledger, Some(cannot_be_checked(error))),
        Ok(_) => {}
    }
    if evidence.chef.completed {
        let inspection = inspect::inspect(cx, &ledger).unwrap_or_default();
        ledger.complete(&evidence.mounts.mounted, &inspection.directories);
    }
    (ledger, None)
}

/// A mapping that is newer than Chef's log was edited by hand.
fn has_chef_written_mapping(cx: &Context) -> bool {
    written_at(&cx.path(paths::STORAGE_MAPPING)) <= written_at(&cx.path(paths::CHEF_LOG))
}

/// The last mapping that is known is in the record or in our copy. Each Chef run renews the cookbook's copy.
fn has_chef_run_since_last_look(cx: &Context) -> bool {
    let last_look =
        written_at(&attempt::record_file(cx).path).max(written_at(&files::copy_path(cx)));
    written_at(&cx.path(paths::PREVIOUS_STORAGE_MAPPING)) > last_look
}

fn written_at(path: &Path) -> Option<SystemTime> {
    path.metadata().ok()?.modified().ok()
}

pub fn cannot_be_checked(problem: impl Display) -> String {
    format!("the mounts cannot be checked: {problem}")
}

/// Returns whether it has changed the file. A failure is only logged, so that it holds up no update.
/// `version` is the one that had the lines which go.
pub fn write_and_log_fstab(
    cx: &Context,
    corrections: &Corrections,
    version: Option<&Version>,
) -> bool {
    if *corrections == Corrections::default() {
        return false;
    }
    if let Err(error) = removed_lines::correct_fstab(cx, corrections, version) {
        cx.log.warning(error);
        return false;
    }
    corrections
        .describe()
        .into_iter()
        .for_each(|done| log_change(cx, done));
    true
}

pub fn log_change(cx: &Context, change: String) {
    cx.log.stop_holding_back();
    cx.log.info(format_args!("Mounts: {change}"));
}

pub struct Noted {
    pub ledger: Ledger,
    /// The mapping file, if it exists.
    pub file: Result<Option<Mapping>>,
    /// Its content, unless our copy has the same.
    new_copy: Option<Vec<u8>>,
}

/// Reads the mapping file, and notes in the ledger how it differs from the last one that is known.
pub fn note_mapping(cx: &Context, facts: &Facts) -> Noted {
    let (mut ledger, path) = (facts.record.mounts.clone(), cx.path(paths::STORAGE_MAPPING));
    let copy = files::read(&files::copy_path(cx)).unwrap_or_default();
    let bytes = files::read(&path);
    let is_copied = bytes
        .as_ref()
        .is_ok_and(|bytes| *bytes == copy && copy.is_some());
    if ledger.mapping.is_none() && !(is_copied && facts.finished_version().is_some()) {
        for earlier in earlier_mappings(cx, facts, copy)
            .iter()
            .flat_map(|bytes| Mapping::parse(bytes))
        {
            ledger.note(earlier);
        }
    }
    let bytes = match bytes {
        Ok(bytes) => bytes,
        Err(error) => {
            return Noted {
                ledger,
                file: Err(error),
                new_copy: None,
            };
        }
    };
    let unusable = |cause| {
        Error::Failed(format!(
            "{} is not a storage mapping: {cause}",
            path.display()
        ))
    };
    let file = bytes
        .as_deref()
        .map(Mapping::parse)
        .transpose()
        .map_err(unusable);
    if let Ok(Some(file)) = &file {
        // Chef may have run twice since the last look, and the first run may have changed the mounts.
        let has_changed =
            (ledger.mapping.as_ref()).is_some_and(|last| last.entries != file.entries);
        if has_changed
            && !file.is_ours
            && has_chef_run_since_last_look(cx)
            && let Some(Ok(between)) = cookbooks_copy(cx).as_deref().map(Mapping::parse)
        {
            ledger.note(between);
        }
        ledger.note(file.clone());
    }
    Noted {
        ledger,
        file,
        new_copy: if is_copied { None } else { bytes },
    }
}

/// What the mapping has been, the oldest first, on a node whose ledger has none.
fn earlier_mappings(cx: &Context, facts: &Facts, copy: Option<Vec<u8>>) -> Vec<Vec<u8>> {
    // An action that needs no proof keeps copies of the file, as release 0.1 did for every action.
    if facts.finished_version().is_none() {
        let saved = saved_files::copies_of(cx, &cx.path(paths::STORAGE_MAPPING));
        if !saved.is_empty() {
            return saved;
        }
    }
    let is_last_run_foreign = facts.is_new_node()
        || facts.checkpoint_doubt.is_some()
        || facts.foreign_version().is_some();
    if copy.is_none() && is_last_run_foreign && chef_log::read_tail(cx).own_run().is_some() {
        return cookbooks_copy(cx).into_iter().collect();
    }
    copy.into_iter().collect()
}

/// The mapping as Chef's last run found it.
fn cookbooks_copy(cx: &Context) -> Option<Vec<u8>> {
    files::read(&cx.path(paths::PREVIOUS_STORAGE_MAPPING)).unwrap_or_default()
}
