//! The failures of the whole fleet.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use super::rules::Incident;
use crate::base::node_name::NodeName;
use crate::config::Settings;
use crate::error::Result;
use crate::history;
use crate::report;
use crate::sys;

pub struct Failures {
    /// The version that began to fail last comes first, and its nodes are in natural order.
    pub entries: Vec<Incident>,
    pub unreadable: Vec<NodeName>,
}

pub fn gather(settings: &Settings, since: Duration) -> Result<Failures> {
    let (mut entries, mut unreadable) = (Vec::new(), Vec::new());
    let histories = history::shared::read(settings)?;
    // Release 0.1 keeps no history, and another node may have been unable to write its own.
    let reports = report::shared::read(
        settings,
        |node| !histories.contains_key(node),
        Default::default(),
    )?;
    entries.extend(
        reports
            .values()
            .filter_map(|it| Incident::of_report(it.content.as_ref().ok()?)),
    );
    drop(reports);
    for (node, stored) in histories {
        match stored.content {
            Ok(history) => entries.extend(history.failures),
            Err(_) => unreadable.push(node),
        }
    }
    let now = sys::now();
    entries.retain(|it| now.since(it.last_failed_at) <= since);
    let mut began = BTreeMap::new();
    for entry in &entries {
        let latest = began
            .entry(entry.version.clone())
            .or_insert(entry.first_failed_at);
        *latest = entry.first_failed_at.max(*latest);
    }
    let rank = |entry: &Incident| {
        Reverse(
            began
                .get_key_value(&entry.version)
                .map(|(version, time)| (*time, version)),
        )
    };
    entries.sort_by(|a, b| {
        (rank(a), &a.node, a.first_failed_at).cmp(&(rank(b), &b.node, b.first_failed_at))
    });
    unreadable.sort();
    Ok(Failures {
        entries,
        unreadable,
    })
}
