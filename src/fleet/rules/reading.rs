//! The files that nodes write, as the head node takes them in.
//!
//! Every text is cut to size, so that 10,000 bad files cannot fill the head node's memory.

use serde::de::DeserializeOwned;

use crate::base::format::parse_object;
use crate::base::node_name::NodeName;
use crate::base::text::shorten;
use crate::history::rules::History;
use crate::report::rules::{MAX_REASON_BYTES, Status};

pub fn report(node: &NodeName, bytes: &[u8]) -> Result<Status, String> {
    let mut report: Status = parse(bytes)?;
    if report.node != *node {
        return Err(format!("it is the report of {}", report.node));
    }
    let reason = report.reason.as_deref();
    if !report
        .cause
        .as_ref()
        .zip(reason)
        .is_some_and(|(cause, reason)| reason.ends_with(cause))
    {
        report.cause = reason.and_then(cause_in_release_0_1);
    }
    let pause = report
        .pause
        .iter_mut()
        .flat_map(|it| it.reason.iter_mut().chain([&mut it.by]));
    let texts = [
        &mut report.reason,
        &mut report.cause,
        &mut report.activity,
        &mut report.node_type,
        &mut report.program_version,
        &mut report.boot_id,
    ];
    let mounts = report.mounts.iter_mut().flatten();
    let mounts = mounts.flat_map(|it| {
        it.detail
            .iter_mut()
            .chain([&mut it.directory, &mut it.filesystem])
    });
    cut(texts.into_iter().flatten().chain(pause).chain(mounts));
    Ok(report)
}

pub fn history(node: &NodeName, bytes: &[u8]) -> Result<History, String> {
    let mut history: History = parse(bytes)?;
    history.failures.retain(|it| it.node == *node);
    cut(history
        .failures
        .iter_mut()
        .flat_map(|it| it.cause.iter_mut().chain([&mut it.reason])));
    Ok(history)
}

fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
    // The error's line and column are left out, so that `fleet` shows all corrupt reports in one row.
    parse_object(bytes).map_err(|error| {
        if error.is_data() {
            error.to_string()
        } else {
            "not valid JSON".to_owned()
        }
    })
}

fn cut<'a>(texts: impl Iterator<Item = &'a mut String>) {
    for text in texts.filter(|it| it.len() > MAX_REASON_BYTES) {
        *text = shorten(text, MAX_REASON_BYTES);
    }
}

/// That release wrote no `cause`, and the form of its reasons can no longer change.
fn cause_in_release_0_1(reason: &str) -> Option<String> {
    Some(
        reason
            .strip_prefix("action exited with status ")?
            .split_once(": ")?
            .1
            .to_owned(),
    )
}
