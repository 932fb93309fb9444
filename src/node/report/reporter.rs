//! Tells the head node of each change in this node's status, and once in each half hour that there is none.
//!
//! A local copy of the last report saves an idle tick from looking at shared storage. The copy is
//! removed before a report is written and stored after, so a kill in between only repeats the report.

use std::io;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::cluster::incident::{History, Incident};
use crate::cluster::status::{State, Status};
use crate::cluster::{dna, folder, history, identity, reports};
use crate::common::context::Context;
use crate::common::error::{Error, Result};
use crate::common::failure::FailureKind;
use crate::common::json::Format;
use crate::common::paths;
use crate::common::records::RecordFile;
use crate::node::report::{failures, heartbeat, metrics};
use crate::sys::atomic;
use crate::sys::worker::Worker;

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

/// Writes the metrics and, if anything has changed, the report.
pub fn report(cx: &Context, status: Status) -> Result<()> {
    let has_storage = status.trigger_modified_at.is_some();
    match Reporting::start_if_changed(cx, status)? {
        Some(reporting) => _ = reporting.finish(cx),
        None if has_storage => share_history(cx),
        None => {}
    }
    Ok(())
}

fn is_reported(cx: &Context, status: &Status) -> bool {
    last_report(cx).load_if_usable().is_some_and(|last| {
        last.half_hour == Some(heartbeat::half_hour())
            && last.directory == reports::directory(cx)
            && last.metrics_file == cx.settings.metrics_file
            && status.repeats(&last.report)
    })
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
    /// The node's failures, if shared storage lacks some. They follow the report.
    history: Option<History>,
    writer: Result<Worker>,
}

impl Reporting {
    /// Writes the metrics, and starts a report if one is due. A node that cannot read the trigger writes none.
    pub fn start_if_changed(cx: &Context, mut status: Status) -> Result<Option<Self>> {
        if let Some(path) = &cx.settings.metrics_file
            && let Err(error) = metrics::write(path, &status)
        {
            cx.log.warning(error);
        }
        if !cx.settings.report || status.state == State::Unknown || is_reported(cx, &status) {
            return Ok(None);
        }
        status.describe_node(&dna::read_unless_head_node(cx)?, identity::booted_at());
        cx.log.flush();
        Ok(Some(Self::start(cx, status)))
    }

    fn start(cx: &Context, report: Status) -> Self {
        // A failed attempt is noted as it closes. These faults have no attempt.
        let is_fault = match report.failure_kind {
            Some(FailureKind::Mounts) => report.owes_mounts,
            ref kind => matches!(kind, Some(FailureKind::Local | FailureKind::Config)),
        };
        let failures = match Incident::of_report(&report) {
            Some(incident) if is_fault => failures::add(cx, incident),
            _ => failures::load(cx),
        };

        let history = failures.is_unshared.then_some(failures.history);
        let writer = forget_last_report(cx, &report).and_then(|()| {
            start_writer(cx, Some(&report), history.as_ref()).map_err(unwritable(cx, &report))
        });
        Self {
            report,
            half_hour: heartbeat::half_hour(),
            history,
            writer,
        }
    }

    /// Whether the writer has answered, or has run out of time.
    pub fn is_ready(&self) -> bool {
        self.writer.as_ref().map_or(true, Worker::is_ready)
    }

    /// Waits for the writer. Returns whether the report was written.
    pub fn finish(self, cx: &Context) -> bool {
        let Self {
            report,
            half_hour,
            history,
            writer,
        } = self;
        let warn = |error| {
            cx.log
                .warning(format_args!("{error}; the next tick will report again"))
        };
        let written = writer.and_then(|mut writer| {
            writer.receive::<()>().map_err(unwritable(cx, &report))?;
            Ok(writer)
        });
        match (written, history) {
            (Ok(writer), Some(history)) => finish_history(cx, writer, history),
            (Ok(writer), None) => writer.finish(),
            (Err(error), _) => {
                warn(error);
                return false;
            }
        }
        let copy = LastReport {
            format: Format,
            directory: reports::directory(cx),
            report,
            trigger_file: Some(cx.settings.trigger_file.clone()),
            metrics_file: cx.settings.metrics_file.clone(),
            half_hour: Some(half_hour),
        };
        last_report(cx).store(&copy).unwrap_or_else(warn);
        true
    }
}

/// For a tick with no report to write: shared storage may still lack one of the node's failures.
fn share_history(cx: &Context) {
    let failures = failures::load(cx);
    if cx.settings.report
        && failures.is_unshared
        && let Ok(writer) = start_writer(cx, None, Some(&failures.history))
    {
        finish_history(cx, writer, failures.history);
    }
}

/// Starts the worker that writes to shared storage. It answers for the report, and then for the history and the sweep.
fn start_writer(
    cx: &Context,
    report: Option<&Status>,

    history: Option<&History>,
) -> io::Result<Worker> {
    Worker::start(cx.limit(&reports::directory(cx)), |sender| {
        // The parent may be busy with the action when the time is up.
        let set_alarm = || {
            nix::unistd::alarm::set(
                (cx.settings.read_timeout.as_secs() + 2)
                    .try_into()
                    .unwrap_or(0),
            )
        };
        if let Some(report) = report {
            set_alarm();
            sender.send(reports::write_in_worker(cx, report));
        }
        if let Some(own) = history {
            set_alarm();
            let node = identity::name(cx);
            sender.send(history::write_in_worker(cx, &node, own));
            sender.send(history::sweep_in_worker(cx, &node));
        }
    })
}

fn finish_history(cx: &Context, mut writer: Worker, history: History) {
    match writer.receive().map_err(Error::shared(
        "record the failure in",
        &history::directory(cx),
    )) {
        Ok(()) => {
            failures::mark_shared(cx, history);
            let _ = writer.receive_last::<()>();
        }
        Err(error) => cx
            .log
            .warning(format_args!("{error}; the next tick will try again")),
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
