//! `check`.

use super::Tick;
use crate::cli::CheckFlags;
use crate::config::Settings;
use crate::config::flags::SettingFlags;
use crate::error::{Error, Exit};
use crate::node::lock::Lock;
use crate::node::log::Log;
use crate::report::reporter;
use crate::slurm::sleeping;

pub fn run(setting_flags: &SettingFlags, flags: CheckFlags) -> Exit {
    let (mut settings, config_error) = Settings::load_leniently(setting_flags);
    settings.notes_stuck_workers = !flags.dry_run;
    let log_file = (!flags.dry_run).then_some(settings.log_file.as_path());
    let open = if settings.log_idle_ticks {
        Log::open
    } else {
        Log::holding_back
    };
    let mut log = open(log_file, !flags.quiet);
    log.info(if flags.dry_run {
        "Update check started, as a dry run"
    } else {
        "Update check started"
    });
    log.flush();

    // Decided before the tick, so that the tick's report says that jobs are running.
    let will_sleep = config_error.is_none() && !flags.dry_run && sleeping::is_due(&settings);
    let result = match config_error {
        Some(error @ Error::Config { .. }) if !flags.dry_run => {
            reporter::recall_destinations(&mut settings);
            let _ = Lock::take(&settings)
                .and_then(|_held| Tick::tell(&settings, &mut log, Some(&error)));
            Err(error)
        }
        Some(error) => Err(error),
        None if flags.dry_run => Tick::rehearse(&settings, &mut log, flags.force),
        None => {
            Lock::take(&settings).and_then(|_held| Tick::perform(&settings, &mut log, flags.force))
        }
    };
    match &result {
        Ok(()) => {}
        Err(busy @ Error::Busy { .. }) => {
            log.warning(format_args!("Doing nothing, because {busy}"))
        }
        Err(error) => log.error(error),
    }
    let exit = result.map_or_else(|error| error.exit(), |()| Exit::Success);
    log.info(format_args!(
        "Update check completed with exit code {}",
        exit as u8
    ));
    if will_sleep {
        log.flush();
        if let Err(error) = sleeping::sleep(&settings) {
            log.warning(format_args!("cannot sleep through the job: {error}"));
        }
    }
    exit
}
