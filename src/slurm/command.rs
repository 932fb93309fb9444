//! `slurm prolog` and `slurm epilog`. A failed prolog costs the node, so only a failed update exits 1.

use super::jobs;
use super::prolog::Prolog;
use super::rules::running::JobId;
use crate::cli::{CheckFlags, SlurmCommand};
use crate::config::Settings;
use crate::config::flags::SettingFlags;
use crate::error::{Error, Exit, Result};
use crate::node::log::Log;
use crate::output;
use crate::tick;

pub fn run(flags: &SettingFlags, command: SlurmCommand) -> Result<Exit> {
    // By hand there is no job, but a prolog and an epilog still pair up.
    let job: JobId = std::env::var("SLURM_JOB_ID")
        .ok()
        .and_then(|it| it.parse().ok())
        .unwrap_or(0);
    // The timer must get its schedule back even if the config has been broken since the prolog.
    let (mut settings, config_error) = Settings::load_leniently(flags);
    settings.notes_stuck_workers = true;
    let mut log = Log::holding_back(Some(&settings.log_file), false);
    let warning = match (command, config_error) {
        (SlurmCommand::Epilog, _) => jobs::remove(&settings, |it| it == job).map(|()| None),
        (_, Some(error)) => return Err(error),
        (SlurmCommand::Prolog { timeout }, None) => {
            let tick = || {
                tick::command::run(flags, CheckFlags::default());
            };
            Prolog {
                settings: &settings,
                log: &mut log,
                job,
                timeout: timeout.0,
                tick: &tick,
            }
            .run()
        }
    };
    // slurmd throws a hook's output away, so the log gets it too.
    match warning {
        Ok(None) => {}
        Err(error @ Error::NotReady { .. }) => {
            log.error(format_args!("Job {job} may not start, because {error}"));
            return Ok(Exit::Failed);
        }
        Ok(Some(warning)) => warn(&mut log, job, warning),
        Err(error) => warn(&mut log, job, error.to_string()),
    }
    Ok(Exit::Success)
}

fn warn(log: &mut Log, job: JobId, warning: String) {
    log.warning(format_args!("Job {job} goes on, although {warning}"));
    output::warn(warning);
}
