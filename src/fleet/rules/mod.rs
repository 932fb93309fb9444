//! The head node's rules: what the nodes' reports prove about the fleet.

pub mod cause;
pub mod census;
pub mod node_list;
pub mod reading;
pub mod verdict;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::time::Duration;

use self::verdict::{Absence, Node, Publish, SILENCE_GRACE};
use crate::base::node_name::NodeName;
use crate::report::rules::State;

impl Publish {
    /// How much longer a silent node may just be one whose tick has not come yet.
    pub fn grace_left(&self) -> Duration {
        SILENCE_GRACE.saturating_sub(self.age)
    }
}

pub struct Fleet {
    pub publish: Publish,
    /// In natural order, and with those that are absent.
    pub nodes: Vec<Node>,
    /// Slurm has said which nodes run, so that none at all is an answer too.
    pub is_from_slurm: bool,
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
        mut nodes: Vec<Node>,
        is_from_slurm: bool,
        ignore_silent: bool,
    ) -> Self {
        nodes.sort_by(|a, b| a.verdict.node.cmp(&b.verdict.node));
        for node in nodes
            .iter_mut()
            .filter(|it| it.absence.is_none() && it.is_gone())
        {
            // Slurm cannot say whether a login node still exists.
            if ignore_silent || (is_from_slurm && node.verdict.is_login_node()) {
                node.absence = Some(Absence::Silent);
            }
        }
        Self {
            publish,
            nodes,
            is_from_slurm,
        }
    }

    pub fn expected(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(|it| it.absence.is_none())
    }

    /// Silent nodes are shown even when they do not count.
    pub fn listed(&self) -> impl Iterator<Item = &Node> {
        self.nodes
            .iter()
            .filter(|it| matches!(it.absence, None | Some(Absence::Silent)))
    }

    pub fn done(&self) -> usize {
        self.expected().filter(|it| it.is_done()).count()
    }

    pub fn converged(&self) -> bool {
        let nothing_runs = self.is_from_slurm && self.listed().all(|it| it.verdict.is_login_node());
        self.expected().all(Node::is_done) && (self.done() > 0 || nothing_runs)
    }

    /// By state, and then by cause.
    pub fn groups(&self) -> Vec<Group<'_>> {
        let mut by_state: BTreeMap<State, Vec<_>> = BTreeMap::new();
        for node in self.listed() {
            by_state
                .entry(node.verdict.state)
                .or_default()
                .push((&node.verdict.node, self.cause(node)));
        }
        let mut groups = Vec::new();
        for (state, nodes) in by_state {
            let alike = cause::group(
                nodes
                    .iter()
                    .enumerate()
                    .map(|(index, (name, cause))| (*name, cause.as_ref(), index)),
            );
            groups.extend(alike.into_iter().map(|it| Group {
                state,
                cause: it.example.to_owned(),
                nodes: it.members.iter().map(|&index| nodes[index].0).collect(),
            }));
        }
        groups.sort_by(|a, b| (a.state, &a.cause).cmp(&(b.state, &b.cause)));
        groups
    }

    fn cause<'a>(&self, node: &'a Node) -> Cow<'a, str> {
        let verdict = &node.verdict;
        let cause = verdict.cause.as_ref().or(verdict.reason.as_ref());
        if node.is(State::Applying) {
            let older = verdict
                .target_version
                .as_ref()
                .filter(|it| Some(*it) != self.publish.trigger.version.as_ref());
            let why = older
                .map(|version| format!("still applying {version}"))
                .or(cause.map(|it| format!("retrying after: {it}")));
            return verdict
                .activity
                .iter()
                .cloned()
                .chain(why)
                .collect::<Vec<_>>()
                .join("; ")
                .into();
        }
        match cause.map_or("", String::as_str) {
            cause if node.is(State::Paused) && verdict.has_target => {
                format!("has this version; {cause}").into()
            }
            cause => cause.into(),
        }
    }

    /// How many of the listed nodes run each release of this program.
    pub fn program_versions(&self) -> BTreeMap<&str, usize> {
        let mut counts = BTreeMap::new();
        for verdict in self
            .listed()
            .map(|it| &it.verdict)
            .filter(|it| it.updated_at.is_some())
        {
            *counts
                .entry(verdict.program_version.as_deref().unwrap_or("0.1"))
                .or_default() += 1;
        }
        counts
    }
}

/// Whether `fleet prune` may remove the report of this node, which is `age` old.
pub fn is_prunable(node: &Node, age: Duration, older_than: Duration) -> bool {
    node.is_gone() && age >= older_than
}
