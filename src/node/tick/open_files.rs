//! Closes the node's files in which an earlier release has left the action's output open to every user.

use crate::common::context::Context;
use crate::common::error::{Error, Result};
use crate::common::{log_file, paths};
use crate::node::report::failures;
use crate::update::attempt;

/// The caller holds the lock. A failure is only logged, and the next heartbeat tries again.
pub fn close(cx: &Context) {
    let log = &cx.settings.log_file;
    let mut results = vec![
        log_file::close_rotated(log).map_err(Error::local("close the rotated copies of", log)),
        redact_record(cx),
        failures::redact(cx),
    ];
    // Only root needs what these hold.
    let records = cx.path(paths::RECORDS);
    let activity = cx
        .path(paths::VOLATILE_RECORDS)
        .with_added_extension("activity.json");
    for path in [
        log.clone(),
        records.join("last-report.json"),
        records.join("activity.json"),
        activity,
    ] {
        results.push(log_file::close(&path).map_err(Error::local("close", &path)));
    }
    for error in results.into_iter().filter_map(Result::err) {
        cx.log.warning(error);
    }
}

fn redact_record(cx: &Context) -> Result<()> {
    let file = attempt::record_file(cx);
    let Some(mut record) = file.load_if_usable() else {
        return Ok(());
    };
    let mut was_open = false;
    let mend = record.mend.iter_mut().map(|mend| &mut mend.tries);
    for attempt in mend.chain(record.attempt.iter_mut().map(|attempt| &mut attempt.tries)) {
        was_open |= attempt
            .last_failure
            .as_mut()
            .is_some_and(|failure| failure.redact());
    }
    if was_open {
        file.store(&record)
    } else {
        Ok(())
    }
}
