//! `doctor`'s checks of the timer and the service.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;

use crate::common::context::Context;
use crate::common::systemd::{self, SERVICE, TIMER, timer_state};
use crate::doctor::finding::{Finding, failed, ok, warning};

pub fn timer(cx: &Context) -> Finding {
    match timer_state(cx) {
        Err(error) => unanswered(TIMER, &error),
        Ok(state) if state == "active" && has_elapsed(cx) => failed(
            format_args!("{TIMER} is active but has elapsed, so it will never fire again"),
            format_args!(
                "give it OnCalendar= or OnActiveSec=, and restart it; `systemctl cat {TIMER}` shows its schedule"
            ),
        ),
        Ok(state) if state == "active" => ok(format_args!("{TIMER} is active")),
        Ok(state) => failed(
            format_args!("{TIMER} is {state}, so this node gets no updates"),
            format_args!("once the node's bootstrap has finished: systemctl enable --now {TIMER}"),
        ),
    }
}

fn has_elapsed(cx: &Context) -> bool {
    systemd::property(cx, TIMER, "SubState").is_ok_and(|state| state == ["elapsed"])
}

/// What systemd shows of the schedule that the packages install.
const ALIGNED: [&str; 5] = [
    "AccuracyUSec=1us",
    "OnCalendar=*-*-* *:*:00",
    "OnCalendar=*-*-* *:*:00 UTC",
    "OnUnitActiveUSec=1min 10s",
    "RandomizedDelayUSec=0",
];

pub fn schedule(cx: &Context) -> Finding {
    let properties = "TimersCalendar,TimersMonotonic,AccuracyUSec,RandomizedDelayUSec";
    let answer = match systemd::systemctl(cx, &["show", "--property", properties, TIMER]) {
        Ok(answer) => answer,
        Err(error) => return unanswered(TIMER, &error),
    };
    // A trigger is `TimersCalendar={ OnCalendar=daily ; next_elapse=... }`.
    let found: BTreeSet<_> = answer
        .lines()
        .map(|line| line.split(['{', ';']).nth(1).unwrap_or(line).trim())
        .collect();
    if !found.iter().any(|setting| setting.starts_with("On")) {
        return ok("the schedule was not checked, because this systemd does not show it");
    }
    if found == ALIGNED.into() {
        return ok("every node ticks at the start of the minute");
    }
    warning(
        format_args!(
            "the schedule is not the aligned one, so ticks can slow a large MPI job: {}",
            Vec::from_iter(found).join(", ")
        ),
        format_args!(
            "remove what overrides /usr/lib/systemd/system/{TIMER}.d/aligned-timer.conf; `systemctl cat {TIMER}` shows it"
        ),
    )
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
