//! `hand-back`: what a package does on removal, because the stock script knows only the checkpoint.

use crate::cluster::dna;
use crate::common::context::Context;
use crate::common::error::{Error, Exit, Result};
use crate::common::flags::SettingFlags;
use crate::common::lock::Lock;
use crate::common::settings::Settings;
use crate::common::{output, trigger};
use crate::jobs;
use crate::mounts::preparation::{Preparation, Runs};
use crate::node::tick::closing;
use crate::sys::raw;
use crate::update::attempt;
use crate::update::checkpoint::{self, Checkpoint};
use crate::update::record::Phase;
use crate::update::saved_files::Restoration;

pub fn run(flags: &SettingFlags) -> Result<Exit> {
    let (settings, config_error) = Settings::load_leniently(flags);
    let cx = &Context::new(settings);
    if let Some(error) = config_error {
        output::warn(error);
    }
    // The service would otherwise sleep until its next heartbeat.
    if let Err(error) = jobs::forget(cx, |_| true) {
        output::warn(error);
    }
    if let Some(pause) = attempt::read_pause(cx)? {
        output::warn(format_args!(
            "this ends a pause, which the stock script does not know of ({pause})"
        ));
    }
    attempt::pause_file(cx).remove()?;
    match Lock::take(cx) {
        Ok(_held) => hand_back(cx).map(|()| Exit::Success),
        Err(Error::Busy { path: lock, .. }) => {
            output::note(
                "An update is in progress. It goes on, and ParallelCluster's own script takes over when it ends.",
            );
            raw::fork_without_files(|| {
                let _ = nix::unistd::setsid();
                let _ = Lock::wait_for(cx).map(|_held| hand_back(cx));
            })
            .map_err(Error::local("wait for the lock", &lock))?;
            Ok(Exit::Busy)
        }
        Err(error) => Err(error),
    }
}

/// Leaves the checkpoint and the files so that the stock script repeats what has not succeeded. The caller holds the lock.
fn hand_back(cx: &Context) -> Result<()> {
    let (facts, _damage) = attempt::read_facts(cx)?;
    if facts.record.attempt.is_none()
        && facts.record.action_group.is_none()
        && !facts.record.was_damaged
    {
        return Ok(());
    }
    let cx = &cx.logging(false);
    if facts.is_unfinished() {
        // This comes first, so that the update is not lost even if the rest fails.
        checkpoint::empty(cx)?;
        cx.log.info(
            "Emptied the checkpoint, so that the stock script repeats the unfinished attempt",
        );
    }
    closing::close_killed_work(cx)?;
    let (mut facts, _damage) = attempt::read_facts(cx)?;
    // The attempt is closed, so that a later install trusts whatever checkpoint the stock script has written by then.
    facts.record.was_damaged = false;
    if let Some(attempt) = &mut facts.record.attempt {
        attempt.tries.phase = Phase::Failed;
    }
    attempt::record_file(cx).store(&facts.record)?;

    // The stock script's retry would otherwise find no difference to mount.
    if checkpoint::read(cx)? != Checkpoint::Empty {
        return Ok(());
    }
    facts.trigger = Some(trigger::read(cx)?);
    let Some(target) = facts.target().cloned() else {
        return Ok(());
    };
    let runs_chef = cx.settings.runs_chef();
    if runs_chef {
        let mounts = Preparation::read(cx, &facts, &dna::read_or_empty(cx), Runs::StockScript)?;
        mounts.write_lines(cx, &facts);
        facts.record.mounts = mounts.ledger.clone();
        attempt::record_file(cx).store(&facts.record)?;
        mounts.write_mapping(cx)?;
    }
    Restoration::read(cx, &facts, &target, None, runs_chef)?.write(cx)
}
