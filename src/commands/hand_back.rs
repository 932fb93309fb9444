//! `hand-back`: what a package does on removal, because the stock script knows only the checkpoint.

use crate::action::saved_files;
use crate::base::version::Checkpoint;
use crate::config::Settings;
use crate::config::flags::SettingFlags;
use crate::dna;
use crate::error::{Error, Exit, Result};
use crate::mounts::{self, upkeep};
use crate::node::lock::Lock;
use crate::node::log::Log;
use crate::node::{checkpoint, records};
use crate::output;
use crate::shared::trigger;
use crate::slurm::jobs;
use crate::sys::{self, raw};
use crate::tick::recovery::recover;
use crate::tick::rules::record::Phase;

pub fn run(flags: &SettingFlags) -> Result<Exit> {
    let (settings, config_error) = Settings::load_leniently(flags);
    if let Some(error) = config_error {
        output::warn(error);
    }
    // The service would otherwise sleep until its next safety tick.
    if let Err(error) = jobs::forget(&settings, |_| true) {
        output::warn(error);
    }
    end_pause(&settings)?;
    match Lock::take(&settings) {
        Ok(_held) => hand_back(&settings).map(|()| Exit::Success),
        Err(Error::Busy { path: lock, .. }) => {
            output::note(
                "An update is in progress. It goes on, and the hand-back follows when it ends.",
            );
            raw::fork_without_files(|| {
                let _ = nix::unistd::setsid();
                let _ = Lock::wait_for(&settings).and_then(|_held| hand_back(&settings));
            })
            .map_err(Error::local("wait for the lock", &lock))?;
            Ok(Exit::Busy)
        }
        Err(error) => Err(error),
    }
}

fn end_pause(settings: &Settings) -> Result<()> {
    let record = records::pause(settings);
    if let Some(pause) = record
        .load()
        .ok()
        .flatten()
        .filter(|pause| pause.holds_at(sys::now()))
    {
        output::warn(format_args!(
            "this ends a pause, which the stock script does not know of ({pause})"
        ));
    }
    record.remove().map(drop)
}

/// The caller holds the lock.
fn hand_back(settings: &Settings) -> Result<()> {
    let (facts, _damage) = records::load_facts(settings)?;
    if facts.record.attempt.is_none()
        && facts.record.action_group.is_none()
        && !facts.record_damaged
    {
        return Ok(());
    }
    let mut log = Log::open(Some(&settings.log_file), false);
    if facts.unfinished() {
        // This comes first, so that the update is not lost even if the rest fails.
        checkpoint::empty(&settings.checkpoint_file)?;
        log.info("Emptied the checkpoint, so that the stock script repeats the unfinished attempt");
    }
    recover(settings, &mut log)?;
    let (mut facts, _damage) = records::load_facts(settings)?;
    // The attempt is closed, so that a later install trusts whatever checkpoint the stock script has written by then.
    if let Some(attempt) = &mut facts.record.attempt {
        attempt.phase = Phase::Failed;
    }
    records::state(settings).store(&facts.record)?;

    // The stock script's retry would otherwise find no difference to mount.
    if checkpoint::read(settings)? == Checkpoint::Empty
        && let trigger = trigger::read(settings)?
        && let Some(target) = &trigger.version
    {
        let runs_chef = settings.runs_chef(&settings.action());
        if runs_chef {
            let dna = dna::own::read_or_empty(settings);
            let (ledger, mapping) = upkeep::prepare(settings, &facts, &trigger, &dna, &mut log)?;
            facts.record.mounts = ledger;
            records::state(settings).store(&facts.record)?;
            mapping
                .iter()
                .try_for_each(|it| mounts::files::write_mapping(settings, it, &mut log))?;
        }
        saved_files::prepare(settings, &facts, target, None, runs_chef, &mut log)?;
    }
    Ok(())
}
