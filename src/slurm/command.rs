//! `slurm prolog` and `slurm epilog`. A failed prolog costs the node, so only a refusal exits 1.

use std::time::{Duration, Instant};

use super::jobs;
use super::prolog::{Admission, Prolog};
use super::rules::running::JobId;
use crate::cli::{CheckFlags, SlurmCommand};
use crate::config::Settings;
use crate::config::flags::SettingFlags;
use crate::error::{Exit, Result};
use crate::node::log::Log;
use crate::output;
use crate::sys::signals;
use crate::tick;

pub fn run(flags: &SettingFlags, command: SlurmCommand) -> Result<Exit> {
    // By hand there is no job, but a prolog and an epilog still pair up.
    let job: JobId = std::env::var("SLURM_JOB_ID")
        .ok()
        .and_then(|it| it.parse().ok())
        .unwrap_or(0);
    // The service must wake even if the config has been broken since the prolog.
    let (mut settings, config_error) = Settings::load_leniently(flags);
    settings.notes_stuck_workers = true;
    let mut log = Log::holding_back(Some(&settings.log_file), false);
    let admission = match (command, config_error) {
        (SlurmCommand::Epilog, _) => jobs::note_epilog(&settings, job).map(|()| Admission::Start),
        (_, Some(error)) => return Err(error),
        (SlurmCommand::Prolog { timeout }, None) => {
            settings.prolog_timeout = timeout.map_or(settings.prolog_timeout, |it| it.0);
            settings.give_up_at = Some(Instant::now() + settings.prolog_timeout);
            // Every known wait ends by then. This is for one that is not known, such as a log on hung storage.
            let _ = signals::exit_well_after(settings.prolog_timeout + Duration::from_secs(1));
            Prolog::run(&settings, &mut log, job, &|| {
                _ = tick::command::run(flags, CheckFlags::default())
            })
        }
    };
    // slurmd throws a hook's output away, so the log gets it too.
    let warning = match admission {
        Ok(Admission::Start) => return Ok(Exit::Success),
        Ok(Admission::Refusal(cause)) => {
            log.error(format_args!("Job {job} may not start, because {cause}"));
            return Ok(Exit::Failed);
        }
        Ok(Admission::Warning(warning)) => warning,
        Err(error) => error.to_string(),
    };
    log.warning(format_args!("Job {job} goes on, although {warning}"));
    output::warn(warning);
    Ok(Exit::Success)
}
