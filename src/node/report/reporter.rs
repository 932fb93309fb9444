//! Tells the head node of each change in this node's status, and at each heartbeat that there is none.
//!
//! A local copy of the last report saves an idle tick from looking at shared storage. The copy is
//! removed before a report is written and stored after, so a kill in between only repeats the report.

use std::path::PathBuf;

use nix::unistd::alarm;
use serde::{Deserialize, Serialize};

use crate::cluster::status::{State, Status};
use crate::cluster::{dna, folder, identity, reports};
use crate::common::context::Context;
use crate::common::error::{Error, Result};
use crate::common::json::Format;
use crate::common::paths;
use crate::common::records::RecordFile;
use crate::node::report::heartbeat;
use crate::sys::atomic;
use crate::sys::worker::{Sender, Worker};

#[derive(Serialize, Deserialize)]
struct LastReport {
    format: Format,
    directory: PathBuf,
    report: Status,
    /// For a tick whose config is too broken to say where these are.
    trigger_file: Option<PathBuf>,
    metrics_file: Option<PathBuf>,
    /// When it was written.
    half_hour: Option<i64>,
}

fn last_report(cx: &Context) -> RecordFile<LastReport> {
    RecordFile::new(cx, "last-report.json", atomic::PRIVATE)
}

/// Whether the head node needs no new report. A login node's heartbeat is every tick.
fn is_reported(cx: &Context, status: &Status, last: &LastReport) -> bool {
    last.half_hour == Some(heartbeat::half_hour())
        && !last.report.is_login_node()
        && last.directory == reports::directory(cx)
        && last.metrics_file == cx.settings.metrics_file
        && status.repeats(&last.report)
}

/// Whether this node has written a report where it would write one now.
pub fn has_reported(cx: &Context) -> bool {
    let last = last_report(cx).load_if_usable();
    last.is_some_and(|last| {
        last.directory == reports::directory(cx) && last.report.node == identity::name(cx)
    })
}

/// Fills in what a broken config file no longer says.
pub fn recall_destinations(cx: &mut Context) {
    let Some(last) = last_report(cx).load_if_usable() else {
        return;
    };
    let settings = &mut cx.settings;
    if settings.trigger_file == settings.root.join(paths::TRIGGER) {
        settings.trigger_file = last
            .trigger_file
            .unwrap_or_else(|| last.directory.with_file_name("update_trigger"));
    }
    let _ = settings.node_name.set(last.report.node);
    settings.metrics_file = settings.metrics_file.take().or(last.metrics_file);
}

/// A report on its way. A failure is only a warning, and the next tick tries again.
pub struct Reporting {
    report: Status,
    half_hour: i64,
    writer: Result<Worker>,
}

impl Reporting {
    /// `None` unless a report is due. A node that cannot read the trigger writes none.
    pub fn start_if_due(cx: &Context, mut status: Status) -> Result<Option<Self>> {
        if !cx.settings.report || status.state == State::Unknown {
            return Ok(None);
        }
        let last = last_report(cx).load_if_usable();
        if last
            .as_ref()
            .is_some_and(|last| is_reported(cx, &status, last))
        {
            return Ok(None);
        }
        status.describe_node(&dna::read_unless_head_node(cx)?, identity::booted_at());
        if let Some(last) =
            last.filter(|_| status.node_type.is_none() && dna::problem(cx).is_some())
        {
            status.describe_as(last.report);
        }
        cx.log.flush();
        Ok(Some(Self::start(cx, status)))
    }

    pub fn report(&self) -> &Status {
        &self.report
    }

    fn start(cx: &Context, report: Status) -> Self {
        let write = |sender: &mut Sender| {
            // The parent may be busy with the action when the time is up.
            alarm::set(
                (cx.settings.read_timeout.as_secs() + 2)
                    .try_into()
                    .unwrap_or(0),
            );
            sender.send(reports::write_in_worker(cx, &report));
        };
        let start = |()| {
            Worker::start(cx.limit(&reports::directory(cx)), write).map_err(unwritable(cx, &report))
        };
        let writer = forget_last_report(cx, &report).and_then(start);
        Self {
            report,
            half_hour: heartbeat::half_hour(),
            writer,
        }
    }

    /// Whether the writer has answered, or has run out of time.
    pub fn is_ready(&self) -> bool {
        self.writer.as_ref().map_or(true, Worker::is_ready)
    }

    /// Waits for the writer. Returns whether the report was written.
    pub fn finish(self, cx: &Context) -> bool {
        let warn = |error| {
            cx.log
                .warning(format_args!("{error}; the next tick will report again"))
        };
        let finish = |writer: Worker| {
            writer
                .receive_last::<()>()
                .map_err(unwritable(cx, &self.report))
        };
        if self.writer.and_then(finish).map_err(warn).is_err() {
            return false;
        }
        let copy = LastReport {
            format: Format,
            directory: reports::directory(cx),
            report: self.report,
            trigger_file: Some(cx.settings.trigger_file.clone()),
            metrics_file: cx.settings.metrics_file.clone(),
            half_hour: Some(self.half_hour),
        };
        last_report(cx).store(&copy).unwrap_or_else(warn);
        true
    }
}

fn forget_last_report(cx: &Context, status: &Status) -> Result<()> {
    let record = last_report(cx);
    let Err(error) = record.remove() else {
        return Ok(());
    };
    match record.load_if_usable() {
        // If the node returns to the state in the old copy, it would skip a report that is due.
        Some(last) if last.report.trigger_modified_at == status.trigger_modified_at => Err(error),
        // Otherwise the head node should hear of the read-only disk.
        _ => Ok(()),
    }
}

fn unwritable(cx: &Context, status: &Status) -> impl FnOnce(std::io::Error) -> Error {
    let path = folder::path(&reports::directory(cx), &status.node);
    move |error| Error::shared("write the report", &path)(error)
}
