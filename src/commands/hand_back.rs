//! `hand-back`: what a package does on removal, because the stock script knows only the checkpoint.

use crate::config::Settings;
use crate::config::flags::SettingFlags;
use crate::error::{Error, Exit, Result};
use crate::node::lock::Lock;
use crate::node::records;
use crate::output;
use crate::slurm::jobs;
use crate::sys::{self, raw};
use crate::tick::hand_back::hand_back;

pub fn run(flags: &SettingFlags) -> Result<Exit> {
    let (settings, config_error) = Settings::load_leniently(flags);
    if let Some(error) = config_error {
        output::warn(error);
    }
    // The stock script has no safety tick that would give the timer its schedule back.
    if let Err(error) = jobs::remove(&settings, |_| true) {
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
