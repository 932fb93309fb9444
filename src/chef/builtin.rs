//! The built-in action: fetch this node's dna, run Chef, run the post-update hook.
//!
//! It runs in the supervised child, in place of an `exec`. So it has the tick's settings, and is
//! not affected if a package upgrade replaces the binary.

use std::fmt::Display;
use std::io::Write;
use std::time::{Duration, Instant};

use crate::chef::chef_log::ChefLog;
use crate::chef::evidence::BUILTIN_PREFIX;
use crate::chef::log_reader::UPDATE_RECIPE;
use crate::chef::runner::{self, Runner};
use crate::cluster::dna::{self, Dna, MAX_BYTES, REMEDY, deep_merge};
use crate::cluster::shared_dna::{self, SharedDna};
use crate::common::context::Context;
use crate::common::error::Error;
use crate::common::failure::MAX_REASON_BYTES;
use crate::common::version::Version;
use crate::common::{paths, trigger};
use crate::sys::atomic::{Ownership, Writer};
use crate::sys::file;
use crate::sys::text::{escape, shorten};
use crate::sys::time::format_duration;
use crate::update::child::Ending;
use crate::update::saved_files;

/// `variables` are passed on to Chef and the hook.
pub fn run(cx: &Context, version: &Version, variables: &[(&str, String)]) -> Result<(), Ending> {
    let (own, ownership) = step("reading this node's dna", read_own(cx))?;
    let merged = step(
        "waiting for the dna files",
        wait_for_shared(cx, &own, version),
    )?;
    let runner = step(
        "sourcing the environment file",
        Runner::new(&cx.settings.root, variables),
    )?;
    step(
        "creating Ohai's EC2 hint",
        runner::create_ec2_hint(&cx.settings.root),
    )?;
    step(
        "replacing this node's dna",
        replace_own(cx, ownership, &merged),
    )?;
    run_chef(cx, &runner).map_err(|cause| failed_step("running cinc-client", cause, true))?;
    // Chef's log would say so too, but the log may be missing.
    step("recording Chef's success", saved_files::settle(cx, version))?;
    say("Chef has succeeded; running the post-update hook");
    step(
        "running the post-update hook",
        runner.hook(&["-postupdate".as_ref()]),
    )
}

fn run_chef(cx: &Context, runner: &Runner) -> Result<(), String> {
    say("running cinc-client");
    let mut log = ChefLog::at_end(cx);
    let exit = runner.chef(&cx.path(paths::NODE_DNA), UPDATE_RECIPE);
    let log = log.read();
    // Another run, whose lock this one waited for, may have failed in the same log.
    let result = match log.own_run() {
        Some(run) if cx.settings.runs_chef() => run.result(),
        _ => log.result(),
    };
    match (exit, result.fatal) {
        (exit, None) => exit,
        (Ok(()), Some(cause)) => Err(cause),
        (Err(status), Some(cause)) => Err(format!("{status}: {cause}")),
    }
}

pub fn step<T>(name: &str, result: Result<T, impl Display>) -> Result<T, Ending> {
    result.map_err(|cause| failed_step(name, cause, false))
}

fn failed_step(name: &str, cause: impl Display, is_chef: bool) -> Ending {
    let cause = shorten(&format!("{name} failed: {cause}"), MAX_REASON_BYTES);
    say(&cause);
    Ending::StepFailed { cause, is_chef }
}

pub fn say(message: impl Display) {
    let message = escape(&message.to_string()).into_owned();
    let _ = writeln!(std::io::stdout(), "{BUILTIN_PREFIX}{message}");
}

const POLL_EVERY: Duration = Duration::from_secs(1);

fn read_own(cx: &Context) -> Result<(Dna, Ownership), String> {
    let (dna, ownership) = dna::require(cx)?;
    let no_template = || dna::unusable(cx, "has no usable cluster.launch_template_id");
    dna.launch_template_id().ok_or_else(no_template)?;
    Ok((dna, ownership))
}

/// Returns the merge of the template's file and `extra.json`, once both are ready.
fn wait_for_shared(cx: &Context, own: &Dna, version: &Version) -> Result<Dna, String> {
    let deadline = Instant::now() + cx.settings.dna_timeout;
    let mut last_reason = String::new();
    loop {
        let found = read_shared(cx, own, version).map_err(|error| error.to_string())?;
        // Read after the dna files, so that `extra.json` is not from an update that has since been published.
        let published = trigger::read(cx)
            .map_err(|error| error.to_string())?
            .version;
        if let Some(other) = published.as_ref().filter(|other| *other != version) {
            return Err(format!("the trigger changed from {version} to {other}"));
        }
        let reason = match found {
            // The head node rewrites the trigger in place.
            _ if published.is_none() => "the trigger is empty".to_owned(),
            SharedDna::Ready(merged) => return Ok(merged),
            SharedDna::NotYet(reason) => reason,
        };
        let Some(left) = deadline.checked_duration_since(Instant::now()) else {
            return Err(format!(
                "after {}, {reason}; {REMEDY}",
                format_duration(cx.settings.dna_timeout)
            ));
        };
        if reason != last_reason {
            say(format_args!("waiting, because {reason}"));
            last_reason = reason;
        }
        std::thread::sleep(left.min(POLL_EVERY));
    }
}

fn read_shared(cx: &Context, own: &Dna, version: &Version) -> Result<SharedDna, Error> {
    let mut template = match shared_dna::read_template(cx, own, version)? {
        SharedDna::Ready(template) => template,
        not_yet => return Ok(not_yet),
    };
    Ok(match shared_dna::read(cx, &shared_dna::extra_path(cx))? {
        SharedDna::Ready(extra) => {
            deep_merge(&mut template.0, extra.0);
            SharedDna::Ready(template)
        }
        not_yet => not_yet,
    })
}

fn replace_own(cx: &Context, ownership: Ownership, merged: &Dna) -> Result<(), Error> {
    let path = cx.path(paths::NODE_DNA);
    let replace = || {
        let mut text = serde_json::to_vec_pretty(&merged.0)?;
        text.push(b'\n');
        // A file over the limit is not written, because the next update could not read it.
        file::read_up_to(text.as_slice(), MAX_BYTES)?;
        Writer::keeping(ownership).replace_through_links(&path, &text)
    };
    replace().map_err(Error::local("write", &path))
}
