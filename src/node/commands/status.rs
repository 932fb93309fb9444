//! `status`. It takes no lock, so that it never makes a tick miss its turn.

use std::fmt::Write;

use serde::Serialize;

use crate::cluster::incident::{Incident, RECENT};
use crate::cluster::mount::problems;
use crate::cluster::status::{State, Status};
use crate::cluster::{dna, identity};
use crate::common::context::Context;
use crate::common::error::{Error, Exit, Result};
use crate::common::failure::Failure;
use crate::common::output;
use crate::node::report::snapshot::Snapshot;
use crate::node::report::{activity, failures};
use crate::node::tick::admission;
use crate::sys;
use crate::sys::sensitive::{self, Sensitive};
use crate::sys::text::escape;
use crate::sys::time::{Timestamp, format_seconds};
use crate::update::attempt;

#[derive(Serialize)]
struct Json<'a> {
    #[serde(flatten)]
    status: &'a Status,
    last_output: Vec<&'a str>,
    recent_failures: &'a [Incident],
}

pub fn run(cx: &Context, json: bool) -> Result<Exit> {
    let dna = dna::read_unless_head_node(cx)?;
    let node = Snapshot::read_without_lock(cx)?;
    node.damage
        .iter()
        .chain(node.mounts.as_ref().err())
        .for_each(output::warn);
    let facts = &node.facts;
    let mut status = admission::foresee_status(cx, &node)?;
    status.describe_node(&dna, identity::booted_at());
    if attempt::is_supervised(&facts.record)
        && let Some(activity) = activity::record(cx).load_if_usable()
        && Some(&activity.action) == facts.record.action_group.as_ref()
    {
        status.activity = activity.text;
    }
    let now = sys::now();
    let failure = match &facts.record.attempt {
        Some(attempt) if status.attempts > 0 => attempt.tries.last_failure.as_deref(),
        _ => None,
    };

    let mut recent = failures::load(cx).history.failures;
    recent.retain(|incident| now.since(incident.last_failed_at) < RECENT);

    if json {
        output::json(&Json {
            status: &status,
            last_output: last_output(failure),
            recent_failures: &recent,
        })?;
    } else {
        output::lines(&sensitive::show(|| render(&status, failure, &recent, now)))?;
    }
    if matches!(node.fault, Some(Error::Local { .. })) {
        return Ok(Exit::LocalState);
    }
    Ok(match status.state {
        State::UpToDate | State::Paused => Exit::Success,
        State::Unknown | State::Silent | State::Unreadable => Exit::SharedStorage,
        State::Pending | State::Applying | State::Failed => Exit::Failed,
    })
}

fn render(
    status: &Status,
    failure: Option<&Failure>,
    recent: &[Incident],
    now: Timestamp,
) -> String {
    let style = status.state.style();
    let node_type = status
        .node_type
        .as_ref()
        .map(|node_type| format!(" ({})", escape(node_type)))
        .unwrap_or_default();
    let mut text = format!(
        "{}{node_type}: {style}{}{style:#}\n",
        status.node, status.state
    );
    let mut row = |label: &str, value: Option<String>| {
        if let Some(value) = value {
            let _ = writeln!(text, "  {label:<12} {}", escape(&value));
        }
    };
    let no_target = if status.state == State::Unknown {
        "unknown"
    } else {
        "nothing is published"
    };
    let ahead = |time: Timestamp| format!("{time}, in {}", format_seconds(time.since(now)));
    let retry = |time| {
        if time > now {
            ahead(time)
        } else {
            "at the next tick".to_owned()
        }
    };
    // A pause and the last failure have rows of their own.
    let is_problem = |reason: &&Sensitive| {
        status.state != State::Paused && failure.is_none_or(|failure| failure.reason != **reason)
    };

    row(
        "Target",
        Some(shown(&status.target_version).unwrap_or_else(|| no_target.to_owned())),
    );
    row(
        "Applied",
        Some(shown(&status.applied_version).unwrap_or_else(|| "none".to_owned())),
    );
    row("Applying", shown(&status.applying_version));
    row("Activity", shown(&status.activity));
    row("Deadline", status.deadline.map(ahead));
    row("Attempts", Some(status.attempts.to_string()));
    row("Next retry", status.next_retry_at.map(retry));
    row("Pause", shown(&status.pause));
    row("Problem", shown(&status.reason.as_ref().filter(is_problem)));
    row(
        "Drift",
        problems(status.drift()).map(|text| format!("{text}; see `mounts`")),
    );
    if let Some(failure) = failure {
        row("Failed at", Some(failure.at.to_string()));
        row("Last error", Some(failure.reason.to_string()));
        for (index, line) in last_output(Some(failure)).iter().enumerate() {
            row(
                if index == 0 { "Last output" } else { "" },
                Some(format!("| {line}")),
            );
        }
    }
    let earlier = recent
        .iter()
        .rfind(|incident| Some(&incident.reason) != status.reason.as_ref());
    if let Some(earlier) = earlier {
        let cause = earlier.cause.as_ref().unwrap_or(&earlier.reason);
        row(
            "Earlier",
            Some(format!(
                "{} failed at {}: {cause}",
                earlier.version, earlier.first_failed_at
            )),
        );
        row(
            "",
            Some("`fleet history` on the head node shows all failures".to_owned()),
        );
    }
    text
}

fn shown(value: &Option<impl ToString>) -> Option<String> {
    value.as_ref().map(ToString::to_string)
}

/// Empty for an ordinary user.
fn last_output(failure: Option<&Failure>) -> Vec<&str> {
    let lines = failure.into_iter().flat_map(|failure| &failure.last_output);
    lines.filter_map(Sensitive::shown_if_private).collect()
}
