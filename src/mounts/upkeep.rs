//! Brings the ledger of mounts up to date, before an attempt that runs Chef and after it.

use std::collections::BTreeSet;

use super::rules::ledger::{Findings, Ledger};
use super::rules::mapping::{Mapping, same_entries};
use super::rules::table::Tables;
use crate::action::rules::outcome::Proof;
use crate::action::saved_files;
use crate::base::version::Version;
use crate::config::Settings;
use crate::dna;
use crate::dna::rules::Dna;
use crate::error::Result;
use crate::mounts;
use crate::node::log::Log;
use crate::tick::rules::decision::Facts;

/// Returns the ledger, and the mapping file if that must change. The ledger must be stored first,
/// because it then has the only copy of the cookbook's mapping.
pub fn prepare(
    settings: &Settings,
    facts: &Facts,
    target: &Version,
    dna: &Dna,
    log: &mut Log,
) -> Result<(Ledger, Option<Mapping>)> {
    let mut ledger = resume(settings, facts);
    let current = mounts::files::read_mapping(settings)?
        .and_then(|it| it.inspect_err(|cause| log.warning(cause)).ok());
    // An attempt that failed early has changed dna.json, but not the mapping.
    let version = dna
        .config_version()
        .filter(|_| facts.record.attempt.is_none());
    match &current {
        Some(mapping) => ledger.note(mapping.clone(), version, false),
        None if ledger.is_empty() => return Ok((ledger, None)),
        None => {}
    }
    let tables = observe(settings, &mut ledger, &BTreeSet::new())?;
    let targets_dna = ledger.is_open().then(|| {
        dna::shared::read_template(settings, dna, target)
            .ok()?
            .complete()
    });
    let in_dna = targets_dna.flatten().and_then(|dna| dna.filesystems());
    let offered = ledger.offer(target, in_dna.as_deref(), &tables);
    let differs = current.is_none_or(|current| !same_entries(&current.entries, &offered.entries));
    Ok((ledger, differs.then_some(offered)))
}

pub fn rewrite(settings: &Settings, mapping: &Mapping, log: &mut Log) -> Result<()> {
    mounts::files::write_mapping(settings, mapping)?;
    log.info(format_args!(
        "Rewrote {} from the mount table, so that Chef does the work that is left",
        mounts::files::mapping_path(settings).display()
    ));
    Ok(())
}

/// Returns the ledger after an attempt. What cannot be checked counts as undone.
pub fn conclude(
    settings: &Settings,
    facts: &Facts,
    target: &Version,
    proof: &Proof,
) -> (Ledger, Findings) {
    let mut ledger = resume(settings, facts);
    let is_proved = proof.converged_on(target);
    if is_proved && !settings.verify_mounts {
        return Default::default();
    }
    let mut judge = || -> Result<Findings, String> {
        match mounts::files::read_mapping(settings).map_err(|error| error.to_string())? {
            Some(mapping) => {
                ledger.note(mapping?, proof.dna_version.clone(), proof.verdict.completed)
            }
            None if ledger.is_open() => {
                return Err(format!(
                    "{} does not exist",
                    mounts::files::mapping_path(settings).display()
                ));
            }
            None => {}
        }
        let tables = observe(settings, &mut ledger, &proof.reached_mounts)
            .map_err(|error| error.to_string())?;
        Ok(if is_proved {
            ledger.settle(&tables)
        } else {
            Findings::default()
        })
    };
    let findings = judge().unwrap_or_else(|cause| Findings {
        undone: vec![format!("the mounts cannot be checked: {cause}")],
        ..Findings::default()
    });
    (ledger, findings)
}

/// Ends a `mounts` failure once an admin has mounted what Chef skipped. Returns whether the record has changed.
pub fn recheck(settings: &Settings, facts: &mut Facts) -> Result<bool> {
    if !facts.record.mounts.has_missing() {
        return Ok(false);
    }
    let before = facts.record.mounts.clone();
    if settings.verify_mounts && settings.action_runs_chef != Some(false) {
        observe(settings, &mut facts.record.mounts, &BTreeSet::new())?;
    } else {
        facts.record.mounts.forget_missing();
    }
    Ok(facts.record.mounts != before)
}

fn observe(settings: &Settings, ledger: &mut Ledger, reached: &BTreeSet<String>) -> Result<Tables> {
    if ledger.is_empty() {
        return Ok(Tables::default());
    }
    let tables = mounts::files::read_tables(settings)?;
    ledger.observe(&tables, reached);
    Ok(tables)
}

/// Release 0.1 kept copies of the mapping file instead, as does an action that needs no proof.
fn resume(settings: &Settings, facts: &Facts) -> Ledger {
    let mut ledger = facts.ledger().cloned().unwrap_or_default();
    if ledger.is_empty() && facts.finished_version().is_none() {
        for (version, bytes) in
            saved_files::copies_of(settings, &mounts::files::mapping_path(settings))
        {
            if let Ok(mapping) = Mapping::parse(&bytes) {
                ledger.note(mapping, version, false);
            }
        }
    }
    ledger
}
