//! The head node's view of all nodes: what their reports prove about the fleet.

pub mod cause;
pub mod command;
pub mod fleet_flags;
pub mod fleet_history;
pub mod fleet_mounts;
pub mod member;
pub mod node_list;
pub mod poller;
pub mod pools;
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
use crate::head::fleet::pools::{Pool, Pools};
use crate::head::fleet::slurm_nodes::Absence;
use crate::sys::sensitive::Sensitive;

pub struct Fleet {
    pub publish: Publish,
    /// In natural order, and with those that are absent.
    pub nodes: Vec<Member>,
    pub pools: Pools,
    /// A login pool lacks a report, and that counts.
    pub has_short_pool: bool,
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

/// Takes the place of the state and the cause of a healthy node whose tick has not come since the publish.
const NOT_YET_REPORTED: &str = "not yet reported";

impl Group<'_> {
    /// The state and the cause, as the text gives them.
    pub fn words(&self) -> (String, &str) {
        match self.cause.as_str() {
            NOT_YET_REPORTED if self.state == State::Silent => (self.cause.clone(), ""),
            cause => (self.state.to_string(), cause),
        }
    }
}

impl Fleet {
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

    /// The expected nodes, and the login nodes of which not even a silent report is known.
    pub fn size(&self) -> usize {
        let missing = self
            .pools
            .listed
            .iter()
            .filter(|_| self.has_short_pool)
            .map(Pool::missing);
        let silent = self
            .expected()
            .filter(|node| node.status.is_login_node() && node.is(State::Silent));
        self.expected().count() + missing.sum::<usize>().saturating_sub(silent.count())
    }

    /// A short pool may only be one whose nodes have not yet had a tick.
    pub fn awaits_pool(&self) -> bool {
        self.has_short_pool && !self.publish.grace_left().is_zero()
    }

    pub fn converged(&self) -> bool {
        let is_any_down = self
            .nodes
            .iter()
            .any(|node| node.absence == Some(Absence::Down));
        let is_all_down = is_any_down && self.expected().all(|node| node.status.is_login_node());
        let nothing_runs =
            self.is_from_slurm && self.listed().all(|node| node.status.is_login_node());
        let may_lack_nodes = self.may_lack_nodes || self.has_short_pool || is_all_down;
        !may_lack_nodes
            && self.done() == self.expected().count()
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
        let is_early =
            node.is(State::Silent) && node.is_fresh && !node.has_rebooted && node.answer.is_none();
        match cause.unwrap_or_default() {
            _ if is_early && !self.publish.grace_left().is_zero() => NOT_YET_REPORTED.into(),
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
