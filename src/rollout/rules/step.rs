//! Who may start, and when to halt.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::Duration;

use super::gate::{Gate, MAX_LIST_BYTES};
use crate::base::hostlist;
use crate::base::node_name::NodeName;
use crate::base::text::counted;
use crate::base::time::Timestamp;
use crate::fleet::rules::Fleet;
use crate::fleet::rules::verdict::{Absence, Node, SILENCE_GRACE};
use crate::report::rules::{FailureKind, HeldBy, State};

/// A node that gives its place back this often is not released again, so that every rollout ends.
const MOST_RELEASES: u8 = 3;
/// After the publish, this is the longest wait for a node that keeps speaking of another version.
const LONGEST_WAIT: Duration = Duration::from_hours(1);
/// ParallelCluster gives up on an update, and publishes the rollback, within this time.
const UPDATE_LASTS: Duration = Duration::from_mins(30);

pub enum Step {
    /// With the gate as it must now be.
    Continue(Box<Gate>),
    Halt(String),
    Lift,
}

/// What a driver knows beyond the gate and the reports. A new driver starts with none of it, which
/// only makes it wait longer.
#[derive(Default)]
pub struct Memory {
    released_at: HashMap<NodeName, Duration>,
    /// How often each node has lost its place, and its report's time if it was for not starting.
    revoked: HashMap<NodeName, (u8, Option<Timestamp>)>,
    /// The boot in which each node was seen at work.
    started_in: HashMap<NodeName, Option<String>>,
    canary_done_at: Option<Duration>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Done,
    Failed,
    Working,
    /// It reports that this gate holds it.
    Waiting,
    /// It has not yet spoken of this version.
    Awaited,
    /// Paused, busy with a job, or gone. The rollout does not wait for it.
    Aside,
}

/// `fleet` is a look at the gate's version that was taken after the gate's last write, and `now` is
/// by any clock that does not step.
pub fn step(gate: &Gate, fleet: &Fleet, memory: &mut Memory, now: Duration) -> Step {
    let (canaries, released) = (names(&gate.canary.nodes), names(&gate.released));
    let is_on_trial =
        |node: &Node| !gate.canary.has_passed && canaries.contains(&node.verdict.node);
    let nodes: Vec<_> = fleet
        .nodes
        .iter()
        .map(|it| (it, memory.stage(it, is_on_trial(it), fleet.publish.age)))
        .collect();
    let count = |wanted| nodes.iter().filter(|(_, stage)| *stage == wanted).count();
    let on_trial = |wanted| {
        nodes
            .iter()
            .find(|(node, stage)| *stage == wanted && is_on_trial(node))
    };
    if let Some((canary, _)) = on_trial(Stage::Failed) {
        return Step::Halt(format!("the canary {} failed", canary.verdict.node));
    }
    if count(Stage::Failed) > gate.limits.max_failed {
        return Step::Halt(format!(
            "{} failed, and --max-failed is {}",
            counted(count(Stage::Failed), "node"),
            gate.limits.max_failed
        ));
    }

    // A node may have read the gate just before it lost its place. It would have reported first,
    // so the place is free at the next look, and not before.
    let (mut kept, mut taken, mut waiting) = (BTreeSet::new(), 0, Vec::new());
    for &(node, stage) in &nodes {
        let name = &node.verdict.node;
        if released.contains(name) && !matches!(stage, Stage::Done | Stage::Failed) {
            taken += 1;
            kept.extend(memory.keeps_place(node, stage, now).then_some(name));
        } else if stage == Stage::Working {
            taken += 1;
        } else if stage == Stage::Waiting {
            waiting.push(node);
        }
    }

    let mut next = gate.clone();
    if !gate.canary.has_passed {
        let is_unsettled = taken > 0
            || on_trial(Stage::Waiting)
                .or(on_trial(Stage::Awaited))
                .is_some();
        let none_is_left = count(Stage::Waiting) + count(Stage::Awaited) == 0;
        // If every node was forced past the gate, one of those must do.
        let has_succeeded = on_trial(Stage::Done).is_some()
            || (!gate.canary.is_given
                && none_is_left
                && count(Stage::Done) > 0
                && memory.revoked.is_empty());
        if !is_unsettled && has_succeeded {
            next.canary.has_passed =
                now.saturating_sub(*memory.canary_done_at.get_or_insert(now)) >= gate.limits.soak;
        } else if !is_unsettled {
            match waiting.first().filter(|_| !gate.canary.is_given) {
                Some(first) => next.canary.nodes = first.verdict.node.to_string(),
                // Nothing can go on without a canary, so those that did not start get another chance.
                None => memory.revoked.clear(),
            }
        }
    }
    if next.canary.has_passed {
        if taken == 0 && waiting.is_empty() && count(Stage::Awaited) == 0 {
            return Step::Lift;
        }
        waiting.truncate(
            gate.limits
                .batch
                .of(fleet.expected().count())
                .saturating_sub(taken),
        );
    } else {
        let canaries = names(&next.canary.nodes);
        waiting.retain(|it| canaries.contains(&it.verdict.node));
    }
    next.released = fitting_list(&kept, &waiting);
    Step::Continue(Box::new(next))
}

