//! What the nodes' reports prove about the fleet.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::base::format::parse_object;
use crate::base::node_name::NodeName;
use crate::base::text::shorten;
use crate::base::time::Timestamp;
use crate::base::version::Trigger;
use crate::policy::status::{MAX_REASON_BYTES, State, Status};

/// A live node reports within two ticks and one slow read.
pub const SILENCE_GRACE: Duration = Duration::from_mins(3);
pub const MAX_REPORT_BYTES: u64 = 64 * 1024;

/// A node's report, or the cause of its being unreadable.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Report {
    Read(Box<Status>),
    Unreadable(String),
}

impl Report {
    /// Every text is cut to size, so that 10,000 bad reports cannot fill the head node's memory.
    pub fn parse(node: &NodeName, bytes: &[u8]) -> Self {
        let mut status: Status = match parse_object(bytes) {
            Ok(status) => status,
            Err(error) if error.is_data() => return Self::unreadable(&error.to_string()),
            // Without the position, corrupt reports form one group.
            Err(_) => return Self::unreadable("not valid JSON"),
        };
        if status.node != *node {
            return Self::unreadable(&format!("it is the report of {}", status.node));
        }
        if matches!(
            status.state,
            State::Unknown | State::Silent | State::Unreadable
        ) {
            return Self::unreadable(&format!("no node reports the state {}", status.state));
        }
        let pause = status.pause.iter_mut();
        let pause_texts = pause.flat_map(|pause| pause.reason.iter_mut().chain([&mut pause.by]));
        for text in pause_texts
            .chain(&mut status.reason)
            .chain(&mut status.node_type)
        {
            *text = shorten(text, MAX_REASON_BYTES);
        }
        Self::Read(Box::new(status))
    }

    pub fn unreadable(cause: &str) -> Self {
        Self::Unreadable(shorten(cause, 200))
    }
}

/// One node as the head node should see it.
pub fn judge(
    node: &NodeName,
    report: Option<&Report>,
    trigger: &Trigger,
    now: Timestamp,
) -> Status {
    let unknown = |state, reason: &str| Status {
        reason: Some(reason.to_owned()),
        ..Status::bare(node.clone(), state)
    };
    match report {
        None => unknown(State::Silent, "no report"),
        Some(Report::Unreadable(cause)) => unknown(State::Unreadable, cause),
        Some(Report::Read(status)) => match silence(status, trigger, now) {
            None => Status::clone(status),
            Some(reason) => Status {
                state: State::Silent,
                reason: Some(reason.to_owned()),
                has_target: false,
                ..Status::clone(status)
            },
        },
    }
}

fn silence(report: &Status, trigger: &Trigger, now: Timestamp) -> Option<&'static str> {
    let overdue =
        |time: Option<Timestamp>| time.is_some_and(|time| now.since(time) > SILENCE_GRACE);
    let current = report.target_version == trigger.version
        && report.trigger_modified_at == trigger.modified_at;
    let busy = report.state == State::Applying && report.deadline.is_some_and(|end| now <= end);
    if !current && !busy {
        Some("no report since the publish")
    } else if overdue(report.deadline) {
        Some("no report since its action's deadline")
    } else if overdue(report.next_retry_at) {
        Some("no report since its retry was due")
    } else {
        None
    }
}

/// How much longer a silent node may just be one whose tick has not come yet.
pub fn grace_left(trigger: &Trigger, now: Timestamp) -> Duration {
    let Some(published_at) = trigger.modified_at else {
        return Duration::ZERO;
    };
    Timestamp::from(published_at).plus(SILENCE_GRACE).since(now)
}

pub struct Fleet {
    pub trigger: Trigger,
    /// Judged, and in natural order.
    pub nodes: Vec<Status>,
    pub silent_left_out: bool,
}

/// Nodes that share a state and a cause.
pub struct Group<'a> {
    pub state: State,
    pub cause: String,
    pub nodes: Vec<&'a NodeName>,
}

impl Fleet {
    pub fn new(
        trigger: Trigger,
        mut nodes: Vec<Status>,
        ignore_silent: bool,
        now: Timestamp,
    ) -> Self {
        nodes.sort_by(|a, b| a.node.cmp(&b.node));
        let silent_left_out = ignore_silent && grace_left(&trigger, now).is_zero();
        Self {
            trigger,
            nodes,
            silent_left_out,
        }
    }

