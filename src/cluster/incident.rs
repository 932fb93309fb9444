//! The failures that a node remembers, and leaves on shared storage for the head node.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::cluster::status::{State, Status};
use crate::common::failure::FailureKind;
use crate::common::json::Format;
use crate::common::node_name::NodeName;
use crate::common::old_data;
use crate::common::version::Version;
use crate::sys::sensitive;
use crate::sys::sensitive::Sensitive;
use crate::sys::time::Timestamp;

pub const KEPT_FOR: Duration = Duration::from_hours(30 * 24);
/// `status` and `fleet` point to failures for this long, which covers a holiday weekend.
pub const RECENT: Duration = Duration::from_hours(7 * 24);
pub const MAX_BYTES: u64 = 64 << 10;
const MAX_ENTRIES: usize = 30;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct History {
    pub format: Format,
    /// The oldest first.
    #[serde(deserialize_with = "old_data::with_texts_hidden")]
    pub failures: Vec<Incident>,
}

/// One run of failed attempts at one version.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Incident {
    pub node: NodeName,
    pub version: Version,
    pub attempts: u32,
    pub first_failed_at: Timestamp,
    pub last_failed_at: Timestamp,
    /// These three are the first failure's. The later ones are often only the rollback's doing.
    pub failure_kind: Option<FailureKind>,
    pub reason: Sensitive,
    pub cause: Option<Sensitive>,
    /// When the first attempt began. `None` for a fault that let none begin.
    pub started_at: Option<Timestamp>,
}

impl Incident {
    pub fn of_report(report: &Status) -> Option<Self> {
        // The reason of a node that has been held since is its hold.
        if !report.has_failed() || matches!(report.state, State::Pending | State::Paused) {
            return None;
        }
        let at = report.updated_at?;
        Some(Self {
            node: report.node.clone(),
            version: report.target_version.clone()?,
            attempts: report.attempts,
            first_failed_at: at,
            last_failed_at: at,
            failure_kind: report.failure_kind.clone(),
            reason: report.reason.clone()?,
            cause: report.cause.clone(),
            started_at: None,
        })
    }

    fn is_continued_by(&self, other: &Self) -> bool {
        (&self.version, self.started_at) == (&other.version, other.started_at)
            && (self.started_at.is_some() || self.reason == other.reason)
    }
}

impl History {
    /// Adding the same entry again changes nothing.
    pub fn add(&mut self, entry: Incident, now: Timestamp) {
        match self
            .failures
            .iter_mut()
            .find(|known| known.is_continued_by(&entry))
        {
            Some(known) => {
                known.attempts = known.attempts.max(entry.attempts);
                known.last_failed_at = known.last_failed_at.max(entry.last_failed_at);
            }
            None => self.failures.push(entry),
        }
        self.failures
            .retain(|incident| now.since(incident.last_failed_at) <= KEPT_FOR);
        self.failures
            .sort_by_key(|incident| incident.first_failed_at);
        let is_too_large = |history: &Self| {
            let size = || serde_json::to_vec(history).map_or(0, |text| text.len() as u64);
            size().max(sensitive::reveal(size)) >= MAX_BYTES
        };
        while self.failures.len() > MAX_ENTRIES || is_too_large(self) {
            // Instance after instance can fail at one version under one name. That must not push out other versions.
            let all = &self.failures;
            let repeat = (1..all.len() - 1).find(|&index| {
                all[..index]
                    .iter()
                    .any(|earlier| earlier.version == all[index].version)
            });
            self.failures.remove(repeat.unwrap_or(0));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn day(number: u64) -> Timestamp {
        Timestamp::default().plus(Duration::from_hours(24 * number))
    }

    fn add(history: &mut History, version: &str, started: u64, failed: u64, reason: &str) {
        let entry = Incident {
            node: NodeName::default(),
            version: version.parse().unwrap(),
            attempts: 1,
            first_failed_at: day(failed),
            last_failed_at: day(failed),
            failure_kind: None,
            reason: Sensitive::of(reason),
            cause: None,
            started_at: Some(Timestamp::default().plus(Duration::from_secs(started))),
        };
        history.add(entry, day(failed));
    }

    #[test]
    fn an_entry_keeps_its_first_reason_and_goes_after_30_days() {
        let mut history = History::default();
        add(&mut history, "v1", 0, 1, "first");
        add(&mut history, "v1", 0, 2, "second");
        add(&mut history, "v2", 1, 32, "other");
        let first = &history.failures[0];
        assert_eq!(
            (
                first.reason.shown(),
                first.first_failed_at,
                first.last_failed_at
            ),
            ("first", day(1), day(2))
        );
        add(&mut history, "v2", 1, 33, "other");
        assert_eq!(history.failures.len(), 1);
    }

    #[test]
    fn a_flood_at_one_version_is_bounded_and_pushes_out_no_other() {
        for reason in ["short".to_owned(), "\x01".repeat(1024)] {
            let mut history = History::default();
            add(&mut history, "v1", 0, 1, "old");
            (1..100).for_each(|instance| add(&mut history, "v2", instance, 2, &reason));
            assert!(
                history.failures.len() <= 30 && serde_json::to_vec(&history).unwrap().len() < 65536
            );
            assert_eq!(history.failures[0].reason.shown(), "old");
        }
    }
}
