//! Turns one reading of the reports after another into a fleet.
//!
//! Each report, publish and boot is given an age when it is first seen, and then grows older by a
//! clock that never steps. So a step of the head node's clock makes no node overdue.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::verdict::{Absence, Node, Publish};
use super::{Fleet, node_list};
use crate::base::node_name::NodeName;
use crate::base::time::Timestamp;
use crate::base::version::Trigger;
use crate::report::rules::Status;
use crate::slurm::rules::nodes::SlurmNode;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Expected {
    #[default]
    Reporting,
    Named(Vec<NodeName>),
    RunningInSlurm,
}

/// A node's report, or why that cannot be read, with the file server's times.
pub struct Filed<'a> {
    pub content: Result<&'a Status, &'a String>,
    pub written_at: Timestamp,
    pub arrived_at: Timestamp,
}

pub struct Reading<'a> {
    pub trigger: Trigger,
    pub reports: HashMap<&'a NodeName, Filed<'a>>,
    pub slurm: Option<&'a [SlurmNode]>,
    /// The file server's clock. Only the first reading needs it: whatever a later one finds has only just arrived.
    pub server_clock: Option<Timestamp>,
    /// slurmctld runs on the head node, so its times are by this clock.
    pub head_clock: Timestamp,
    pub steady_clock: Duration,
}

#[derive(Default)]
pub struct Census {
    pub expected: Expected,
    pub ignore_silent: bool,
    /// During a rollout: when its gate was shut, as the trigger had it.
    pub published_after: Option<Trigger>,
    /// During a rollout: the nodes that may be at work, whether or not they are expected.
    pub admitted: HashSet<NodeName>,
    reports: Ages<NodeName>,
    boots: Ages<NodeName>,
    publishes: Ages<()>,
}

/// For each key: its latest time, how old that was when first seen, and when that was.
#[derive(Default)]
struct Ages<K>(HashMap<K, (Timestamp, Duration, Duration)>);

impl<K: Clone + Eq + std::hash::Hash> Ages<K> {
    fn of(&mut self, key: &K, time: Timestamp, clock: Timestamp, steady: Duration) -> Duration {
        match self.0.get(key).filter(|it| it.0 == time) {
            Some((_, age, seen)) => age.saturating_add(steady.saturating_sub(*seen)),
            None => {
                self.0
                    .insert(key.clone(), (time, clock.since(time), steady));
                clock.since(time)
            }
        }
    }
}

impl Census {
    /// Whose reports matter. `None` stands for everyone's.
    pub fn wanted(&self) -> Option<HashSet<NodeName>> {
        let Expected::Named(names) = &self.expected else {
            return None;
        };
        let short = names.iter().filter_map(node_list::short);
        Some(
            names
                .iter()
                .chain(&self.admitted)
                .cloned()
                .chain(short)
                .collect(),
        )
    }

    pub fn count(&mut self, reading: Reading) -> Fleet {
        let Reading {
            trigger,
            reports,
            slurm,
            server_clock,
            head_clock,
            steady_clock,
        } = reading;
        let age = |(name, it): (&'_ &NodeName, &Filed)| {
            self.reports.of(
                name,
                it.written_at,
                server_clock.unwrap_or(it.arrived_at),
                steady_clock,
            )
        };
        let ages: Vec<_> = reports.iter().map(age).collect();
        let aged: HashMap<_, _> = reports
            .iter()
            .zip(ages)
            .map(|((name, it), age)| (*name, (it.content, age)))
            .collect();
        let arrived = |at: Timestamp| {
            self.publishes
                .of(&(), at, server_clock.unwrap_or(at), steady_clock)
        };
        let mut publish = Publish {
            age: trigger
                .changed_at
                .map(Timestamp::from)
                .map_or(Duration::MAX, arrived),
            after: self.published_after.clone(),
            trigger,
        };
        let answers = aged
            .values()
            .filter(|(it, _)| it.is_ok_and(|it| publish.is_answered_by(it)));
        publish.age = answers
            .map(|(_, age)| *age)
            .fold(publish.age, Duration::max);

        let judged =
            |name: &NodeName, uptime| Node::judge(name, aged.get(name).copied(), &publish, uptime);
        let mut nodes: Vec<Node> = match (&self.expected, slurm) {
            (Expected::Named(names), _) => {
                let resolved = |name: &NodeName| {
                    let short = node_list::short(name)
                        .filter(|it| !aged.contains_key(name) && aged.contains_key(it));
                    short.unwrap_or_else(|| name.clone())
                };
                let names: HashSet<_> = names.iter().map(resolved).collect();
                names
                    .iter()
                    .map(|it| Node {
                        is_named: true,
                        ..judged(it, None)
                    })
                    .collect()
            }
            (_, Some(in_slurm)) => {
                let compute = |it: &SlurmNode| {
                    let uptime = it
                        .booted_at
                        .map(|at| self.boots.of(&it.name, at, head_clock, steady_clock));
                    Node {
                        is_named: true,
                        absence: it.absence,
                        in_slurm: it.standing.clone(),
                        ..judged(&it.name, uptime)
                    }
                };
                in_slurm.iter().map(compute).collect()
            }
            _ => Vec::new(),
        };
        let named: HashSet<_> = nodes.iter().map(|it| &it.verdict.node).collect();
        let other = |name: &&NodeName| {
            let node = judged(name, None);
            let absence = match self.expected {
                Expected::Named(_) => self
                    .admitted
                    .contains(name)
                    .then_some(Some(Absence::NotListed))?,
                Expected::RunningInSlurm if !node.verdict.is_login_node() => {
                    Some(Absence::NotInSlurm)
                }
                _ => None,
            };
            Some(Node { absence, ..node })
        };
        let others: Vec<_> = aged
            .keys()
            .filter(|it| !named.contains(**it))
            .filter_map(other)
            .collect();
        nodes.extend(others);
        Fleet::new(publish, nodes, slurm.is_some(), self.ignore_silent)
    }
}