    /// A node that was paused after it had applied the version is not behind.
    pub fn done(&self) -> usize {
        let is_done = |node: &&Status| {
            node.state == State::UpToDate || (node.state == State::Paused && node.has_target)
        };
        self.nodes.iter().filter(is_done).count()
    }

    pub fn expected(&self) -> usize {
        let counts = |node: &&Status| !(self.silent_left_out && node.state == State::Silent);
        self.nodes.iter().filter(counts).count()
    }

    pub fn converged(&self) -> bool {
        self.done() > 0 && self.done() == self.expected()
    }

    pub fn groups(&self) -> Vec<Group<'_>> {
        let mut groups: BTreeMap<(State, String), Vec<&NodeName>> = BTreeMap::new();
        for node in &self.nodes {
            let key = (node.state, self.cause(node));
            groups.entry(key).or_default().push(&node.node);
        }
        let group = |((state, cause), nodes)| Group {
            state,
            cause,
            nodes,
        };
        groups.into_iter().map(group).collect()
    }

    fn cause(&self, node: &Status) -> String {
        let reason = node.reason.as_deref().unwrap_or_default();
        match (node.state, &node.target_version) {
            (State::Applying, Some(version)) if node.target_version != self.trigger.version => {
                format!("still applying {version}")
            }
            (State::Applying, _) if !reason.is_empty() => {
                format!("retrying after: {}", without_exit_status(reason))
            }
            (State::Paused, _) if node.has_target => format!("has this version; {reason}"),
            _ => without_exit_status(reason).to_owned(),
        }
    }
}

/// The action's own words say more than the status that precedes them.
fn without_exit_status(reason: &str) -> &str {
    let rest = reason.strip_prefix("action exited with status ");
    rest.and_then(|rest| rest.split_once(": "))
        .map_or(reason, |(_, cause)| cause)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: u64) -> Timestamp {
        Timestamp::default().plus(Duration::from_secs(seconds))
    }

    fn trigger(version: &str, seconds: u64) -> Trigger {
        Trigger {
            version: version.parse().ok(),
            modified_at: Some(at(seconds).utc()),
        }
    }

    fn report(state: State, seen: &Trigger) -> Status {
        Status {
            target_version: seen.version.clone(),
            trigger_modified_at: seen.modified_at,
            ..Status::bare("n1".parse().unwrap(), state)
        }
    }

    fn judged(report: &Status, trigger: &Trigger, now: u64) -> State {
        let read = Report::Read(Box::new(report.clone()));
        judge(&report.node, Some(&read), trigger, at(now)).state
    }

    #[test]
    fn a_report_from_before_a_rollback_proves_nothing() {
        let report = report(State::UpToDate, &trigger("v1", 0));
        assert_eq!(judged(&report, &trigger("v1", 0), 9999), State::UpToDate);
        assert_eq!(judged(&report, &trigger("v1", 50), 60), State::Silent);
    }

    #[test]
    fn a_node_falls_silent_three_minutes_after_a_time_that_it_stated() {
        let v1 = trigger("v1", 0);
        let failed = Status {
            next_retry_at: Some(at(100)),
            ..report(State::Failed, &v1)
        };
        let applying = Status {
            deadline: Some(at(100)),
            ..report(State::Applying, &v1)
        };
        for report in [&failed, &applying] {
            assert_eq!(judged(report, &v1, 280), report.state);
            assert_eq!(judged(report, &v1, 281), State::Silent);
        }
        assert_eq!(judged(&applying, &trigger("v2", 50), 100), State::Applying);
        assert_eq!(judged(&applying, &trigger("v2", 50), 101), State::Silent);
    }

    #[test]
    fn silent_nodes_are_left_out_only_after_the_grace_and_never_all_of_them() {
        let v1 = trigger("v1", 0);
        let converged = |states: &[State], ignore_silent, now| {
            let nodes = states.iter().map(|&state| report(state, &v1)).collect();
            Fleet::new(v1.clone(), nodes, ignore_silent, at(now)).converged()
        };
        assert!(!converged(&[State::UpToDate, State::Silent], true, 179));
        assert!(converged(&[State::UpToDate, State::Silent], true, 180));
        assert!(!converged(&[State::UpToDate, State::Silent], false, 180));
        assert!(!converged(&[State::UpToDate, State::Unreadable], true, 180));
        assert!(!converged(&[State::Silent], true, 180));
        assert!(!converged(&[], false, 180));
    }
}
