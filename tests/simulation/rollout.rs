//! What an admin may expect of a rollout, by the commands given and by what the driver has said.

use std::collections::BTreeSet;

use crate::cluster::{Cluster, MINUTE, name};
use crate::history::{COMPUTE_NODES, Event, NodeEvent};
use crate::node::Node;
use crate::rules::{Moment, rollout_spends_one};
use crate::truth::Standing;

/// What an admin may expect of the gate.
#[derive(Clone, Default)]
pub struct Rollout {
    /// `None` while it waits for the next.
    pub version: Option<usize>,
    /// The number of that version's publish.
    pub publish: usize,
    pub started_at: u64,
    pub is_halted: bool,
    /// Those of the halted rollouts that it has replaced, and the version from before them.
    pub halted: Vec<usize>,
    go_back_to: Option<usize>,
    pub canary: Option<String>,
    pub batch: Option<usize>,
    pub has_had_a_pass: bool,
    /// The driver's passes since the publish, or since a job or a pause was last a reason to wait.
    pub passes: usize,
    /// It began on a fleet that had everything, and nothing since is a reason to halt.
    pub is_sound: bool,
    /// The compute nodes whose timers have been stopped while they waited for their batch.
    pub stragglers: BTreeSet<usize>,
    /// The instances that have had a reason not to start.
    pub excused: BTreeSet<usize>,
    pub has_canary_passed: bool,
    /// The instances that it has let start.
    pub starters: Vec<usize>,
    /// Those of them that had not made room for another by the driver's last pass.
    pub trying: Vec<usize>,
    /// The instances that had succeeded by then.
    pub succeeded: Vec<usize>,
    /// Those that were at work at the driver's last pass, and those that have started since.
    pub at_work: usize,
    /// A node had failed by the driver's last pass.
    pub has_met_failure: bool,
    /// Once the driver has lifted the gate: the instances that it knew of.
    pub lifted_for: Option<Vec<usize>>,
}

/// The most that a gate may hold. Any other version must start at once.
#[derive(Default)]
pub struct Gated {
    versions: BTreeSet<usize>,
    /// No driver has yet seen its version come.
    takes_next: bool,
    /// Since there was last no gate. A later gate then also holds the earlier versions.
    pub has_halted: bool,
}

impl Cluster {
    pub fn may_be_gated(&self) -> bool {
        self.has_gate()
            && self
                .published()
                .is_some_and(|it| self.gated.versions.contains(&it))
    }

    /// Every node that there has been is up and has everything, and none will be taken away.
    fn is_sound(&self) -> bool {
        let is_sound = |(index, node): (usize, &Node)| {
            let has_it = self.standing_of(index) == Some(Standing::Has);
            let is_ticking = !node.is_timer_stopped && !node.truth.has_lost_epilog;
            let is_plain = node.truth.drifted.is_empty()
                && node.truth.site.lines.is_empty()
                && !node.settings.never_mends;
            has_it && is_ticking && is_plain && node.fault.is_none() && !node.is_terminated
        };
        self.whole_since.is_some()
            && self.nodes.iter().enumerate().all(is_sound)
            && self.running().len()
                == self.shape.compute_nodes + self.pool_counts.iter().sum::<usize>()
            && self.slots.iter().all(|it| !it.is_down())
            && !self.shape.are_dynamic.contains(&true)
    }

