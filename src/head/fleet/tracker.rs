//! Turns one sample of the reports after another into a fleet.
//!
//! Each report, publish and boot is given an age when it is first seen, and then grows older by a
//! clock that never steps. So a step of the head node's clock makes no node overdue.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::cluster::folder::Stored;
use crate::cluster::reports::Reports;
use crate::common::node_name::NodeName;
use crate::common::trigger::Trigger;
use crate::head::fleet::kind::Kind;
use crate::head::fleet::member::{Aged, Boot, Member, Publish};
use crate::head::fleet::pools::Pools;
use crate::head::fleet::slurm_nodes::{Absence, SlurmNode};
use crate::head::fleet::{Fleet, node_list, stumbled};
use crate::sys::time::Timestamp;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Expected {
    #[default]
    Reporting,
    Named(Vec<NodeName>),
    RunningInSlurm,
}

pub struct Sample<'a> {
    pub trigger: Trigger,
    pub reports: &'a Reports,
    pub slurm: Option<&'a [SlurmNode]>,
    pub pools: Pools,
    /// The file server's clock. Only the first sample needs it: whatever a later one finds has only just arrived.
    pub server_clock: Option<Timestamp>,
    /// slurmctld runs on the head node, so its times are by this clock.
    pub head_clock: Timestamp,
    pub steady_clock: Duration,
}

#[derive(Default)]
pub struct Tracker {
    pub expected: Expected,
    pub ignore_silent: bool,
    /// During a rollout: when its gate was shut, as the trigger had it.
    pub published_after: Option<Trigger>,
    /// During a rollout: the nodes that may be at work, whether or not they are expected.
    pub admitted: HashSet<NodeName>,
    reports: Ages<NodeName>,
    boots: Ages<NodeName>,
    reasons: Ages<NodeName>,
    publishes: Ages<()>,
}

/// The age of each key's latest time.
#[derive(Default)]
struct Ages<K>(HashMap<K, FirstSeen>);

struct FirstSeen {
    time: Timestamp,
    age: Duration,
    steady_clock: Duration,
}

impl<K: Clone + Eq + std::hash::Hash> Ages<K> {
    fn update(
        &mut self,
        key: &K,
        time: Timestamp,
        clock: Timestamp,
        steady_clock: Duration,
    ) -> Duration {
        if let Some(seen) = self.0.get(key)
            && seen.time == time
        {
            return seen
                .age
                .saturating_add(steady_clock.saturating_sub(seen.steady_clock));
        }
        let age = clock.since(time);
        self.0.insert(
            key.clone(),
            FirstSeen {
                time,
                age,
                steady_clock,
            },
        );
        age
    }
}

impl Tracker {
    /// Whose reports matter. `None` stands for everyone's.
    pub fn wanted(&self) -> Option<HashSet<NodeName>> {
        let Expected::Named(names) = &self.expected else {
            return None;
        };
        let short = names.iter().filter_map(node_list::short);
        let listed = names.iter().chain(&self.admitted).cloned();
        Some(listed.chain(short).collect())
    }

    pub fn count(&mut self, sample: Sample) -> Fleet {
        let mut reports = HashMap::with_capacity(sample.reports.len());
        for (name, Stored { stamp, content }) in sample.reports {
            let age = stamp.map_or(Duration::ZERO, |stamp| {
                let clock = sample.server_clock.unwrap_or(stamp.changed_at.into());
                self.reports
                    .update(name, stamp.modified_at.into(), clock, sample.steady_clock)
            });
            reports.insert(name, (content.as_ref(), age));
        }
        let publish = self.publish(&sample, &reports);
        let mut nodes = self.named_nodes(&sample, &reports, &publish);
        let named: HashSet<_> = nodes.iter().map(|node| node.name.clone()).collect();
        for (&name, &report) in &reports {
            if named.contains(name) {
                continue;
            }
            let mut node = Member::judge(name, Some(report), &publish, Boot::Unknown);
            node.absence = match self.expected {
                Expected::Named(_) if self.admitted.contains(name) => Some(Absence::NotListed),
                Expected::Named(_) => continue,
                Expected::RunningInSlurm if has_left_slurm(&node) => Some(Absence::NotInSlurm),
                Expected::RunningInSlurm | Expected::Reporting => None,
            };
            nodes.push(node);
        }
        let mut pools = sample.pools;
        if sample.slurm.is_some() {
            pools.count(&mut nodes);
        }
        nodes.sort_by(|a, b| a.name.cmp(&b.name));
        for node in nodes
            .iter_mut()
            .filter(|node| self.ignore_silent && node.is_lost())
        {
            node.absence.get_or_insert(Absence::Silent);
        }
        stumbled::mark_missed(&mut nodes, &pools, self.ignore_silent);
        let ignores_pools = self.ignore_silent && publish.grace_left().is_zero();
        Fleet {
            has_short_pool: pools.are_short() && !ignores_pools,
            publish,
            nodes,
            pools,
            is_from_slurm: sample.slurm.is_some(),
            may_lack_nodes: false,
        }
    }

