//! The built-in action: fetch this node's dna, run Chef, run the post-update hook.
//!
//! It runs in the supervised child, in place of an `exec`. So it has the tick's settings, and is
//! not affected if a package upgrade replaces the binary.

mod commands;
mod dna;

use std::fmt::Display;
use std::io::Write;

use self::commands::Runner;
use super::chef_log::ChefLog;
use crate::base::version::Version;
use crate::config::{Settings, paths};
use crate::node::saved_files;

const PREFIX: &str = "builtin: ";

/// Returns the exit status. `variables` are passed on to Chef and the hook.
pub fn run(settings: &Settings, version: &Version, variables: &[(&str, String)]) -> i32 {
    match steps(settings, version, variables) {
        Ok(()) => 0,
        Err(failure) => {
            say(failure);
            1
        }
    }
}

fn steps(
    settings: &Settings,
    version: &Version,
    variables: &[(&str, String)],
) -> Result<(), String> {
    let own = step("reading this node's dna", dna::read_own(settings))?;
    let merged = step(
        "waiting for the dna files",
        dna::wait_for_shared(settings, &own, version),
    )?;
    let runner = step(
        "sourcing the environment file",
        Runner::new(&settings.root, variables),
    )?;
    step(
        "creating Ohai's EC2 hint",
        commands::create_ec2_hint(&settings.root),
    )?;
    step(
        "replacing this node's dna",
        dna::replace_own(settings, &own, &merged),
    )?;
    step("running cinc-client", run_chef(settings, &runner))?;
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
    let log = ChefLog::mark(settings.root.join(paths::CHEF_LOG));
    match (runner.chef(), log.verdict().fatal) {
        (result, None) => result,
        (Ok(()), Some(cause)) => Err(cause),
        (Err(status), Some(cause)) => Err(format!("{status}: {cause}")),
    }
}

fn step<T>(name: &str, result: Result<T, impl Display>) -> Result<T, String> {
    result.map_err(|cause| format!("{name} failed: {cause}"))
}

fn say(message: impl Display) {
    let message = crate::base::text::escape(&message.to_string()).into_owned();
    let _ = writeln!(std::io::stdout(), "{PREFIX}{message}");
}

/// The last line names the step and a program's status; what the program said is in the line before.
pub fn cause(last_lines: &[String]) -> Option<String> {
    match last_lines {
        [.., said, last] if last.starts_with(PREFIX) && !said.starts_with(PREFIX) => {
            Some(format!("{last}: {}", said.trim()))
        }
        _ => None,
    }
}
