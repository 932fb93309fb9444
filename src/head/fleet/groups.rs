//! The fleet's nodes by state and by cause, as the text shows them.

use std::borrow::Cow;
use std::collections::BTreeMap;

use derive_more::Display;

use crate::cluster::status::{State, Status};
use crate::common::hold::Hold;
use crate::common::node_name::NodeName;
use crate::head::fleet::member::{Known, Member, Silence};
use crate::head::fleet::{Fleet, cause};
use crate::sys::sensitive::Sensitive;

/// Nodes that share a state and a fault.
pub struct Group<'a> {
    pub label: Label,
    pub cause: String,
    pub nodes: Vec<&'a NodeName>,
}

/// What the text calls a node.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Display)]
pub enum Label {
    State(State),
    /// It is silent only because its tick has not come since the publish.
    #[display("not yet reported")]
    NotYetReported,
}

impl Label {
    pub fn state(self) -> State {
        match self {
            Self::State(state) => state,
            Self::NotYetReported => State::Silent,
        }
    }
}

pub fn of(fleet: &Fleet, is_shown: impl Fn(&Member) -> bool) -> Vec<Group<'_>> {
    let mut by_label: BTreeMap<Label, Vec<_>> = BTreeMap::new();
    for node in fleet.listed().filter(|node| is_shown(node)) {
        let is_early = node.silence() == Some(Silence::EarlierPublish)
            && !fleet.publish.grace_left().is_zero();
        let (label, cause) = if is_early {
            (Label::NotYetReported, "".into())
        } else {
            (Label::State(node.state()), describe(fleet, node))
        };
        by_label.entry(label).or_default().push((&node.name, cause));
    }
    let mut groups = Vec::new();
    for (label, nodes) in by_label {
        let causes = nodes
            .iter()
            .map(|(name, cause)| (*name, cause.as_ref(), *name));
        groups.extend(cause::group(causes).into_iter().map(|group| Group {
            label,
            cause: group.example.to_owned(),
            nodes: group.members,
        }));
    }
    groups.sort_by(|a, b| (a.label, &a.cause).cmp(&(b.label, &b.cause)));
    groups
}

fn describe<'a>(fleet: &Fleet, node: &'a Member) -> Cow<'a, str> {
    match &node.known {
        Known::NoReport => "no report".into(),
        Known::Unreadable(cause) => cause.into(),
        Known::InJob(_) => Hold::Job.to_string().into(),
        Known::Silent(report, silence) if node.has_failed() => format!(
            "{silence}; it had failed: {}",
            cause_in(report).unwrap_or_default()
        )
        .into(),
        Known::Silent(report, silence) if node.has_stumbled() => match &report.activity {
            Some(activity) => format!("{silence}; it was applying: {}", activity.shown()).into(),
            None => format!("{silence}; it was applying").into(),
        },
        Known::Silent(_, silence) => silence.to_string().into(),
        Known::Live(report) if report.state == State::Applying => {
            describe_work(fleet, report).into()
        }
        Known::Live(report) if report.state == State::Paused && report.has_target => {
            format!("has this version; {}", cause_in(report).unwrap_or_default()).into()
        }
        Known::Live(report) => cause_in(report).unwrap_or_default().into(),
    }
}

fn describe_work(fleet: &Fleet, report: &Status) -> String {
    let activity = report
        .activity
        .iter()
        .map(|activity| activity.shown().to_owned());
    let earlier = match &report.target_version {
        Some(version) if report.target_version != fleet.publish.trigger.version => {
            Some(format!("still applying {version}"))
        }
        _ => cause_in(report).map(|cause| format!("retrying after: {cause}")),
    };
    activity.chain(earlier).collect::<Vec<_>>().join("; ")
}

fn cause_in(report: &Status) -> Option<&str> {
    report
        .cause
        .as_ref()
        .or(report.reason.as_ref())
        .map(Sensitive::shown)
}
