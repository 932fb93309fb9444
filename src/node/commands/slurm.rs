//! `slurm prolog` and `slurm epilog`. A failed prolog costs the node, so only a refusal exits 1.

use std::time::{Duration, Instant};

use clap::Subcommand;

use crate::common::context::Context;
use crate::common::duration::Timeout;
use crate::common::error::{Exit, Result};
use crate::common::flags::SettingFlags;
use crate::common::log::Log;
use crate::common::output;
use crate::common::settings::Settings;
use crate::jobs;
use crate::jobs::sinfo::JobId;
use crate::node::commands::prolog::{Prolog, PrologAnswer};
use crate::sys::sensitive::Sensitive;
use crate::sys::signals;

#[derive(Subcommand, Clone, Copy, PartialEq, Eq)]
pub enum SlurmCommand {
    /// Apply the published version before a job starts; exits 1 only if that update fails on this node
    Prolog {
        /// Let the job start after this long, even if the action is still running [default: prolog_timeout, or 50s]
        #[arg(long, value_name = "DURATION")]
        timeout: Option<Timeout>,
    },
    /// Record the end of a job, so that an update that waits for it can start
    Epilog,
}

pub fn run(flags: &SettingFlags, command: SlurmCommand) -> Result<Exit> {
    // By hand there is no job, but a prolog and an epilog still pair up.
    let job: JobId = std::env::var("SLURM_JOB_ID")
        .ok()
        .and_then(|id| id.parse().ok())
        .unwrap_or(0);
    // The service must wake even if the config has been broken since the prolog.
    let (settings, config_error) = Settings::load_leniently(flags);
    let log = Log::holding_back(Some(&settings.log_file), false);
    let mut cx = Context::repeated(settings, log);
    let answer = match (command, config_error) {
        (SlurmCommand::Epilog, _) => jobs::note_epilog(&cx, job).map(|()| PrologAnswer::Start),
        (_, Some(error)) => return Err(error),
        (SlurmCommand::Prolog { timeout }, None) => {
            cx.settings.prolog_timeout =
                timeout.map_or(cx.settings.prolog_timeout, |timeout| timeout.0);
            cx.set_deadline(Instant::now() + cx.settings.prolog_timeout);
            // Every known wait ends by then. This is for one that is not known, such as a log on hung storage.
            let _ = signals::exit_well_after(cx.settings.prolog_timeout + Duration::from_secs(1));
            Prolog::run(&cx, job, flags)
        }
    };
    // slurmd throws a hook's output away, so the log gets it too.
    let warning = match answer {
        Ok(PrologAnswer::Start) => return Ok(Exit::Success),
        Ok(PrologAnswer::Refusal(cause)) => {
            cx.log
                .error(format_args!("Job {job} may not start, because {cause}"));
            return Ok(Exit::Failed);
        }
        Ok(PrologAnswer::Warning(warning)) => warning,
        Err(error) => Sensitive::of(error),
    };
    cx.log
        .warning(format_args!("Job {job} goes on, although {warning}"));
    output::warn(warning.to_string());
    Ok(Exit::Success)
}
