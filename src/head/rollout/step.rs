//! Who may start, and when to halt.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::Duration;

use crate::cluster::gate::{Gate, MAX_LIST_BYTES, names};
use crate::cluster::hostlist;
use crate::common::node_name::NodeName;
use crate::head::fleet::Fleet;
use crate::head::fleet::member::{Member, SILENCE_GRACE};
use crate::head::rollout::canary::CanaryState;
use crate::head::rollout::cohort;
use crate::head::rollout::stage::{Stage, Staged};
use crate::sys::text::{counted, shorten};
use crate::sys::time::Timestamp;

/// A node that gives its slot back this often is not admitted again, so that every rollout ends.
const MOST_ADMISSIONS: u8 = 3;
/// After the publish, this is the longest wait for a node that keeps speaking of another version.
const LONGEST_WAIT: Duration = Duration::from_hours(1);

pub enum Step {
    /// With the gate as it must now be.
    Continue(Box<Gate>),
    Halt(String),
    Lift,
}

/// What a driver knows beyond the gate and the reports. A new driver starts with none of it, which
/// only makes it wait longer.
#[derive(Default)]
pub struct DriverState {
    admitted_at: HashMap<NodeName, Duration>,
    /// How often each node has lost its slot, and its report's time if it was for not starting.
    revoked: HashMap<NodeName, (u8, Option<Timestamp>)>,
    /// The boot in which each node was seen at work or failing.
    started_in: HashMap<NodeName, Option<String>>,
    canary_state: CanaryState,
}

/// `fleet` is a poll of the gate's version that was taken after the gate's last write, and `now` is
/// by any clock that does not step.
pub fn step(gate: &Gate, fleet: &Fleet, driver_state: &mut DriverState, now: Duration) -> Step {
    advance(gate.clone(), fleet, driver_state, now).unwrap_or_else(Step::Halt)
}

fn advance(
    mut gate: Gate,
    fleet: &Fleet,
    driver_state: &mut DriverState,
    now: Duration,
) -> Result<Step, String> {
    let mut nodes: Vec<_> = fleet
        .nodes
        .iter()
        .map(|node| (node, driver_state.stage(node, &gate, fleet.publish.age)))
        .collect();
    if !gate.canary.has_passed {
        driver_state
            .canary_state
            .examine(&mut gate.canary, &mut nodes)?;
    }
    let at = |wanted| {
        nodes
            .iter()
            .filter(move |(_, stage)| *stage == wanted)
            .map(|(node, _)| *node)
    };
    let failed = at(Stage::Failed)
        .filter(|node| node.has_failed() || !driver_state.canary_state.is_spent(node))
        .count();
    if failed > gate.limits.max_failed {
        return Err(format!(
            "{} failed, and --max-failed is {}",
            counted(failed, "node"),
            gate.limits.max_failed
        ));
    }

    // A node may have read the gate just before it lost its slot. It would have reported first,
    // so the slot is free at the next poll, and not before.
    let admitted = gate.admitted_nodes();
    let (mut kept, mut busy, mut waiting) = (BTreeSet::new(), Vec::new(), Vec::new());
    for &(node, stage) in &nodes {
        let name = &node.name;
        if admitted.contains(name)
            && !matches!(
                stage,
                Stage::Done | Stage::Owing | Stage::Adopted | Stage::Failed
            )
        {
            busy.push(node);
            if driver_state.renew_slot(node, stage, now) {
                kept.insert(name);
            }
        } else if stage == Stage::Working {
            busy.push(node);
        } else if stage == Stage::Waiting {
            waiting.push(node);
        }
    }

    // The canary has booted with the version, as has every other node. So the gate holds nobody.
    let has_nobody_to_hold = !gate.canary.is_given
        && !gate.canary.nodes.is_empty()
        && at(Stage::Adopted).next().is_some()
        && nodes
            .iter()
            .all(|(_, stage)| matches!(stage, Stage::Adopted | Stage::Gone));
    if has_nobody_to_hold && !fleet.awaits_pool() {
        return Ok(Step::Lift);
    }
    if !gate.canary.has_passed {
        driver_state.canary_state.advance(
            &mut gate.canary,
            &nodes,
            busy.is_empty(),
            gate.limits.soak,
            now,
        )?;
    }
    if gate.canary.has_passed {
        let is_live = |(node, stage): &&Staged| {
            node.absence.is_none()
                && node.answer().is_some()
                && !node.is_lost()
                && !matches!(stage, Stage::Adopted | Stage::Straggling | Stage::Gone)
        };
        let batch = gate.limits.batch.of(nodes.iter().filter(is_live).count());
        let is_over = busy.is_empty()
            && waiting.is_empty()
            && at(Stage::Awaited).next().is_none()
            && !fleet.awaits_pool();
        if is_over {
            match cohort::crowd(&nodes) {
                None => return lift_unless_too_many(at(Stage::Straggling).collect(), batch),
                Some(crowd) if !crowd.is_held => return lift_unless_too_many(crowd.nodes, 1),
                // The gate stays until one of them has tried, so those that did not start get another chance.
                Some(_) => driver_state.revoked.clear(),
            }
        }
        waiting = cohort::admissible(&nodes, &busy, &waiting);
        waiting.truncate(batch.saturating_sub(busy.len()));
    } else {
        let canaries = names(&gate.canary.nodes);
        waiting.retain(|node| canaries.contains(&node.name));
        // Nothing can go on without a canary, so those that did not start get another chance.
        if busy.is_empty()
            && waiting.is_empty()
            && at(Stage::Done).chain(at(Stage::Awaited)).next().is_none()
        {
            driver_state.revoked.clear();
        }
    }
    gate.admitted = fitting_list(&kept, &waiting);
    Ok(Step::Continue(Box::new(gate)))
}

