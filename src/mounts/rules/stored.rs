//! The ledger as any release has stored it.

use chrono::{DateTime, Utc};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::entry::Entry;
use super::ledger::Ledger;
use super::mapping::Mapping;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct StoredLedger {
    mapping: Option<Mapping>,
    changing: Vec<Entry>,
    owed: Vec<Entry>,
    lines_before: Vec<String>,
    ahead_of: Option<DateTime<Utc>>,
    // The rest is release 0.2's.
    seen: Vec<Seen>,
    other_sections: Map<String, Value>,
    in_play: Vec<Entry>,
    missing: Vec<Entry>,
    left_behind: Vec<Entry>,
}

#[derive(Deserialize)]
struct Seen {
    entries: Vec<Entry>,
}

impl From<StoredLedger> for Ledger {
    fn from(mut stored: StoredLedger) -> Self {
        // Release 0.2 promised to leave the others mounted.
        let missing = &stored.missing;
        (stored.left_behind)
            .retain(|old| missing.iter().any(|it| it.directory() == old.directory()));
        let newest = stored.seen.pop().map(|it| Mapping {
            entries: it.entries,
            other_sections: stored.other_sections,
            is_ours: false,
        });
        Self {
            mapping: stored.mapping.or(newest),
            changing: [stored.changing, stored.in_play].concat(),
            owed: [stored.owed, stored.missing, stored.left_behind].concat(),
            lines_before: stored.lines_before,
            ahead_of: stored.ahead_of,
        }
    }
}
