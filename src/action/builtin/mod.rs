//! The built-in action: fetch this node's dna, run Chef, run the post-update hook.
//!
//! It runs in the supervised child, in place of an `exec`. So it has the tick's settings, and is
//! not affected if a package upgrade replaces the binary.

pub mod fetching;

use std::fmt::Display;
use std::io::Write;

use super::rules::outcome::{FailedStep, last_meaningful};
use super::saved_files;
use crate::base::text::{escape, shorten};
use crate::base::version::Version;
use crate::chef::log::ChefLog;
use crate::chef::rules::{ChefRun, UPDATE_RECIPE};
use crate::chef::runner::{self, Runner};
use crate::config::{Action, Settings, paths};
use crate::report::rules::MAX_REASON_BYTES;

const PREFIX: &str = "builtin: ";

/// `variables` are passed on to Chef and the hook.
pub fn run(
    settings: &Settings,
    version: &Version,
    variables: &[(&str, String)],
) -> Result<(), FailedStep> {
    steps(settings, version, variables).inspect_err(|failure| say(&failure.cause))
}

fn steps(
    settings: &Settings,
    version: &Version,
    variables: &[(&str, String)],
) -> Result<(), FailedStep> {
    let own = step("reading this node's dna", fetching::read_own(settings))?;
    let merged = step(
        "waiting for the dna files",
        fetching::wait_for_shared(settings, &own, version),
    )?;
    let runner = step(
        "sourcing the environment file",
        Runner::new(&settings.root, variables),
    )?;
    step(
        "creating Ohai's EC2 hint",
        runner::create_ec2_hint(&settings.root),
    )?;
    step(
        "replacing this node's dna",
        fetching::replace_own(settings, &own, &merged),
    )?;
    step("running cinc-client", run_chef(settings, &runner)).map_err(|step| FailedStep {
        is_chef: true,
        ..step
    })?;
    // Chef's log would say so too, but the log may be missing.
    step(
        "recording Chef's success",
        saved_files::settle(settings, version),
    )?;
    say("Chef has succeeded; running the post-update hook");
    step("running the post-update hook", runner.hook())
}

fn run_chef(settings: &Settings, runner: &Runner) -> Result<(), String> {
    say("running cinc-client");
    let mut log = ChefLog::at_end(settings);
    let (result, log) = (
        runner.chef(&settings.root.join(paths::NODE_DNA), UPDATE_RECIPE),
        log.read(),
    );
    // Another run, whose lock this one waited for, may have failed in the same log.
    let own = log
        .own_run()
        .filter(|_| settings.runs_chef(&Action::Builtin));
    match (
        result,
        own.map_or_else(|| log.verdict(), ChefRun::verdict).fatal,
    ) {
        (result, None) => result,
        (Ok(()), Some(cause)) => Err(cause),
        (Err(status), Some(cause)) => Err(format!("{status}: {cause}")),
    }
}

fn step<T>(name: &str, result: Result<T, impl Display>) -> Result<T, FailedStep> {
    result.map_err(|cause| FailedStep {
        cause: shorten(&format!("{name} failed: {cause}"), MAX_REASON_BYTES),
        is_chef: false,
    })
}

fn say(message: impl Display) {
    let message = escape(&message.to_string()).into_owned();
    let _ = writeln!(std::io::stdout(), "{PREFIX}{message}");
}

/// The step knows only its program's exit status, so this adds that program's last words.
pub fn with_last_words(mut step: FailedStep, last_output: &[String]) -> FailedStep {
    let printed = last_output.rsplit(|line| line.starts_with(PREFIX)).nth(1);
    if let Some(said) = printed.and_then(|lines| last_meaningful(lines.iter())) {
        step.cause = format!("{}: {said}", step.cause);
    }
    step
}
