//! Tells the head node of each change in this node's status, and of nothing else.
//!
//! A local copy of the last report saves an idle tick from looking at shared storage. The copy is
//! removed before a report is written and stored after, so a kill in between only repeats the report.

use std::io;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::rules::{FailureKind, Status};
use crate::base::format::Format;
use crate::config::{Settings, paths};
use crate::error::{Error, Result};
use crate::history;
use crate::history::rules::{History, Incident};
use crate::node::identity;
use crate::node::log::Log;
use crate::node::records::RecordFile;
use crate::report;
use crate::shared::folder;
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
}

fn last_report(settings: &Settings) -> RecordFile<LastReport> {
    RecordFile::new(settings, "last-report.json", atomic::PUBLIC)
}

pub fn is_news(settings: &Settings, status: &Status) -> bool {
    let reported = |last: LastReport| {
        last.directory == report::shared::directory(settings)
            && last.metrics_file == settings.metrics_file
            && status.repeats(&last.report)
    };
    settings.report
        && !last_report(settings)
            .load()
            .ok()
            .flatten()
            .is_some_and(reported)
}

/// Fills in what a broken config file no longer says.
pub fn recall_destinations(settings: &mut Settings) {
    let Ok(Some(last)) = last_report(settings).load() else {
        return;
    };
    if settings.trigger_file == settings.root.join(paths::TRIGGER) {
        settings.trigger_file = last
            .trigger_file
            .unwrap_or_else(|| last.directory.with_file_name("update_trigger"));
    }
    settings.node_name.get_or_insert(last.report.node);
    settings.metrics_file = settings.metrics_file.take().or(last.metrics_file);
}

/// A report on its way. A failure is only a warning, and the next tick tries again.
pub struct Reporting {
    report: Status,
    /// The node's failures, if shared storage lacks some. They follow the report.
    history: Option<History>,
    writer: Result<Worker>,
}

impl Reporting {
    pub fn start(settings: &Settings, report: Status) -> Self {
        // A failed attempt is noted as it closes. These faults have no attempt.
        let is_fault = match report.failure_kind {
            Some(FailureKind::Mounts) => report.owes_mounts,
            ref kind => matches!(kind, Some(FailureKind::Local | FailureKind::Config)),
        };
        let fault = Incident::of_report(&report).filter(|_| is_fault);
        let failures = fault.map_or_else(
            || history::own::load(settings),
            |it| history::own::add(settings, it),
        );
        let history = failures.is_unshared.then_some(failures.history);
        let writer = forget_last_report(settings, &report).and_then(|()| {
            start_writer(settings, Some(&report), history.as_ref())
                .map_err(unwritable(settings, &report))
        });
        Self {
            report,
            history,
            writer,
        }
    }

    /// Whether the writer has answered, or has run out of time.
    pub fn is_ready(&self) -> bool {
        self.writer.as_ref().map_or(true, Worker::is_ready)
    }

    /// Returns whether the report was written.
    pub fn finish(self, settings: &Settings, log: &mut Log) -> bool {
        let Self {
            report,
            history,
            writer,
        } = self;
        let written = writer.and_then(|mut it| {
            it.receive()
                .map(|()| it)
                .map_err(unwritable(settings, &report))
        });
        let was_written = written.is_ok();
        let remembered = written.and_then(|writer| {
            match history {
                Some(history) => finish_history(settings, writer, history, log),
                None => writer.finish(),
            }
            last_report(settings).store(&LastReport {
                format: Format,
                directory: report::shared::directory(settings),
                report,
                trigger_file: Some(settings.trigger_file.clone()),
                metrics_file: settings.metrics_file.clone(),
            })
        });
        if let Err(error) = remembered {
            log.warning(format_args!("{error}; the next tick will report again"));
        }
        was_written
    }
}

/// For a tick with no report to write: shared storage may still lack one of the node's failures.
pub fn bring_history(settings: &Settings, log: &mut Log) {
    let failures = history::own::load(settings);
    if settings.report
        && failures.is_unshared
        && let Ok(writer) = start_writer(settings, None, Some(&failures.history))
    {
        finish_history(settings, writer, failures.history, log);
    }
}

/// The action need not wait for it. It answers for the report, and then for the history and the sweep.
fn start_writer(
    settings: &Settings,
    report: Option<&Status>,
    history: Option<&History>,
) -> io::Result<Worker> {
    Worker::start(
        settings.limit(&report::shared::directory(settings)),
        |sender| {
            // The parent may be busy with the action when the time is up.
            let set_alarm = || {
                nix::unistd::alarm::set(
                    (settings.read_timeout.as_secs() + 2)
                        .try_into()
                        .unwrap_or(0),
                )
            };
            if let Some(report) = report {
                set_alarm();
                sender.send(report::shared::write_in_worker(settings, report));
            }
            if let Some(own) = history {
                set_alarm();
                let node = identity::name(settings);
                sender.send(history::shared::write_in_worker(settings, &node, own));
                sender.send(history::shared::sweep_in_worker(settings, &node));
            }
        },
    )
}

fn finish_history(settings: &Settings, mut writer: Worker, history: History, log: &mut Log) {
    match writer.receive().map_err(Error::shared(
        "record the failure in",
        &history::shared::directory(settings),
    )) {
        Ok(()) => {
            history::own::mark_shared(settings, history);
            let _ = writer.receive_last::<()>();
        }
        Err(error) => log.warning(format_args!("{error}; the next tick will try again")),
    }
}

fn forget_last_report(settings: &Settings, status: &Status) -> Result<()> {
    let record = last_report(settings);
    record
        .remove()
        .map(drop)
        .or_else(|error| match record.load() {
            // If the node returns to the state in the old copy, it would skip a report that is due.
            Ok(Some(last)) if last.report.trigger_modified_at == status.trigger_modified_at => {
                Err(error)
            }
            // Otherwise the head node should hear of the read-only disk.
            _ => Ok(()),
        })
}

fn unwritable(settings: &Settings, status: &Status) -> impl FnOnce(std::io::Error) -> Error {
    let path = folder::path(&report::shared::directory(settings), &status.node);
    move |error| Error::shared("write the report", &path)(error)
}
