//! A node's status in the Prometheus text format, for node_exporter's textfile collector.

use std::fmt::{Display, Write};
use std::path::Path;

use crate::cluster::mount::Mount;
use crate::cluster::status::{State, Status};
use crate::common::error::{Error, Result};
use crate::common::version::Version;
use crate::sys::atomic;
use crate::sys::text::escape;
use crate::sys::time::Timestamp;

const STATES: [State; 6] = [
    State::UpToDate,
    State::Pending,
    State::Applying,
    State::Failed,
    State::Paused,
    State::Unknown,
];

pub fn write(path: &Path, status: &Status) -> Result<()> {
    atomic::create_parents(path)
        .and_then(|()| atomic::VOLATILE.replace(path, render(status).as_bytes()))
        .map_err(Error::local("write the metrics", path))
}

fn render(status: &Status) -> String {
    let mut text = String::new();
    let mut gauge = |name: &str, help: &str, samples: Vec<String>| {
        if !samples.is_empty() {
            let name = format!("pcluster_check_update_{name}");
            let _ = writeln!(text, "# HELP {name} {help}\n# TYPE {name} gauge");
            for sample in samples {
                let _ = writeln!(text, "{name}{sample}");
            }
        }
    };
    let version =
        |version: &Option<Version>| version.as_ref().map_or("", Version::as_str).to_owned();
    let labels = [
        ("node", status.node.to_string()),
        ("target_version", version(&status.target_version)),
        ("applied_version", version(&status.applied_version)),
    ];
    let state = |state: State| {
        sample(
            &[("state", state.to_string())],
            u8::from(state == status.state),
        )
    };
    let reason = status
        .reason
        .iter()
        .map(|reason| sample(&[("reason", reason.to_string())], 1));

    gauge(
        "info",
        "The node and its versions.",
        vec![sample(&labels, 1)],
    );
    gauge(
        "state",
        "1 for the state that the node is in.",
        STATES.map(state).into(),
    );
    gauge(
        "reason_info",
        "The last error, or the pause.",
        reason.collect(),
    );
    gauge(
        "failure_info",
        "The kind of the last failure.",
        (status.failure_kind.iter())
            .map(|kind| sample(&[("failure_kind", kind.to_string())], 1))
            .collect(),
    );
    gauge(
        "attempts",
        "Attempts at the target version since the last success.",
        vec![sample(&[], status.attempts)],
    );
    gauge(
        "has_target",
        "1 if nothing is left to apply.",
        vec![sample(&[], u8::from(status.has_target))],
    );
    let mount = |mount: &Mount| {
        let labels = [
            ("directory", mount.directory.clone()),
            ("filesystem", mount.filesystem.clone()),
            ("status", mount.status.to_string()),
        ];
        sample(&labels, 1)
    };
    gauge(
        "mount_info",
        "The status of each shared directory.",
        status.mounts.iter().flatten().map(mount).collect(),
    );
    gauge(
        "mount_drift",
        "Directories that are not right, although nothing is left to apply.",
        status
            .mounts
            .as_ref()
            .map_or_else(Vec::new, |_| vec![sample(&[], status.drift().count())]),
    );
    gauge(
        "paused",
        "1 while updates are paused.",
        vec![sample(&[], u8::from(status.pause.is_some()))],
    );
    let pause_end = status.pause.as_ref().and_then(|pause| pause.until);
    for (name, help, time) in [
        ("pause_end", "When the pause ends.", pause_end),
        (
            "deadline",
            "When the running action will be stopped.",
            status.deadline,
        ),
        (
            "next_retry",
            "When the next retry is due.",
            status.next_retry_at,
        ),
        (
            "last_tick",
            "When a tick wrote this file.",
            status.updated_at,
        ),
    ] {
        let seconds = |time: Timestamp| sample(&[], time.utc().timestamp_millis() as f64 / 1000.0);
        gauge(
            &format!("{name}_timestamp_seconds"),
            help,
            time.map(seconds).into_iter().collect(),
        );
    }
    text
}

/// What follows a metric's name.
fn sample(labels: &[(&str, String)], value: impl Display) -> String {
    let label = |(name, text): &(&str, String)| {
        format!(
            "{name}=\"{}\"",
            escape(text).replace('\\', r"\\").replace('"', "\\\"")
        )
    };
    match labels.iter().map(label).collect::<Vec<_>>().join(",") {
        labels if labels.is_empty() => format!(" {value}"),
        labels => format!("{{{labels}}} {value}"),
    }
}
