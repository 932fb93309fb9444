//! Which node is the canary, and whether it has succeeded.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use super::gate::{Canary, names};
use super::stage::{Stage, reports_failure};
use crate::base::node_name::NodeName;
use crate::fleet::rules::verdict::{Absence, Node};
use crate::report::rules::State;

#[derive(Default)]
pub struct Trial {
    /// Former canaries, which Slurm took away before their soak was over.
    spent: HashSet<NodeName>,
    /// The canaries that have been seen at work, or done.
    begun: HashMap<NodeName, Stage>,
    /// Canaries that an admin has drained on purpose, before they began.
    drained_before: Option<HashSet<NodeName>>,
    succeeded_at: Option<Duration>,
}

pub type Staged<'a> = (&'a Node, Stage);

impl Trial {
    /// Takes out a canary that Slurm has disturbed for no fault of the version. The error is the reason to halt.
    pub fn examine(&mut self, canary: &mut Canary, nodes: &mut [Staged]) -> Result<(), String> {
        let on_trial = names(&canary.nodes);
        self.drained_before.get_or_insert_with(|| {
            let unbegun = nodes.iter().filter(|(node, stage)| {
                node.in_slurm.is_drained
                    && matches!(stage, Stage::Waiting | Stage::Awaited | Stage::Held)
            });
            unbegun
                .map(|(node, _)| node.verdict.node.clone())
                .filter(|_| canary.is_given)
                .collect()
        });
        for (node, stage) in nodes {
            let name = &node.verdict.node;
            let has_failed = *stage == Stage::Failed && reports_failure(node);
            if let Some(what) = on_trial
                .contains(name)
                .then(|| self.disturbance(node, *stage))
                .flatten()
                .filter(|_| !has_failed)
            {
                match &node.in_slurm.complaint {
                    Some(reason) => return Err(format!("the canary {name} {what}: {reason}")),
                    None if canary.is_given => return Err(format!("the canary {name} {what}")),
                    None => canary.nodes.clear(),
                }
                self.spent.insert(name.clone());
            }
            match *stage {
                Stage::Failed if self.spent.contains(name) && !has_failed => *stage = Stage::Gone,
                Stage::Failed if self.spent.contains(name) || on_trial.contains(name) => {
                    return Err(format!("the canary {name} failed"));
                }
                Stage::Working | Stage::Done if on_trial.contains(name) => {
                    _ = self.begun.insert(name.clone(), *stage)
                }
                _ => {}
            }
        }
        Ok(())
    }

    pub fn is_spent(&self, node: &Node) -> bool {
        self.spent.contains(&node.verdict.node)
    }

    fn disturbance(&self, node: &Node, stage: Stage) -> Option<&'static str> {
        let (name, begun) = (&node.verdict.node, self.begun.get(&node.verdict.node));
        let was_drained = self
            .drained_before
            .as_ref()
            .is_some_and(|it| it.contains(name));
        let has_begun =
            begun.is_some() || matches!(node.answer, Some(State::Applying | State::UpToDate));
        let is_new = (begun == Some(&Stage::Done) && stage == Stage::Waiting)
            || (begun.is_some()
                && (stage == Stage::Adopted
                    || (stage == Stage::Failed && node.verdict.attempts == 0)));
        match node.absence {
            Some(Absence::Down) => Some("is down"),
            Some(Absence::PoweredDown | Absence::NotInSlurm) => Some("was powered down"),
            _ if node.in_slurm.is_drained && !was_drained => Some("was drained"),
            absence
                if is_new
                    || (has_begun && (node.has_rebooted || absence == Some(Absence::Booting))) =>
            {
                Some("was replaced or rebooted")
            }
            _ => None,
        }
    }

    /// Lets the canary pass, or chooses one. `is_settled` says that no node has a place.
    pub fn advance(
        &mut self,
        canary: &mut Canary,
        nodes: &[Staged],
        is_settled: bool,
        soak: Duration,
        now: Duration,
    ) -> Result<(), String> {
        let on_trial = names(&canary.nodes);
        let stages: Vec<_> = nodes
            .iter()
            .filter(|it| on_trial.contains(&it.0.verdict.node))
            .map(|it| it.1)
            .collect();
        let is_settled = is_settled
            && !stages
                .iter()
                .any(|it| matches!(it, Stage::Waiting | Stage::Awaited));
        if is_settled && stages.contains(&Stage::Done) {
            canary.has_passed = now.saturating_sub(*self.succeeded_at.get_or_insert(now)) >= soak;
            return Ok(());
        }
        self.succeeded_at = None;
        match canary.is_given {
            true if !stages.is_empty() && stages.iter().all(|it| *it == Stage::Adopted) => {
                Err(format!(
                    "the canary {} booted with this version, and so cannot try it",
                    canary.nodes
                ))
            }
            false if is_settled => self
                .choose(nodes)
                .map(|it| canary.nodes = it.map(NodeName::to_string).unwrap_or_default()),
            _ => Ok(()),
        }
    }

    /// A static node with no job is best: Slurm does not take it away, and no job suffers from a bad version.
    fn choose<'a>(&self, nodes: &[Staged<'a>]) -> Result<Option<&'a NodeName>, String> {
        let is_fit = |node: &Node| {
            node.absence.is_none() && !node.in_slurm.is_drained && !self.is_spent(node)
        };
        let fit = |wanted| {
            nodes
                .iter()
                .filter(move |(node, stage)| *stage == wanted && is_fit(node))
                .map(|it| it.0)
        };
        let rank = |node: &&Node| {
            (
                node.in_slurm.has_job || node.verdict.jobs_running,
                !node.verdict.node.as_str().contains("-st-"),
            )
        };
        let best = |wanted| fit(wanted).min_by_key(rank);
        let may_come = [Stage::Held, Stage::Straggling]
            .into_iter()
            .any(|it| best(it).is_some());
        let chosen = match (best(Stage::Waiting), best(Stage::Awaited)) {
            (Some(ready), awaited) => {
                Some(ready).filter(|it| awaited.is_none_or(|better| rank(it) <= rank(&better)))
            }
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
        Ok(chosen.map(|it| &it.verdict.node))
    }
}
