//! What the nodes' reports prove about the fleet.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::base::format::parse_object;
use crate::base::node_name::NodeName;
use crate::base::text::shorten;
use crate::base::time::Timestamp;
use crate::base::version::Trigger;
use crate::policy::status::{MAX_REASON_BYTES, Report, State, Status};

/// A live node reports within two ticks and one slow read.
pub const SILENCE_GRACE: Duration = Duration::from_mins(3);
pub const MAX_REPORT_BYTES: u64 = 64 * 1024;

/// A node's state as the head node judges it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Standing {
    Silent,
    Unreadable,
    #[serde(untagged)]
    Reported(State),
}

pub type Verdict = Status<Standing>;

impl Standing {
    /// In the order of the table.
    pub const ALL: [Self; 7] = [
        Self::Reported(State::UpToDate),
        Self::Reported(State::Applying),
        Self::Reported(State::Pending),
        Self::Reported(State::Paused),
        Self::Reported(State::Failed),
        Self::Silent,
        Self::Unreadable,
    ];

    fn rank(self) -> Option<usize> {
        Self::ALL.iter().position(|it| *it == self)
    }
}

impl Ord for Standing {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.rank().cmp(&other.rank())
    }
}

impl PartialOrd for Standing {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl std::fmt::Display for Standing {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// Whether `fleet prune` may remove this node's report.
pub fn is_prunable(
    node: &Verdict,
    modified_at: Timestamp,
    older_than: Duration,
    now: Timestamp,
) -> bool {
    // The earlier of two clocks, so that one that ran ahead cannot keep a report for ever.
    let written_at = node
        .updated_at
        .map_or(modified_at, |it| it.min(modified_at));
    node.state == Standing::Silent && now.since(written_at) >= older_than
}

/// A node's report, or the cause of its being unreadable.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Reading {
    Read(Box<Report>),
    Unreadable(String),
}

impl Reading {
    /// Every text is cut to size, so that 10,000 bad reports cannot fill the head node's memory.
    pub fn parse(node: &NodeName, bytes: &[u8]) -> Self {
        let mut status: Report = match parse_object(bytes) {
            Ok(status) => status,
            Err(error) if error.is_data() => return Self::unreadable(&error.to_string()),
            // Without the position, corrupt reports form one group.
            Err(_) => return Self::unreadable("not valid JSON"),
        };
        if status.node != *node {
            return Self::unreadable(&format!("it is the report of {}", status.node));
        }
        // Release 0.1 wrote no `cause`, and its reasons have a fixed form.
        let reason = status.reason.as_deref();
        if !status
            .cause
            .as_ref()
            .zip(reason)
            .is_some_and(|(cause, reason)| reason.ends_with(cause))
        {
            status.cause = reason
                .filter(|_| status.state != State::UpToDate && status.pause.is_none())
                .map(cause_in_release_0_1);
        }
        let pause = status.pause.iter_mut();
        let pause_texts = pause.flat_map(|pause| pause.reason.iter_mut().chain([&mut pause.by]));
        for text in pause_texts
            .chain(&mut status.reason)
            .chain(&mut status.node_type)
            .chain(&mut status.cause)
            .chain(&mut status.activity)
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
    report: Option<&Reading>,
    trigger: &Trigger,
    now: Timestamp,
) -> Verdict {
    let unknown = |state, reason: &str| Verdict {
        reason: Some(reason.to_owned()),
        ..Verdict::bare(node.clone(), state)
    };
    match report {
        None => unknown(Standing::Silent, "no report"),
        Some(Reading::Unreadable(cause)) => unknown(Standing::Unreadable, cause),
        Some(Reading::Read(status)) => match silence(status, trigger, now) {
            None => status.clone().with_state(Standing::Reported(status.state)),
            Some(reason) => Verdict {
                reason: Some(reason.to_owned()),
                has_target: false,
                cause: None,
                ..status.clone().with_state(Standing::Silent)
            },
        },
    }
}

fn silence(report: &Report, trigger: &Trigger, now: Timestamp) -> Option<&'static str> {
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
    pub nodes: Vec<Verdict>,
    pub silent_left_out: bool,
}

/// Nodes that share a state and a cause.
pub struct Group<'a> {
    pub state: Standing,
    pub cause: String,
    pub nodes: Vec<&'a NodeName>,
}