    /// A rollout stays sound through minutes, jobs, pauses and the publish that it waits for. Once a
    /// compute node has succeeded, another that waits may also have its timer stopped.
    pub fn note_event_in_rollout(&mut self, event: &Event) {
        if !self.has_gate() {
            self.gated = Gated::default();
        }
        let Some(mut rollout) = self.rollout.take() else {
            return;
        };
        let is_excused = |index: &usize| {
            let node = &self.nodes[*index];
            let is_down = !node.is_login() && self.slots[node.place].is_down();
            self.may_be_held(node)
                || is_down
                || node.is_timer_stopped
                || node.truth.was_killed
                || node.tick.is_some()
        };
        rollout
            .excused
            .extend(self.running().into_iter().filter(is_excused));
        let is_proven = rollout
            .succeeded
            .iter()
            .any(|it| !self.nodes[*it].is_login());
        let waiting_at = |place: usize| {
            let index = self
                .instance_at(place)
                .filter(|_| is_proven && place < COMPUTE_NODES)?;
            (self.is_untried(&self.nodes[index]) && !rollout.excused.contains(&index))
                .then_some(index)
        };
        rollout.is_sound &= match *event {
            Event::Minute | Event::Later(_) => true,
            Event::Update(_) | Event::UpdateCluster(_) => rollout.version.is_none(),
            Event::On(place, NodeEvent::StopTimer(true)) => {
                waiting_at(place).is_some_and(|it| rollout.stragglers.insert(it))
            }
            Event::On(_, ref event) | Event::OnAll(ref event) => matches!(
                event,
                NodeEvent::Tick
                    | NodeEvent::StartJob
                    | NodeEvent::EndJob
                    | NodeEvent::Pause
                    | NodeEvent::Resume
            ),
            _ => false,
        };
        self.rollout = Some(rollout);
    }

    pub fn note_rollout(&mut self, canary: Option<String>, batch: Option<usize>) {
        let published = self.published();
        let mut rollout = Rollout {
            canary,
            batch,
            started_at: self.now(),
            go_back_to: published,
            is_sound: self.is_sound(),
            ..Rollout::default()
        };
        if let Some(old) = self.rollout.take()
            && old.is_halted
            && old.version.is_some()
            && old.version == published
        {
            rollout.halted = old.version.into_iter().chain(old.halted).take(3).collect();
            rollout.go_back_to = old.go_back_to;
        }
        self.rollout = Some(rollout);
        self.gated.takes_next = true;
    }

    /// Call it before `version` joins the publishes.
    pub fn note_publish_in_rollout(&mut self, version: usize) {
        let is_good = self.is_good(version)
            && self.publishes.iter().all(|it| it.0 != version)
            && self
                .nodes
                .iter()
                .all(|it| it.truth.boot_version != Some(name(version)));
        let (is_rewrite, now) = (self.published() == Some(version), self.now());
        let go_back_to = self.rollout.as_ref().and_then(|it| it.go_back_to);
        if self.gated.takes_next && !is_rewrite && go_back_to != Some(version) {
            self.gated.versions.insert(version);
        }
        let Some(rollout) = &mut self.rollout else {
            return;
        };
        if rollout.lifted_for.is_none() && (is_rewrite || rollout.halted.contains(&version)) {
            return;
        }
        let is_awaited = rollout.version.is_none()
            && rollout.go_back_to != Some(version)
            && now < rollout.started_at + 55 * MINUTE;
        if is_awaited {
            (rollout.version, rollout.has_had_a_pass) = (Some(version), false);
            rollout.publish = self.publishes.len() + 1;
            rollout.is_sound &= is_good;
        } else {
            self.rollout = None;
        }
    }

    /// Takes the driver at its word: what it has said is what the admin now relies on.
    pub fn note_pass(&mut self) {
        let said = self.head.disk.read("driver");
        self.judge(&Moment::Pass { said: &said });
        self.gated.has_halted |= said.contains("No further node starts");
        let Some(mut rollout) = self.rollout.take() else {
            return;
        };
        rollout.has_had_a_pass = true;
        if let Some(version) = rollout.version {
            // A halted version that has come back is not the next.
            let has_come_back = self
                .publishes
                .iter()
                .filter(|it| Some(it.0) == self.published())
                .count()
                > 1;
            self.gated.takes_next &= self.gated.has_halted && has_come_back;
            let has_halted = self.gated.has_halted;
            self.gated
                .versions
                .retain(|it| has_halted || *it == version);
            rollout.passes += 1;
        }
        rollout.has_canary_passed |= said.contains("The canary has succeeded");
        rollout.is_halted |= said.contains("No further node starts");
        if self.does_slurm_answer() {
            rollout_spends_one::note_pass(self, &mut rollout);
        }
        if said.contains("the gate is lifted") {
            let is_known =
                |index: &usize| self.nodes[*index].truth.has_seen_publish >= rollout.publish;
            rollout.lifted_for = Some(self.running().into_iter().filter(is_known).collect());
            rollout.halted.clear();
        }
        self.rollout = (!said.contains("has not come in time")).then_some(rollout);
    }
}