    /// A publish is at least as old as the oldest report that answers it.
    fn publish(&mut self, sample: &Sample, reports: &HashMap<&NodeName, Aged>) -> Publish {
        let age = match sample.trigger.changed_at.map(Timestamp::from) {
            Some(at) => self.publishes.update(
                &(),
                at,
                sample.server_clock.unwrap_or(at),
                sample.steady_clock,
            ),
            None => Duration::MAX,
        };
        let mut publish = Publish {
            trigger: sample.trigger.clone(),
            age,
            after: self.published_after.clone(),
        };
        for (report, age) in reports.values() {
            if report.is_ok_and(|report| publish.is_answered_by(report)) {
                publish.age = publish.age.max(*age);
            }
        }
        publish
    }

    /// The nodes that the list, or Slurm, names.
    fn named_nodes(
        &mut self,
        sample: &Sample,
        reports: &HashMap<&NodeName, Aged>,
        publish: &Publish,
    ) -> Vec<Member> {
        let judge = |name: &NodeName, boot| Member {
            is_named: true,
            ..Member::judge(name, reports.get(name).copied(), publish, boot)
        };
        if let Expected::Named(names) = &self.expected {
            let as_reported = |name: &NodeName| match node_list::short(name) {
                Some(short) if !reports.contains_key(name) && reports.contains_key(&short) => short,
                _ => name.clone(),
            };
            let names: HashSet<_> = names.iter().map(as_reported).collect();
            return names
                .iter()
                .map(|name| judge(name, Boot::Unknown))
                .collect();
        }
        let mut nodes = Vec::new();
        let in_slurm = sample.slurm.unwrap_or_default();
        // Other products set the flag `CLOUD` too, so only the name tells.
        let is_managed = |node: &SlurmNode| Kind::of_name(&node.name) != Kind::Other;
        let has_managed_nodes = in_slurm.iter().any(is_managed);
        for node in in_slurm {
            let is_unmanaged =
                has_managed_nodes && !is_managed(node) && !reports.contains_key(&node.name);
            nodes.push(Member {
                absence: is_unmanaged.then_some(Absence::Unmanaged).or(node.absence),
                in_slurm: node.state.clone(),
                was_down_before_publish: self.was_down_before(publish, node, sample),
                ..judge(&node.name, self.boot(node, sample))
            });
        }
        nodes
    }

    fn boot(&mut self, node: &SlurmNode, sample: &Sample) -> Boot {
        match node.booted_at {
            Some(at) => Boot::UpFor(self.boots.update(
                &node.name,
                at,
                sample.head_clock,
                sample.steady_clock,
            )),
            // A restart of slurmctld can look the same, and must not pass for the loss of a rollout's nodes.
            None if node.is_unregistered && self.published_after.is_none() => Boot::Unregistered,
            None => Boot::Unknown,
        }
    }

    /// Both the times and the ages must say so, because either can be off: two clocks may differ,
    /// and a publish may be older than it is known to be.
    fn was_down_before(&mut self, publish: &Publish, node: &SlurmNode, sample: &Sample) -> bool {
        let Some(at) = node.reason_given_at.filter(|_| node.state.is_down) else {
            return false;
        };
        // Slurm's times are in whole seconds.
        let at = at.plus(Duration::from_secs(1));
        let age = self
            .reasons
            .update(&node.name, at, sample.head_clock, sample.steady_clock);
        age >= publish.age && Some(at.utc()) <= publish.trigger.changed_at
    }
}

/// For a node whose name Slurm does not know. One of ParallelCluster's compute nodes cannot run without it.
fn has_left_slurm(node: &Member) -> bool {
    match Kind::of(node) {
        Kind::Compute { .. } => true,
        Kind::Login(_) => false,
        Kind::Other => !node.is_fresh() || node.is_lost(),
    }
}
