//! `doctor`'s checks of the timer and the service.

use std::io;
use std::path::Path;

use crate::common::context::Context;
use crate::common::systemd::{self, SERVICE, TIMER, timer_state};
use crate::doctor::finding::{Finding, failed, ok, warning};

pub fn timer(cx: &Context) -> Finding {
    match timer_state(cx) {
        Err(error) => unanswered(TIMER, &error),
        Ok(state) if state == "active" => ok(format_args!("{TIMER} is active")),
        Ok(state) => failed(
            format_args!("{TIMER} is {state}, so this node gets no updates"),
            format_args!("once the node's bootstrap has finished: systemctl enable --now {TIMER}"),
        ),
    }
}

/// The schedule that the packages install.
const ALIGNED: &str = include_str!("../../units/aligned-timer.conf");

pub fn schedule(cx: &Context) -> Finding {
    // systemd 219 shows no timer's schedule as a property.
    let files = match systemd::systemctl(cx, &["cat", TIMER]) {
        Ok(files) => files,
        Err(error) => return unanswered(TIMER, &error),
    };
    let remedy = format!(
        "remove what overrides /usr/lib/systemd/system/{TIMER}.d/aligned-timer.conf; `systemctl cat {TIMER}` shows it"
    );
    let found = effective_schedule(&files);
    if found == effective_schedule(ALIGNED) {
        ok("every node ticks at the start of the minute")
    } else {
        warning(
            format_args!(
                "the schedule is not the aligned one, so ticks can slow a large MPI job: {}",
                found.join(" ")
            ),
            remedy,
        )
    }
}

/// The lines of a timer's files that say when it fires, once systemd has merged them.
fn effective_schedule(files: &str) -> Vec<&str> {
    let (mut triggers, mut accuracy, mut delay) = (Vec::new(), None, None);
    for line in files.lines().map(str::trim) {
        match line.split_once('=') {
            Some(("AccuracySec", _)) => accuracy = Some(line),
            Some(("RandomizedDelaySec", value)) => delay = (value != "0").then_some(line),
            Some((key, "")) if key.starts_with("On") => triggers.clear(),
            Some((key, _)) if key.starts_with("On") => triggers.push(line),
            _ => {}
        }
    }
    triggers.into_iter().chain(accuracy).chain(delay).collect()
}

pub fn no_timer(cx: &Context) -> Finding {
    match timer_state(cx) {
        Ok(state) if state == "active" => warning(
            format_args!("{TIMER} is active, but a head node applies no updates"),
            format_args!("systemctl disable --now {TIMER}"),
        ),
        _ => ok(format_args!("{TIMER} is not expected on a head node")),
    }
}

pub fn exec_start(cx: &Context) -> Finding {
    let commands = match systemd::property(cx, SERVICE, "ExecStart") {
        Ok(commands) => commands,
        Err(error) => return unanswered(SERVICE, &error),
    };
    // Each is `{ path=/usr/bin/x ; argv[]=/usr/bin/x y ; ... }`.
    let programs: Vec<&str> = commands
        .iter()
        .filter_map(|command| Some(command.split_once("path=")?.1.split_once(" ;")?.0))
        .collect();
    let is_this_program = |program: &str| {
        let (theirs, ours) = (Path::new(program).canonicalize(), std::env::current_exe());
        matches!((theirs, ours), (Ok(theirs), Ok(ours)) if theirs == ours)
    };
    let remedy = format!(
        "install the package and run `systemctl daemon-reload`; `systemctl cat {SERVICE}` shows what overrides it"
    );
    match programs[..] {
        [program] if is_this_program(program) => ok(format_args!("{SERVICE} runs {program}")),
        [program] if Path::new(program).ends_with(env!("CARGO_PKG_NAME")) => warning(
            format_args!("{SERVICE} runs {program}, another copy of this program"),
            format_args!("run `{program} doctor`"),
        ),
        [] => failed(format_args!("{SERVICE} runs nothing"), remedy),
        _ => failed(
            format_args!(
                "{SERVICE} runs {}, not just this program",
                programs.join(" and ")
            ),
            remedy,
        ),
    }
}

fn unanswered(unit: &str, error: &io::Error) -> Finding {
    warning(
        format_args!("{unit} was not checked: {error}"),
        "run `doctor` on the booted node",
    )
}