fn lift_unless_too_many(stragglers: Vec<&Member>, batch: usize) -> Result<Step, String> {
    if stragglers.len() <= batch {
        return Ok(Step::Lift);
    }
    Err(format!(
        "{} never started, and would all start at once if the gate were lifted: {}; `rollout release` lifts it all the same",
        counted(stragglers.len(), "node"),
        shorten(
            &hostlist::fold(stragglers.iter().map(|node| &node.name)).join(","),
            300
        )
    ))
}

impl DriverState {
    /// While nodes cannot see the trigger, or the driver cannot see them, no slot runs out.
    pub fn restart_slot_timers(&mut self) {
        self.admitted_at.clear();
    }

    fn stage(&mut self, node: &Member, gate: &Gate, publish_age: Duration) -> Stage {
        let boot_id = node
            .last_report()
            .and_then(|report| report.boot_id.as_ref());
        let is_successor =
            (self.started_in.get(&node.name)).is_some_and(|boot| boot.as_ref() != boot_id);
        let stage = Stage::of(node, gate.version.as_ref());
        let is_given_up = match stage {
            // Another instance has taken the name of one that was at work.
            Stage::Waiting | Stage::Adopted if is_successor => return Stage::Failed,
            Stage::Waiting => self.has_given_up_on(node),
            Stage::Awaited => publish_age > LONGEST_WAIT,
            Stage::Adopted | Stage::Straggling => false,
            Stage::Working | Stage::Failed => {
                self.started_in.insert(node.name.clone(), boot_id.cloned());
                false
            }
            Stage::Done | Stage::Owing | Stage::Held | Stage::Gone => {
                self.started_in.remove(&node.name);
                false
            }
        };
        if is_given_up {
            Stage::Straggling
        } else {
            stage
        }
    }

    fn has_given_up_on(&self, node: &Member) -> bool {
        let revoked = self.revoked.get(&node.name);
        revoked.is_some_and(|(times, report)| {
            *times >= MOST_ADMISSIONS || (report.is_some() && *report == reported_at(node))
        })
    }

    /// Returns whether the node keeps its slot, and notes it if it does not.
    fn renew_slot(&mut self, node: &Member, stage: Stage, now: Duration) -> bool {
        let name = &node.name;
        let since = self.admitted_at.entry(name.clone()).or_insert(now);
        if stage == Stage::Working {
            *since = now;
        }
        // A held node writes nothing, so only its failure to start shows that it is gone.
        let never_started = now.saturating_sub(*since) > SILENCE_GRACE;
        let may_start =
            matches!(stage, Stage::Waiting | Stage::Awaited) && !self.canary_state.is_spent(node);
        if stage == Stage::Working || (may_start && !never_started) {
            return true;
        }
        self.admitted_at.remove(name);
        let (times, report) = self.revoked.entry(name.clone()).or_default();
        *times = times.saturating_add(1);
        *report = if never_started {
            reported_at(node)
        } else {
            None
        };
        false
    }
}

fn reported_at(node: &Member) -> Option<Timestamp> {
    node.last_report()?.updated_at
}

/// The `kept` nodes, and as many `added` ones as the gate has room for.
fn fitting_list(kept: &BTreeSet<&NodeName>, added: &[&Member]) -> String {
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
        .chain(added.iter().map(|node| &node.name))
        .take_while(&mut fits)
        .collect();
    all.sort();
    hostlist::fold(all).join(",")
}
