//! Which node is the canary, and whether it has succeeded.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::Duration;

use crate::cluster::gate::{Canary, names};
use crate::cluster::hostlist;
use crate::cluster::status::State;
use crate::common::node_name::NodeName;
use crate::head::fleet::member::{Member, Silence};
use crate::head::fleet::slurm_nodes::Absence;
use crate::head::rollout::cohort::{self, Cohort};
use crate::head::rollout::stage::{Stage, Staged, has_booted_with_version, is_held_by_job};

#[derive(Default)]
pub struct CanaryState {
    /// Former canaries, which Slurm took away before their soak was over.
    spent: HashSet<NodeName>,
    /// The canaries that have been seen at work, or done.
    begun: HashMap<NodeName, Stage>,
    /// Canaries that an admin has drained on purpose, before they began.
    drained_before: Option<HashSet<NodeName>>,
    succeeded_at: Option<Duration>,
}

impl CanaryState {
    /// Takes out a canary that Slurm has disturbed for no fault of the version. The error is the reason to halt.
    pub fn examine(&mut self, canary: &mut Canary, nodes: &mut [Staged]) -> Result<(), String> {
        let canaries = names(&canary.nodes);
        let is_drained_on_purpose = |(node, stage): &&Staged| {
            canary.is_given
                && node.in_slurm.is_drained
                && matches!(stage, Stage::Waiting | Stage::Awaited | Stage::Held)
        };
        let drained = nodes
            .iter()
            .filter(is_drained_on_purpose)
            .map(|(node, _)| node.name.clone());
        self.drained_before.get_or_insert_with(|| drained.collect());
        for (node, stage) in nodes {
            let name = &node.name;
            let has_failed = *stage == Stage::Failed && node.has_failed();
            if canaries.contains(name)
                && !has_failed
                && let Some(what) = self.disturbance(node, *stage)
            {
                match &node.in_slurm.fault_reason {
                    Some(reason) => return Err(format!("the canary {name} {what}: {reason}")),
                    None if canary.is_given => return Err(format!("the canary {name} {what}")),
                    None => canary.nodes.clear(),
                }
                self.spent.insert(name.clone());
            }
            match *stage {
                Stage::Failed if self.spent.contains(name) && !has_failed => *stage = Stage::Gone,
                Stage::Failed if self.spent.contains(name) || canaries.contains(name) => {
                    return Err(format!("the canary {name} failed"));
                }
                Stage::Working | Stage::Owing | Stage::Done => {
                    if canaries.contains(name) && !has_booted_with_version(node) {
                        self.begun.insert(name.clone(), *stage);
                    }
                }
                Stage::Failed
                | Stage::Adopted
                | Stage::Waiting
                | Stage::Awaited
                | Stage::Held
                | Stage::Straggling
                | Stage::Gone => {}
            }
        }
        Ok(())
    }

    pub fn is_spent(&self, node: &Member) -> bool {
        self.spent.contains(&node.name)
    }

