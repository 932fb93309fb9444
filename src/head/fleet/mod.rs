//! The head node's view of all nodes: what their reports prove about the fleet.

pub mod cause;
pub mod command;
pub mod fleet_flags;
pub mod fleet_history;
pub mod fleet_mounts;
pub mod member;
pub mod node_list;
pub mod poller;
pub mod progress;
pub mod prune;
pub mod render;
pub mod screen;
pub mod slurm_nodes;
pub mod tracker;
pub mod wait;

use std::borrow::Cow;
use std::collections::BTreeMap;

use crate::cluster::status::State;
use crate::common::node_name::NodeName;
use crate::head::fleet::member::{Member, Publish};
use crate::head::fleet::slurm_nodes::Absence;
use crate::sys::sensitive::Sensitive;

pub struct Fleet {
    pub publish: Publish,
    /// In natural order, and with those that are absent.
    pub nodes: Vec<Member>,
    /// Slurm has said which nodes run, so that none at all is an answer too.
    pub is_from_slurm: bool,
    /// Slurm should have said so, and could not be asked.
    pub may_lack_nodes: bool,
}

/// Nodes that share a state and a fault.
pub struct Group<'a> {
    pub state: State,
    pub cause: String,
    pub nodes: Vec<&'a NodeName>,
}

impl Fleet {
    pub fn new(
        publish: Publish,
        mut nodes: Vec<Member>,
        is_from_slurm: bool,
        ignore_silent: bool,
    ) -> Self {
        nodes.sort_by(|a, b| a.status.node.cmp(&b.status.node));
        for node in &mut nodes {
            if ignore_silent && node.absence.is_none() && node.is_gone() {
                node.absence = Some(Absence::Silent);
            }
        }
        Self {
            publish,
            nodes,
            is_from_slurm,
            may_lack_nodes: false,
        }
    }

    pub fn expected(&self) -> impl Iterator<Item = &Member> {
        self.nodes.iter().filter(|node| node.absence.is_none())
    }

    /// Silent nodes are shown even when they do not count.
    pub fn listed(&self) -> impl Iterator<Item = &Member> {
        self.nodes
            .iter()
            .filter(|node| matches!(node.absence, None | Some(Absence::Silent)))
    }

    pub fn done(&self) -> usize {
        self.expected()
            .filter(|node| node.status.has_version_and_mounts())
            .count()
    }

    pub fn converged(&self) -> bool {
        let nothing_runs =
            self.is_from_slurm && self.listed().all(|node| node.status.is_login_node());
        !self.may_lack_nodes
            && self
                .expected()
                .all(|node| node.status.has_version_and_mounts())
            && (self.done() > 0 || nothing_runs)
    }

    /// By state, and then by cause.
    pub fn groups(&self, is_shown: impl Fn(&Member) -> bool) -> Vec<Group<'_>> {
        let mut by_state: BTreeMap<State, Vec<_>> = BTreeMap::new();
        for node in self.listed().filter(|node| is_shown(node)) {
            by_state
                .entry(node.status.state)
                .or_default()
                .push((&node.status.node, self.cause(node)));
        }
        let mut groups = Vec::new();
        for (state, nodes) in by_state {
            for group in cause::group(
                nodes
                    .iter()
                    .map(|(name, cause)| (*name, cause.as_ref(), *name)),
            ) {
                groups.push(Group {
                    state,
                    cause: group.example.to_owned(),
                    nodes: group.members,
                });
            }
        }
        groups.sort_by(|a, b| (a.state, &a.cause).cmp(&(b.state, &b.cause)));
        groups
    }

    fn cause<'a>(&self, node: &'a Member) -> Cow<'a, str> {
        let status = &node.status;
        let cause = status
            .cause
            .as_ref()
            .or(status.reason.as_ref())
            .map(Sensitive::shown);
        if node.is(State::Applying) {
            let mut parts: Vec<_> = status
                .activity
                .iter()
                .map(|activity| activity.shown().to_owned())
                .collect();
            match (&status.target_version, cause) {
                (Some(version), _) if status.target_version != self.publish.trigger.version => {
                    parts.push(format!("still applying {version}"))
                }
                (_, Some(cause)) => parts.push(format!("retrying after: {cause}")),
                _ => {}
            }
            return parts.join("; ").into();
        }
        match cause.unwrap_or_default() {
            cause if node.is(State::Paused) && status.has_target => {
                format!("has this version; {cause}").into()
            }
            cause => cause.into(),
        }
    }

    /// How many of the listed nodes run each release of this program.
    pub fn program_versions(&self) -> BTreeMap<&str, usize> {
        let mut counts = BTreeMap::new();
        for status in self
            .listed()
            .map(|node| &node.status)
            .filter(|status| status.updated_at.is_some())
        {
            *counts
                .entry(status.program_version.as_deref().unwrap_or("0.1"))
                .or_default() += 1;
        }
        counts
    }
}
