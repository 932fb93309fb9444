//! `status`. It takes no lock, so that it never makes a tick miss its turn.

use std::fmt::Write;

use serde::Serialize;

use super::rules::{State, Status};
use crate::base::text::escape;
use crate::base::time::{Timestamp, spoken_seconds};
use crate::config::Settings;
use crate::dna;
use crate::error::{Error, Exit, Result};
use crate::history;
use crate::history::rules::{Incident, RECENT};
use crate::mounts::rules::comparison::problems;
use crate::node::identity;
use crate::node::records::{self, RecordFile};
use crate::output;
use crate::sys;
use crate::tick::look::{Look, Purpose};
use crate::tick::rules::record::Failure;

#[derive(Serialize)]
struct Json<'a> {
    #[serde(flatten)]
    status: &'a Status,
    last_output: &'a [String],
    recent_failures: &'a [Incident],
}

pub fn run(settings: &Settings, json: bool) -> Result<Exit> {
    let node_type = dna::own::read_unless_head_node(settings)?.node_type();
    let look = Look::take(settings, Purpose::Show)?;
    look.damage
        .iter()
        .chain(&look.mounts_problem)
        .for_each(output::warn);
    let (mut status, facts) = (look.lasting_status(settings), &look.facts);
    status.node_type = node_type;
    if look.is_supervised {
        // A tick of release 0.2, which an upgrade does not interrupt, keeps it with the other records.
        let older = RecordFile::new(settings, "activity.json", sys::atomic::VOLATILE);
        let activity = [records::activity(settings), older]
            .into_iter()
            .find_map(|it| it.load().ok()?);
        status.activity = activity
            .filter(|it| Some(&it.action) == facts.record.action_group.as_ref())
            .and_then(|it| it.text);
    }
    status.booted_at = identity::booted_at();
    let now = sys::now();
    let attempt = facts
        .record
        .attempt
        .as_ref()
        .filter(|_| status.attempts > 0);
    let failure = attempt.and_then(|attempt| attempt.last_failure.as_ref());

    let mut recent = history::own::load(settings).history.failures;
    recent.retain(|it| now.since(it.last_failed_at) < RECENT);

    if json {
        let last_output = failure.map_or(&[][..], |failure| &failure.last_output);
        output::json(&Json {
            status: &status,
            last_output,
            recent_failures: &recent,
        })?;
    } else {
        output::lines(&render(&status, failure, &recent, now))?;
    }
    Ok(match status.state {
        _ if matches!(look.fault, Some(Error::Local { .. })) => Exit::LocalState,
        State::UpToDate | State::Paused => Exit::Success,
        State::Unknown => Exit::SharedStorage,
        _ => Exit::Failed,
    })
}

fn render(
    status: &Status,
    failure: Option<&Failure>,
    recent: &[Incident],
    now: Timestamp,
) -> String {
    let style = output::style(status.state);
    let node_type = status
        .node_type
        .as_ref()
        .map(|it| format!(" ({})", escape(it)))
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
    let ahead = |time: Timestamp| format!("{time}, in {}", spoken_seconds(time.since(now)));
    let retry = |time| {
        if time > now {
            ahead(time)
        } else {
            "at the next tick".to_owned()
        }
    };
    // A pause and the last failure have rows of their own.
    let is_problem = |reason: &String| {
        status.state != State::Paused && failure.is_none_or(|it| it.reason != *reason)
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
    row("Activity", status.activity.clone());
    row("Deadline", status.deadline.map(ahead));
    row("Attempts", Some(status.attempts.to_string()));
    row("Next retry", status.next_retry_at.map(retry));
    row("Pause", shown(&status.pause));
    row("Problem", status.reason.clone().filter(is_problem));
    row(
        "Drift",
        problems(status.drift()).map(|it| format!("{it}; see `mounts`")),
    );
    if let Some(failure) = failure {
        row("Failed at", Some(failure.at.to_string()));
        row("Last error", Some(failure.reason.clone()));
        for (index, line) in failure.last_output.iter().enumerate() {
            row(
                if index == 0 { "Last output" } else { "" },
                Some(format!("| {line}")),
            );
        }
    }
    let earlier = recent
        .iter()
        .rfind(|it| Some(&it.reason) != status.reason.as_ref());
    row(
        "Earlier",
        earlier.map(|it| {
            format!(
                "{} failed at {}: {}",
                it.version,
                it.first_failed_at,
                it.cause.as_ref().unwrap_or(&it.reason)
            )
        }),
    );
    row(
        "",
        earlier.map(|_| "`fleet history` on the head node shows all failures".to_owned()),
    );
    text
}

fn shown(value: &Option<impl ToString>) -> Option<String> {
    value.as_ref().map(ToString::to_string)
}
