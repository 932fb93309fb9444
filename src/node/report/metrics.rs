//! A node's status in the Prometheus text format, for node_exporter's textfile collector.

use std::fmt::{Display, Write};
use std::path::Path;

use crate::cluster::status::{State, Status};
use crate::common::error::{Error, Result};
use crate::common::version::or_empty;
use crate::sys::atomic;
use crate::sys::text::escape;
use crate::sys::time::Timestamp;

pub fn write(path: &Path, status: &Status) -> Result<()> {
    atomic::create_parents(path)
        .and_then(|()| atomic::VOLATILE.replace(path, render(status).as_bytes()))
        .map_err(Error::local("write the metrics", path))
}

fn render(status: &Status) -> String {
    use State::{Applying, Failed, Paused, Pending, Unknown, UpToDate};
    let mut gauges = Gauges::default();
    gauges.begin("info", "The node and its versions.");
    let labels = [
        ("node", status.node.as_str()),
        ("target_version", or_empty(status.target_version.as_ref())),
        ("applied_version", or_empty(status.applied_version.as_ref())),
    ];
    gauges.add(&labels, 1);
    gauges.begin("state", "1 for the state that the node is in.");
    for state in [UpToDate, Pending, Applying, Failed, Paused, Unknown] {
        let is_current = u8::from(state == status.state);
        gauges.add(&[("state", &state.to_string())], is_current);
    }
    if let Some(reason) = &status.reason {
        gauges.begin("reason_info", "The last error, or the pause.");
        gauges.add(&[("reason", &reason.to_string())], 1);
    }
    if let Some(kind) = &status.failure_kind {
        gauges.begin("failure_info", "The kind of the last failure.");
        gauges.add(&[("failure_kind", &kind.to_string())], 1);
    }
    gauges.begin("attempts", "Attempts at the target since the last success.");
    gauges.add(&[], status.attempts);
    gauges.begin("has_target", "1 if nothing is left to apply.");
    gauges.add(&[], u8::from(status.has_target));
    if let Some(mounts) = &status.mounts {
        gauges.begin("mount_info", "The status of each shared directory.");
        for mount in mounts {
            let labels = [
                ("directory", mount.directory.as_str()),
                ("filesystem", &mount.filesystem),
                ("status", &mount.status.to_string()),
            ];
            gauges.add(&labels, 1);
        }
        gauges.begin("mount_drift", "Directories that have drifted.");
        gauges.add(&[], status.drift().count());
    }
    gauges.begin("paused", "1 while updates are paused.");
    gauges.add(&[], u8::from(status.pause.is_some()));
    let pause_end = status.pause.as_ref().and_then(|pause| pause.until);
    gauges.add_time("pause_end", "When the pause ends.", pause_end);
    gauges.add_time("deadline", "When the action is stopped.", status.deadline);
    gauges.add_time("next_retry", "When the retry is due.", status.next_retry_at);
    gauges.add_time("last_tick", "When a tick wrote this.", status.updated_at);
    gauges.text
}

#[derive(Default)]
struct Gauges {
    text: String,
    /// Of the gauge that has last begun.
    name: String,
}

impl Gauges {
    fn begin(&mut self, name: &str, help: &str) {
        let name = format!("pcluster_check_update_{name}");
        let _ = writeln!(self.text, "# HELP {name} {help}\n# TYPE {name} gauge");
        self.name = name;
    }

    fn add(&mut self, labels: &[(&str, &str)], value: impl Display) {
        let quoted = |text| escape(text).replace('\\', r"\\").replace('"', "\\\"");
        let label = |&(name, text)| format!("{name}=\"{}\"", quoted(text));
        let _ = match labels.iter().map(label).collect::<Vec<_>>().join(",") {
            labels if labels.is_empty() => writeln!(self.text, "{} {value}", self.name),
            labels => writeln!(self.text, "{}{{{labels}}} {value}", self.name),
        };
    }

    fn add_time(&mut self, name: &str, help: &str, time: Option<Timestamp>) {
        if let Some(time) = time {
            self.begin(&format!("{name}_timestamp_seconds"), help);
            self.add(&[], time.utc().timestamp_millis() as f64 / 1000.0);
        }
    }
}
