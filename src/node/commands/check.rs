//! `check`: one tick under the lock, or a dry run of one.

use clap::Args;

use crate::cluster::{dna, folder, history, identity, reports};
use crate::common::context::Context;
use crate::common::error::{Error, Exit, Result};
use crate::common::flags::SettingFlags;
use crate::common::hold::Hold;
use crate::common::json::Format;
use crate::common::lock::Lock;
use crate::common::log::Log;
use crate::common::old_data;
use crate::common::settings::Settings;
use crate::jobs::sleeping;
use crate::node::report::snapshot::{self, Fault, Snapshot};
use crate::node::report::{outlets, reporter};
use crate::node::tick::outcome::Outcome;
use crate::node::tick::{self, admission};
use crate::sys::sensitive::Sensitive;
use crate::update::attempt;
use crate::update::decision::{Decision, Goal, Rest};

#[derive(Args, Clone, Copy, Default, PartialEq, Eq)]
pub struct CheckFlags {
    /// Print the decision; write and run nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Run the action even if the node is up to date, its retry is not due, or a rollout holds it
    #[arg(long)]
    pub force: bool,
    /// Print only errors; the log file still gets every line
    #[arg(long)]
    pub quiet: bool,
}

impl CheckFlags {
    /// Flags may stand before the command and after it.
    pub fn or(self, other: Self) -> Self {
        Self {
            dry_run: self.dry_run || other.dry_run,
            force: self.force || other.force,
            quiet: self.quiet || other.quiet,
        }
    }
}

pub fn run(setting_flags: &SettingFlags, flags: CheckFlags) -> Exit {
    let (settings, config_error) = Settings::load_leniently(setting_flags);
    let mut cx = if flags.dry_run {
        Context::with_log(settings, Log::open(None, !flags.quiet))
    } else {
        let log = Log::holding_back(Some(&settings.log_file), !flags.quiet);
        Context::repeated(settings, log)
    };
    if cx.settings.log_idle_ticks {
        cx.log.stop_holding_back();
    }
    cx.log.info(if flags.dry_run {
        "Update check started, as a dry run"
    } else {
        "Update check started"
    });
    cx.log.flush();

    // Decided before the tick, so that the tick's report says that jobs are running.
    let will_sleep = config_error.is_none() && !flags.dry_run && sleeping::is_due(&cx);
    let goal = if flags.force { Goal::Forced } else { Goal::Due };
    let result = match config_error {
        // The last good report must not stand while the config is broken.
        Some(error @ Error::Config { .. }) if !flags.dry_run => {
            reporter::recall_destinations(&mut cx);
            let _ = under_lock(&cx, || report_fault(&cx, &error));
            Err(error)
        }
        Some(error) => Err(error),
        None if flags.dry_run => dry_run(&cx, &goal),
        None => under_lock(&cx, || tick_or_report_fault(&cx, goal)),
    };
    let exit = log_result(&cx.log, result);
    if will_sleep {
        cx.log.flush();
        if let Err(error) = sleeping::sleep(&cx) {
            cx.log.warning(format_args!(
                "cannot suspend the ticks during the job: {error}"
            ));
        }
    }
    exit
}

fn under_lock<T>(cx: &Context, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let _held = Lock::take(cx)?;
    let shared = || {
        [reports::directory(cx), history::directory(cx)]
            .map(|directory| folder::path(&directory, &identity::name(cx)))
    };
    old_data::closing_once(cx, shared, work)
}

/// Runs a tick, and stores and reports the fault that stops it, if one does.
fn tick_or_report_fault(cx: &Context, goal: Goal) -> Result<Outcome> {
    let result = tick::tick(cx, goal);
    let stored_fault = snapshot::fault_file(cx);
    match &result {
        Err(Error::HeadNode) => {}
        Err(fault) => {
            let _ = stored_fault.store(&Fault {
                format: Format,
                cause: Sensitive::of(fault),
            });
            let _ = report_fault(cx, fault);
        }
        Ok(_) if matches!(stored_fault.load(), Ok(None)) => {}
        Ok(_) => _ = stored_fault.remove(),
    }
    result
}

fn report_fault(cx: &Context, fault: &Error) -> Result<()> {
    dna::read_unless_head_node(cx)?;
    let node = Snapshot::read(cx)?;
    if let Some(also) = &node.fault {
        cx.log.error(also);
    }
    let status = node.status(cx, &Decision::Rest(Rest::Postponed));
    outlets::write(cx, status.stopped_by(fault.kind(), fault))
}

/// Prints the decision. It fails only if it cannot read its inputs.
fn dry_run(cx: &Context, goal: &Goal) -> Result<Outcome> {
    let node = Snapshot::read_without_lock(cx)?;
    node.log_inputs(cx);
    let decision = admission::foresee(cx, &node, goal, None)?;
    if let Decision::Rest(why @ (Rest::Unreadable | Rest::Held(Hold::UnreadableGate(_)))) =
        &decision
    {
        return Ok(Outcome::of_rest(cx, &node, goal, why));
    }
    dna::read_unless_head_node(cx)?;
    let record = &node.facts.record;
    match record.running() {
        Some((attempt, _)) if attempt::is_supervised(record) => cx.log.info(format_args!(
            "Decision: do nothing, because another run is applying {}",
            attempt.version
        )),
        _ => cx.log.info(format_args!("Decision: {decision}")),
    };
    Ok(Outcome::Success)
}

fn log_result(log: &Log, result: Result<Outcome>) -> Exit {
    let exit = match result {
        Ok(Outcome::Success) => Exit::Success,
        Ok(Outcome::Failure(exit, cause)) => {
            log.error(cause);
            exit
        }
        Err(busy @ Error::Busy { .. }) => {
            log.warning(format_args!("Doing nothing, because {busy}"));
            Exit::Busy
        }
        Err(error) => {
            log.error(&error);
            error.exit()
        }
    };
    log.info(format_args!(
        "Update check completed with exit code {}",
        exit as u8
    ));
    exit
}
