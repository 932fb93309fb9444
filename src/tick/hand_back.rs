//! Leaves the node fit for the stock script, which knows only the checkpoint.

use super::recovery::recover;
use super::rules::record::Phase;
use crate::action::saved_files;
use crate::base::version::Checkpoint;
use crate::config::Settings;
use crate::dna;
use crate::error::Result;
use crate::mounts::upkeep;
use crate::node::log::Log;
use crate::node::{checkpoint, records};
use crate::shared::trigger;

/// The caller holds the lock.
pub fn hand_back(settings: &Settings) -> Result<()> {
    let (mut facts, _damage) = records::load_facts(settings)?;
    if facts.record.attempt.is_none() && !facts.record_damaged {
        return Ok(());
    }
    let mut log = Log::open(Some(&settings.log_file), false);
    if facts.unfinished() {
        // First, so that the update is not lost even if the rest fails.
        checkpoint::empty(&settings.checkpoint_file)?;
        log.info("Emptied the checkpoint, so that the stock script repeats the unfinished attempt");
    }
    recover(settings, &mut facts, &mut log)?;
    // Closed, so that a later install trusts whatever checkpoint the stock script has written by then.
    if let Some(attempt) = &mut facts.record.attempt {
        attempt.phase = Phase::Failed;
    }
    records::state(settings).store(&facts.record)?;

    // The stock script's retry would otherwise find no difference to mount.
    if checkpoint::read(settings)? == Checkpoint::Empty
        && let Some(target) = trigger::read(settings)?.version
    {
        let runs_chef = settings.runs_chef(&settings.action());
        if runs_chef {
            let dna = dna::own::read_or_empty(settings);
            let (ledger, mapping) = upkeep::prepare(settings, &facts, &target, &dna, &mut log)?;
            facts.record.mounts = ledger;
            records::state(settings).store(&facts.record)?;
            mapping
                .iter()
                .try_for_each(|it| upkeep::rewrite(settings, it, &mut log))?;
        }
        saved_files::prepare(settings, &facts, &target, None, runs_chef, &mut log)?;
    }
    Ok(())
}
