//! What an attempt or a mend writes as it starts and as it ends. The order of the writes makes a kill safe.

use crate::common::context::Context;
use crate::common::error::Result;
use crate::common::failure::Failure;
use crate::common::hold::Pause;
use crate::common::lock::Claim;
use crate::common::records::RecordFile;
use crate::common::version::Version;
use crate::sys::{self, atomic, process};
use crate::update::checkpoint;
use crate::update::child::{Child, Ending};
use crate::update::decision::Decision;
use crate::update::facts::Facts;
use crate::update::record::{BootVersion, Phase, Record};

pub fn record_file(cx: &Context) -> RecordFile<Record> {
    RecordFile::new(cx, "state.json", atomic::PUBLIC)
}

pub fn pause_file(cx: &Context) -> RecordFile<Pause> {
    RecordFile::new(cx, "pause.json", atomic::CONTENDED)
}

/// The pause, if one holds now. A damaged one does not.
pub fn read_pause(cx: &Context) -> Result<Option<Pause>> {
    let pause = pause_file(cx).load_unless_damaged()?.unwrap_or_default();
    Ok(pause.filter(|pause| pause.holds_at(sys::now())))
}

/// The facts that the local records hold, and which of those are damaged. Damage never stops an update.
pub fn read_facts(cx: &Context) -> Result<(Facts, Vec<String>)> {
    let (mut facts, mut damage) = (Facts::default(), Vec::new());
    match record_file(cx).load_unless_damaged()? {
        Ok(record) => facts.record = record.unwrap_or_default(),
        Err(error) => {
            facts.record.was_damaged = true;
            damage.push(format!("{error}; it counts as an unfinished attempt"));
        }
    }
    match pause_file(cx).load_unless_damaged()? {
        Ok(pause) => facts.pause = pause,
        Err(error) => damage.push(format!("{error}; updates are not paused")),
    }
    facts.boot_version.clone_from(&facts.record.boot_version);
    facts.launched_at = facts.record.launched_at;
    Ok((facts, damage))
}

/// Whether the process that runs the record's attempt or mend is alive.
pub fn is_supervised(record: &Record) -> bool {
    record
        .open_run()
        .is_some_and(|run| process::is_alive(&run.supervisor))
}

/// Whether a tick is about to start an attempt or a mend, or runs one.
pub fn is_at_work(cx: &Context) -> bool {
    Claim::is_taken(cx)
        || record_file(cx)
            .load_if_usable()
            .is_some_and(|record| is_supervised(&record))
}

/// Stores `record` with the waiting child in it. One write holds both, so whoever finds the attempt can end its processes.
pub fn record_start(cx: &Context, mut record: Record, child: &Child) -> Result<Record> {
    record.action_group = Some(child.identity.clone());
    record.action_service = process::service(child.identity.pid);
    record_file(cx).store(&record)?;
    Ok(record)
}

/// Closes the record's attempt. The record is written last: until then a kill leaves an unfinished attempt, which runs again.
pub fn record_end(
    cx: &Context,
    mut record: Record,
    ending: &Ending,
    failure: Option<Failure>,
) -> Result<()> {
    let Some(attempt) = &mut record.attempt else {
        return Ok(());
    };
    match failure {
        None => {
            let (version, mounts) = (attempt.version.clone(), record.mounts.clone());
            record = Record {
                mounts,
                ..record.after_success(version)
            };
        }
        Some(failure) if *ending == Ending::NeverFinished => {
            attempt.tries.fail(failure, Phase::Interrupted)
        }
        Some(failure) => {
            checkpoint::empty(cx)?;
            attempt.tries.fail(failure, Phase::Failed);
        }
    }
    record_file(cx).store(&record)
}

/// Takes `version` as applied without an action. The record comes first: after a kill between the
/// two writes, the node just runs the action.
pub fn adopt(cx: &Context, version: &Version) -> Result<()> {
    cx.log.stop_holding_back();
    cx.log.info(format_args!(
        "Decision: {}",
        Decision::Adopt(version.clone())
    ));
    let record = Record {
        is_adopted: true,
        applied_version: Some(version.clone()),
        boot_version: Some(BootVersion::Known(version.clone())),
        ..Record::default()
    };
    checkpoint::write_after(cx, version, || record_file(cx).store(&record))
}
