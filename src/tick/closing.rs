//! The one way in which an attempt ends, whether its own tick closes it or a later one.

use crate::base::version::Checkpoint;
use crate::config::Settings;
use crate::error::Result;
use crate::node::{checkpoint, records, saved_files};
use crate::policy::node::decision::Facts;
use crate::policy::node::outcome::{Ending, Evidence};
use crate::policy::node::record::{Failure, Record};

/// The record is written last: until then a kill leaves an unfinished attempt, which runs again.
pub fn close(
    settings: &Settings,
    facts: &mut Facts,
    evidence: &Evidence,
    failure: Option<Failure>,
) -> Result<()> {
    let mut record = facts.record.clone();
    let Some(attempt) = &mut record.attempt else {
        return Ok(());
    };
    if failure.is_none() || evidence.chef.completed {
        saved_files::settle(settings, &attempt.version)?;
    }
    match failure {
        None => record = Record::succeeded(attempt.version.clone()),
        Some(failure) if evidence.ending == Ending::NeverFinished => attempt.interrupt(failure),
        Some(failure) => {
            checkpoint::empty(&settings.checkpoint_file)?;
            facts.checkpoint = Checkpoint::Empty;
            attempt.fail(failure);
        }
    }
    records::store(settings, facts, record)
}
