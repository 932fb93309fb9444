//! Applies the ledger's rules to the node: before an attempt, after it, and at every look.

use std::cell::LazyCell;
use std::collections::BTreeSet;

use super::files;
use super::rules::comparison::Directory;
use super::rules::ledger::{Corrections, Ledger};
use super::rules::mapping::Mapping;
use super::sight::Sight;
use crate::action::rules::outcome::Proof;
use crate::action::saved_files;
use crate::base::version::Trigger;
use crate::config::Settings;
use crate::dna;
use crate::dna::rules::Dna;
use crate::error::{Error, Result};
use crate::node::log::Log;
use crate::node::{checkpoint, identity, records};
use crate::tick::rules::decision::Facts;

/// The mounts as they are now.
pub struct Review {
    pub ledger: Ledger,
    pub sight: Sight,
}

impl Review {
    /// It writes nothing. `None` where the mounts are not compared.
    pub fn take(
        settings: &Settings,
        facts: &Facts,
        trigger: Option<&Trigger>,
    ) -> Result<Option<Self>> {
        // A debt does not end because Chef's config has gone missing.
        let owes =
            facts.ledger().is_some_and(Ledger::is_open) && settings.action_runs_chef != Some(false);
        if !settings.verify_mounts || !(owes || settings.runs_chef(&settings.action())) {
            return Ok(None);
        }
        let mut ledger = resume(settings, facts);
        let file = files::read_mapping(settings)?;
        let is_file_ours = file.as_ref().is_some_and(|it| it.is_ours);
        file.into_iter().for_each(|it| ledger.note(it));
        let has_moved = |it: &Trigger| {
            it.version.is_some()
                && it.version.as_ref() == facts.finished_version()
                && it.modified_at != ledger.ahead_of
        };
        if ledger.ahead_of.is_some() && trigger.is_some_and(has_moved) {
            ledger.ahead_of = None;
            ledger.complete(&BTreeSet::new(), &[]);
        }
        let sight = Sight::take(settings, &ledger)?;
        ledger.forget_right(&sight.directories);
        if !ledger.is_open() && !is_file_ours && facts.record.running().is_none() {
            ledger = Ledger::default();
        }
        Ok(Some(Self { ledger, sight }))
    }

    /// It reads nothing on shared storage, so it works when that hangs.
    pub fn of_node(settings: &Settings) -> Result<Option<Self>> {
        let (mut facts, _damage) = records::load_facts(settings)?;
        facts.checkpoint = checkpoint::read(settings).unwrap_or_default();
        Self::take(settings, &facts, None)
            .map_err(|error| Error::Mounts(format!("the mounts cannot be checked: {error}")))
    }

    pub fn corrections(&self, settings: &Settings, includes_drift: bool) -> Corrections {
        let region = || {
            dna::own::read_or_empty(settings)
                .region()
                .map(str::to_owned)
        };
        self.ledger
            .corrections(&self.sight.directories, includes_drift, region)
    }
}

/// Returns the ledger, and the mapping file if that must change. The ledger must be stored first,
/// because it then has the only copy of the cookbook's mapping.
pub fn prepare(
    settings: &Settings,
    facts: &Facts,
    trigger: &Trigger,
    own: &Dna,
    log: &mut Log,
) -> Result<(Ledger, Option<Mapping>)> {
    let mut ledger = resume(settings, facts);
    let file = match files::read_mapping(settings) {
        Err(unusable @ Error::Mounts(_)) => {
            log.warning(unusable);
            None
        }
        file => file?,
    };
    file.iter().for_each(|it| ledger.note(it.clone()));
    let booted_with = facts.booted_with(own.config_version().as_ref()).cloned();
    let is_older_than_boot = (trigger.modified_at.zip(identity::booted_at()))
        .is_some_and(|(published, booted)| published < booted.utc());
    let may_be_ahead = ledger.ahead_of == trigger.modified_at
        || (is_older_than_boot && booted_with.is_some() && booted_with != trigger.version);
    ledger.ahead_of = trigger.modified_at.filter(|_| may_be_ahead);

    let sight = match Sight::take(settings, &ledger) {
        // With nothing left over, Chef can start from its own file, as it does under the stock script.
        Err(_) if ledger.changing.is_empty() => return Ok((ledger, None)),
        sight => sight?,
    };
    let published = LazyCell::new(|| {
        dna::shared::read_template(settings, own, trigger.version.as_ref()?)
            .ok()?
            .complete()
    });
    let (entries, corrections) = ledger.offer(&sight.directories, |entry| {
        published.as_ref().is_some_and(|it| entry.is_in(it))
    });
    if settings.verify_mounts {
        for done in files::correct_fstab(settings, &sight, &corrections)? {
            log.info(format_args!("Mounts: {done}"));
        }
        let wanted = sight.directories.iter().filter(|it| it.wanted.is_some());
        ledger.lines_before.extend(
            wanted
                .flat_map(Directory::cookbooks_lines)
                .map(|(line, _)| line.text.clone()),
        );
        ledger.lines_before.sort();
        ledger.lines_before.dedup();
    }
    let is_as_offered = |file: &Mapping| {
        file.entries.len() == entries.len() && entries.iter().all(|it| file.entries.contains(it))
    };
    let stale = ledger
        .mapping
        .clone()
        .filter(|_| !file.as_ref().is_some_and(is_as_offered));
    Ok((ledger, stale.map(|it| Mapping { entries, ..it })))
}

/// Returns the ledger after an attempt, and why its mapping file proves nothing, if it does not.
pub fn conclude(settings: &Settings, facts: &Facts, proof: &Proof) -> (Ledger, Option<String>) {
    let mut ledger = resume(settings, facts);
    if proof.verdict.completed && !settings.verify_mounts {
        return Default::default();
    }
    let problem = match files::read_mapping(settings) {
        Ok(Some(file)) => {
            ledger.note(file);
            None
        }
        Ok(None) => ledger
            .is_open()
            .then(|| format!("{} does not exist", files::mapping_path(settings).display())),
        Err(error) => Some(error.to_string()),
    };
    if let Some(problem) = problem {
        return (
            ledger,
            Some(format!("the mounts cannot be checked: {problem}")),
        );
    }
    if proof.verdict.completed {
        let sight = Sight::take(settings, &ledger).unwrap_or_default();
        ledger.complete(&proof.mounted, &sight.directories);
    }
    (ledger, None)
}

/// Release 0.1 kept copies of the mapping file instead, as does an action that needs no proof.
fn resume(settings: &Settings, facts: &Facts) -> Ledger {
    let mut ledger = facts.ledger().cloned().unwrap_or_default();
    if ledger.mapping.is_none() && facts.finished_version().is_none() {
        let copies = saved_files::copies_of(settings, &files::mapping_path(settings));
        (copies.iter().flat_map(|it| Mapping::parse(it))).for_each(|it| ledger.note(it));
    }
    ledger
}
