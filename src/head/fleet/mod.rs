//! The head node's view of all nodes: what their reports prove about the fleet.

pub mod cause;
pub mod command;
pub mod fleet_flags;
pub mod fleet_history;
pub mod fleet_mounts;
pub mod groups;
pub mod kind;
pub mod member;
pub mod node_list;
pub mod notes;
pub mod poller;
pub mod pools;
pub mod progress;
pub mod prune;
pub mod render;
pub mod screen;
pub mod slurm_nodes;
pub mod stumbled;
pub mod tracker;
pub mod verdict;
pub mod wait;

use crate::cluster::status::State;
use crate::head::fleet::member::{Member, Publish};
use crate::head::fleet::pools::{Pool, Pools};
use crate::head::fleet::slurm_nodes::Absence;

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

impl Fleet {
    /// The nodes that count: the running ones, and those that have stumbled and are missed.
    pub fn expected(&self) -> impl Iterator<Item = &Member> {
        self.nodes.iter().filter(|node| node.counts())
    }

    /// Those of them that a rollout can work with.
    pub fn present(&self) -> impl Iterator<Item = &Member> {
        self.nodes.iter().filter(|node| node.absence.is_none())
    }

    /// Silent nodes are shown even when they do not count.
    pub fn listed(&self) -> impl Iterator<Item = &Member> {
        self.nodes
            .iter()
            .filter(|node| node.counts() || node.absence == Some(Absence::Silent))
    }

    pub fn done(&self) -> usize {
        self.expected()
            .filter(|node| node.has_version_and_mounts())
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
            .present()
            .filter(|node| node.is_login_node() && node.is(State::Silent));
        self.expected().count() + missing.sum::<usize>().saturating_sub(silent.count())
    }

    /// A short pool may only be one whose nodes have not yet had a tick.
    pub fn awaits_pool(&self) -> bool {
        self.has_short_pool && !self.publish.grace_left().is_zero()
    }
}