impl Memory {
    fn stage(&mut self, node: &Node, is_on_trial: bool, publish_age: Duration) -> Stage {
        let verdict = &node.verdict;
        let stage = match stage(node) {
            // A version can take a node down some time after its action has succeeded.
            Stage::Done if is_on_trial && node.absence == Some(Absence::Down) => Stage::Failed,
            // Another instance has taken the name of one that was at work.
            Stage::Waiting
                if self
                    .started_in
                    .get(&verdict.node)
                    .is_some_and(|boot| *boot != verdict.boot_id) =>
            {
                Stage::Failed
            }
            Stage::Waiting if self.has_given_up_on(node) => Stage::Aside,
            Stage::Awaited if publish_age > LONGEST_WAIT => Stage::Aside,
            stage => stage,
        };
        match stage {
            Stage::Working => drop(
                self.started_in
                    .insert(verdict.node.clone(), verdict.boot_id.clone()),
            ),
            Stage::Done => drop(self.started_in.remove(&verdict.node)),
            _ => {}
        }
        stage
    }

    fn has_given_up_on(&self, node: &Node) -> bool {
        let revoked = self.revoked.get(&node.verdict.node);
        revoked.is_some_and(|(times, report)| {
            *times >= MOST_RELEASES || (report.is_some() && *report == node.verdict.updated_at)
        })
    }

    fn keeps_place(&mut self, node: &Node, stage: Stage, now: Duration) -> bool {
        let name = &node.verdict.node;
        let since = self.released_at.entry(name.clone()).or_insert(now);
        if stage == Stage::Working {
            *since = now;
        }
        // A held node writes nothing, so only its failure to start shows that it is gone.
        let never_started = now.saturating_sub(*since) > SILENCE_GRACE;
        if stage != Stage::Aside && !never_started {
            return true;
        }
        self.released_at.remove(name);
        let (times, report) = self.revoked.entry(name.clone()).or_default();
        (*times, *report) = (
            times.saturating_add(1),
            node.verdict.updated_at.filter(|_| never_started),
        );
        false
    }
}

fn stage(node: &Node) -> Stage {
    let verdict = &node.verdict;
    let is_gone = node.absence.is_some() || !node.answer.is_some_and(|state| node.is(state));
    // A valid update can leave a mount out. One retry for the mounts is ordinary, too.
    let only_mounts = verdict.failure_kind == Some(FailureKind::Mounts) && verdict.attempts <= 2;
    match node.answer {
        Some(State::UpToDate) if node.is_done() || node.absence.is_some() => Stage::Done,
        Some(State::Paused) if node.is_done() => Stage::Done,
        Some(State::Failed) if only_mounts && verdict.next_retry_at.is_none() => Stage::Done,
        Some(State::Applying | State::Failed) if is_gone => Stage::Failed,
        Some(State::Applying) if verdict.attempts <= 1 => Stage::Working,
        Some(State::Applying | State::Failed) if only_mounts => Stage::Working,
        Some(State::Applying | State::Failed) => Stage::Failed,
        Some(_) if verdict.attempts > 0 => Stage::Failed,
        _ if node.absence.is_some() || node.is_long_silent => Stage::Aside,
        Some(_) if !is_gone && verdict.held_by == Some(HeldBy::Rollout) => Stage::Waiting,
        _ if node.is(State::Paused) || (node.is(State::Pending) && verdict.held_by.is_some()) => {
            Stage::Aside
        }
        _ => Stage::Awaited,
    }
}

fn names(list: &str) -> HashSet<NodeName> {
    hostlist::expand(list).into_iter().flatten().collect()
}

/// The `kept` nodes, and as many `added` ones as the gate has room for.
fn fitting_list(kept: &BTreeSet<&NodeName>, added: &[&Node]) -> String {
    // Ranges split as their nodes finish, so each number needs room as if it stood alone.
    let mut prefixes = HashSet::new();
    let mut used = 0;
    let mut fits = |name: &&NodeName| {
        let prefix = name.as_str().trim_end_matches(|c: char| c.is_ascii_digit());
        let digits = name.as_str().len() - prefix.len();
        let is_new = prefixes.insert(prefix.to_owned()) || !(1..20).contains(&digits);
        used += digits + 1 + if is_new { prefix.len() + 2 } else { 0 };
        used <= MAX_LIST_BYTES
    };
    let mut all: Vec<_> = kept
        .iter()
        .copied()
        .chain(added.iter().map(|it| &it.verdict.node))
        .take_while(&mut fits)
        .collect();
    all.sort();
    hostlist::fold(all).join(",")
}

/// Whether the next publish could be a rollback, which `--next` must not gate.
pub fn is_under_way(fleet: &Fleet) -> bool {
    let is_busy = |node: &Node| {
        node.is(State::Applying) || (node.is(State::Failed) && node.verdict.attempts > 0)
    };
    let is_behind = |node: &Node| stage(node) != Stage::Done && !node.is_gone();
    fleet.publish.trigger.version.is_some()
        && fleet
            .expected()
            .any(|it| is_busy(it) || (is_behind(it) && fleet.publish.age < UPDATE_LASTS))
}
