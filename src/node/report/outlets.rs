//! The three places that a node's status goes to: its metrics, its report, and its history of failures.

use crate::cluster::status::Status;
use crate::common::context::Context;
use crate::common::error::Result;
use crate::node::report::reporter::Reporting;
use crate::node::report::{failures, metrics};

/// Writes all three, as far as they have changed.
pub fn write(cx: &Context, status: Status) -> Result<()> {
    let has_storage = status.trigger_modified_at.is_some();
    let reporting = start(cx, status)?;
    if reporting.is_none_or(|reporting| reporting.finish(cx)) && has_storage {
        failures::share(cx);
    }
    Ok(())
}

/// Writes what is local, and starts the report if one is due.
pub fn start(cx: &Context, status: Status) -> Result<Option<Reporting>> {
    if let Some(path) = &cx.settings.metrics_file
        && let Err(error) = metrics::write(path, &status)
    {
        cx.log.warning(error);
    }
    let reporting = Reporting::start_if_due(cx, status)?;
    if let Some(reporting) = &reporting {
        failures::add_fault_without_attempt(cx, reporting.report());
    }
    Ok(reporting)
}
