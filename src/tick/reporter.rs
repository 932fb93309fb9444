//! Tells the head node of each change in this node's status, and of nothing else.
//!
//! A local copy of the last report saves an idle tick from looking at shared storage. The copy is
//! removed before a report is written and stored after, so a kill in between only repeats the report.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::base::format::Format;
use crate::config::Settings;
use crate::error::{Error, Result};
use crate::node::log::Log;
use crate::node::records::RecordFile;
use crate::policy::status::Report;
use crate::shared::reports;
use crate::sys::atomic;
use crate::sys::worker::Worker;

#[derive(Serialize, Deserialize)]
struct LastReport {
    format: Format,
    directory: PathBuf,
    report: Report,
}

fn last_report(settings: &Settings) -> RecordFile<LastReport> {
    RecordFile::new(settings, "last-report.json", atomic::PUBLIC)
}

pub fn is_news(settings: &Settings, status: &Report) -> bool {
    let reported = |last: LastReport| {
        last.directory == reports::directory(settings) && status.repeats(&last.report)
    };
    settings.report
        && !last_report(settings)
            .load()
            .ok()
            .flatten()
            .is_some_and(reported)
}

/// A report on its way. A failure is only a warning, and the next tick tries again.
pub struct Reporting {
    status: Report,
    writer: Result<Worker>,
}

impl Reporting {
    pub fn start(settings: &Settings, status: Report) -> Self {
        let writer = forget_last_report(settings, &status).and_then(|()| {
            reports::start_writing(settings, &status).map_err(unwritable(settings, &status))
        });
        Self { status, writer }
    }

    /// Whether `finish` would return at once.
    pub fn is_ready(&self) -> bool {
        self.writer.as_ref().map_or(true, Worker::is_ready)
    }

    pub fn finish(self, settings: &Settings, log: &mut Log) {
        let Self { status, writer } = self;
        let written =
            writer.and_then(|it| it.receive_last().map_err(unwritable(settings, &status)));
        let directory = reports::directory(settings);
        let remember = |()| {
            last_report(settings).store(&LastReport {
                format: Format,
                directory,
                report: status,
            })
        };
        if let Err(error) = written.and_then(remember) {
            log.warning(format_args!("{error}; the next tick will report again"));
        }
    }
}

fn forget_last_report(settings: &Settings, status: &Report) -> Result<()> {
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

fn unwritable(settings: &Settings, status: &Report) -> impl FnOnce(std::io::Error) -> Error {
    let path = reports::path(&reports::directory(settings), &status.node);
    move |error| Error::shared("write the report", &path)(error)
}
