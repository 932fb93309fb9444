//! `hand-back`: what a package does on removal, because the stock script knows only the checkpoint.

use super::output;
use crate::base::version::Checkpoint;
use crate::config::Settings;
use crate::config::flags::SettingFlags;
use crate::error::{Error, Exit, Result};
use crate::node::lock::Lock;
use crate::node::log::Log;
use crate::node::{checkpoint, records, saved_files};
use crate::policy::node::record::Phase;
use crate::shared::trigger;
use crate::sys::{self, raw};
use crate::tick::recovery::recover;

pub fn run(flags: &SettingFlags) -> Result<Exit> {
    let (settings, config_error) = Settings::load_leniently(flags);
    if let Some(error) = config_error {
        output::warn(error);
    }
    end_pause(&settings)?;
    match Lock::take(&settings) {
        Ok(_held) => hand_back(&settings).map(|()| Exit::Success),
        Err(Error::Busy(lock)) => {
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

fn hand_back(settings: &Settings) -> Result<()> {
    let (mut facts, _damage) = records::load_facts(settings);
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
        saved_files::prepare(settings, &facts, &target, None, &mut log)?;
    }
    Ok(())
}