impl Fleet {
    pub fn new(
        trigger: Trigger,
        mut nodes: Vec<Verdict>,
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
        let is_done = |node: &&Verdict| {
            node.state == Standing::Reported(State::UpToDate)
                || (node.state == Standing::Reported(State::Paused) && node.has_target)
        };
        self.nodes.iter().filter(is_done).count()
    }

    pub fn expected(&self) -> usize {
        let counts = |node: &&Verdict| !(self.silent_left_out && node.state == Standing::Silent);
        self.nodes.iter().filter(counts).count()
    }

    pub fn converged(&self) -> bool {
        self.done() > 0 && self.done() == self.expected()
    }

    pub fn groups(&self) -> Vec<Group<'_>> {
        let mut groups: BTreeMap<(Standing, String), Vec<&NodeName>> = BTreeMap::new();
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

    fn cause(&self, node: &Verdict) -> String {
        let reason = node
            .cause
            .as_ref()
            .or(node.reason.as_ref())
            .map_or("", String::as_str);
        match (node.state, &node.target_version) {
            (Standing::Reported(State::Applying), Some(version))
                if node.target_version != self.trigger.version =>
            {
                format!("still applying {version}")
            }
            (Standing::Reported(State::Applying), _) if !reason.is_empty() => {
                format!("retrying after: {reason}")
            }
            (Standing::Reported(State::Paused), _) if node.has_target => {
                format!("has this version; {reason}")
            }
            _ => reason.to_owned(),
        }
    }
}

fn cause_in_release_0_1(reason: &str) -> String {
    let rest = reason.strip_prefix("action exited with status ");
    rest.and_then(|rest| rest.split_once(": "))
        .map_or(reason, |(_, cause)| cause)
        .to_owned()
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

    fn report(state: State, seen: &Trigger) -> Report {
        Report {
            target_version: seen.version.clone(),
            trigger_modified_at: seen.modified_at,
            ..Report::bare("n1".parse().unwrap(), state)
        }
    }

    fn judged(report: &Report, trigger: &Trigger, now: u64) -> Standing {
        let read = Reading::Read(Box::new(report.clone()));
        judge(&report.node, Some(&read), trigger, at(now)).state
    }

    #[test]
    fn a_report_from_before_a_rollback_proves_nothing() {
        let report = report(State::UpToDate, &trigger("v1", 0));
        assert_eq!(
            judged(&report, &trigger("v1", 0), 9999),
            Standing::Reported(State::UpToDate)
        );
        assert_eq!(judged(&report, &trigger("v1", 50), 60), Standing::Silent);
    }

    #[test]
    fn a_node_falls_silent_three_minutes_after_a_time_that_it_stated() {
        let v1 = trigger("v1", 0);
        let failed = Report {
            next_retry_at: Some(at(100)),
            ..report(State::Failed, &v1)
        };
        let applying = Report {
            deadline: Some(at(100)),
            ..report(State::Applying, &v1)
        };
        for report in [&failed, &applying] {
            assert_eq!(judged(report, &v1, 280), Standing::Reported(report.state));
            assert_eq!(judged(report, &v1, 281), Standing::Silent);
        }
        assert_eq!(
            judged(&applying, &trigger("v2", 50), 100),
            Standing::Reported(State::Applying)
        );
        assert_eq!(judged(&applying, &trigger("v2", 50), 101), Standing::Silent);
    }

    #[test]
    fn silent_nodes_are_left_out_only_after_the_grace_and_never_all_of_them() {
        let v1 = trigger("v1", 0);
        let converged = |states: &[Standing], ignore_silent, now| {
            let nodes = states
                .iter()
                .map(|&state| report(State::UpToDate, &v1).with_state(state))
                .collect();
            Fleet::new(v1.clone(), nodes, ignore_silent, at(now)).converged()
        };
        assert!(!converged(
            &[Standing::Reported(State::UpToDate), Standing::Silent],
            true,
            179
        ));
        assert!(converged(
            &[Standing::Reported(State::UpToDate), Standing::Silent],
            true,
            180
        ));
        assert!(!converged(
            &[Standing::Reported(State::UpToDate), Standing::Silent],
            false,
            180
        ));
        assert!(!converged(
            &[Standing::Reported(State::UpToDate), Standing::Unreadable],
            true,
            180
        ));
        assert!(!converged(&[Standing::Silent], true, 180));
        assert!(!converged(&[], false, 180));
    }
}