    fn disturbance(&self, node: &Member, stage: Stage) -> Option<&'static str> {
        let (name, begun) = (&node.name, self.begun.get(&node.name));
        let was_drained = self
            .drained_before
            .as_ref()
            .is_some_and(|drained| drained.contains(name));
        let has_begun = begun.is_some()
            || node
                .answer()
                .is_some_and(|answer| matches!(answer.state, State::Applying | State::UpToDate))
            || stage == Stage::Owing;
        let is_new = (matches!(begun, Some(Stage::Done | Stage::Owing)) && stage == Stage::Waiting)
            || (begun.is_some()
                && (stage == Stage::Adopted
                    || (stage == Stage::Failed
                        && node.answer().is_none_or(|answer| answer.attempts == 0))));
        match node.absence {
            Some(Absence::Down) => Some("is down"),
            Some(Absence::PoweredDown | Absence::NotInSlurm) => Some("was powered down"),
            _ if node.in_slurm.is_drained && !was_drained => Some("was drained"),
            absence
                if is_new
                    || (has_begun
                        && (node.silence() == Some(Silence::EarlierBoot)
                            || absence == Some(Absence::Booting))) =>
            {
                Some("was replaced or rebooted")
            }
            _ => None,
        }
    }

    /// Lets the canary pass, or chooses one. `is_settled` says that no node has a slot.
    pub fn advance(
        &mut self,
        canary: &mut Canary,
        nodes: &[Staged],
        is_settled: bool,
        soak: Duration,
        now: Duration,
    ) -> Result<(), String> {
        let canaries = names(&canary.nodes);
        let stages: Vec<_> = nodes
            .iter()
            .filter(|(node, _)| canaries.contains(&node.name))
            .map(|(_, stage)| *stage)
            .collect();
        let is_settled = is_settled
            && !stages
                .iter()
                .any(|stage| matches!(stage, Stage::Waiting | Stage::Awaited));
        let must_wait = canary.is_given && stages.contains(&Stage::Owing);
        if is_settled && stages.contains(&Stage::Done) && !must_wait {
            canary.has_passed = now.saturating_sub(*self.succeeded_at.get_or_insert(now)) >= soak;
            return Ok(());
        }
        self.succeeded_at = None;
        if canary.is_given
            && !stages.is_empty()
            && stages.iter().all(|stage| *stage == Stage::Adopted)
        {
            return Err(format!(
                "the canary {} booted with this version, and so cannot try it",
                canary.nodes
            ));
        }
        if !canary.is_given && is_settled {
            let owing = nodes
                .iter()
                .filter(|(node, stage)| *stage == Stage::Owing && canaries.contains(&node.name));
            let owing: Vec<_> = owing.map(|(node, _)| *node).collect();
            let chosen = if owing.is_empty() {
                self.choose(nodes)?
            } else {
                // A job may hold a mend for days, so an idle node tries the version too.
                let is_under_jobs = owing.iter().all(|node| is_held_by_job(node));
                let is_peer = |node: &Member| {
                    owing
                        .iter()
                        .any(|canary| Cohort::of(canary) == Cohort::of(node))
                };
                let idle = nodes
                    .iter()
                    .filter(|(node, _)| is_under_jobs && is_peer(node) && !node.has_job());
                self.choose(&idle.copied().collect::<Vec<_>>())
                    .unwrap_or_default()
            };
            let all: BTreeSet<_> = owing.iter().map(|node| &node.name).chain(chosen).collect();
            canary.nodes = hostlist::fold(all).join(",");
        }
        Ok(())
    }

    fn choose<'a>(&self, nodes: &[Staged<'a>]) -> Result<Option<&'a NodeName>, String> {
        let is_fit = |node: &Member| {
            node.absence.is_none() && !node.in_slurm.is_drained && !self.is_spent(node)
        };
        let fit = |wanted| {
            nodes
                .iter()
                .filter(move |(node, stage)| *stage == wanted && is_fit(node))
                .map(|(node, _)| *node)
        };
        let rank = |node: &&Member| cohort::rank(node);
        let best = |wanted| fit(wanted).min_by_key(rank);
        let may_come = [Stage::Held, Stage::Straggling]
            .into_iter()
            .any(|stage| best(stage).is_some());
        let chosen = match (best(Stage::Waiting), best(Stage::Awaited)) {
            (Some(ready), Some(better)) if rank(&better) < rank(&ready) => None,
            (Some(ready), _) => Some(ready),
            (None, Some(_)) => None,
            // If every node was forced past the gate, one of those must do.
            (None, None) if best(Stage::Done).is_some() => best(Stage::Done),
            (None, None)
                if !may_come
                    && nodes
                        .iter()
                        .any(|(node, stage)| *stage == Stage::Waiting || self.is_spent(node)) =>
            {
                return Err("no node is left that could be the canary; name one with `rollout resume --canary`".to_owned());
            }
            (None, None) => None,
        };
        Ok(chosen.map(|node| &node.name))
    }
}
