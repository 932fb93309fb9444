//! Plays ParallelCluster: `update-cluster` with its rollback, the daemons that move compute nodes, and the login pools.

use crate::cluster::{Cluster, MINUTE, name};
use crate::history::{COMPUTE_NODES, NodeEvent, POOL_OF, Version};
use crate::slurm::SlurmState;

const READINESS_WAIT: u64 = 15 * MINUTE;
const SCALE_DOWN_AFTER: u64 = 10 * MINUTE;
const BOOT_TAKES: u64 = 2 * MINUTE;
/// A pool's stack is updated in parallel, so its template lags.
const POOL_LAG: u64 = 3 * MINUTE;
/// A node that its pool no longer needs lives on for a while.
const POOL_GRACE: u64 = 5 * MINUTE;
const BOOT_FAILURES_UNTIL_PROTECTED: u8 = 3;

#[derive(Default)]
pub struct Director {
    update: Option<Update>,
    pub lacks_capacity: bool,
    is_stopped: bool,
    boot_failures: u8,
    pub templates_changed_at: u64,
    pub pools_resized_at: u64,
}

#[derive(Clone, Copy)]
struct Update {
    step: Step,
    version: usize,
    is_live: bool,
    /// `None` if this is the rollback.
    rolls_back_to: Option<usize>,
}

#[derive(Clone, Copy)]
enum Step {
    /// The launch templates have the version, and the trigger does not.
    Templates,
    Waiting {
        since: u64,
    },
}

impl Cluster {
    pub fn update_cluster(&mut self, version: &Version) {
        if self.director.update.is_some() {
            return;
        }
        let (version, is_live) = self.choose(version);
        self.director.update = Some(Update {
            step: Step::Templates,
            version,
            is_live,
            rolls_back_to: Some(self.published().unwrap_or(0)),
        });
        self.set_templates(version);
    }

    /// For a publish that comes from elsewhere.
    pub fn abandon_update(&mut self) {
        self.director.update = None;
    }

    pub fn direct(&mut self) {
        self.continue_update();
        if self.shape.has_daemons {
            (0..COMPUTE_NODES).for_each(|place| self.manage_compute_node(place));
            (0..POOL_OF.len()).for_each(|login| self.manage_login_node(login));
        }
        self.show_slurm();
    }

    fn continue_update(&mut self) {
        let Some(update) = self.director.update else {
            return;
        };
        let Step::Waiting { since } = update.step else {
            self.shared.write("update_trigger", name(update.version));
            self.accompany_publish(
                update.version,
                update.is_live,
                update.rolls_back_to.is_none(),
            );
            let step = Step::Waiting { since: self.now() };
            self.director.update = Some(Update { step, ..update });
            return;
        };
        // It ignores a node that has booted since the wait began.
        let is_ready = self.shape.skips_readiness_check
            || self.running().into_iter().all(|index| {
                let truth = &self.nodes[index].truth;
                truth.in_dynamodb == name(update.version) || truth.launched_at > since
            });
        if !is_ready && self.now() < since + READINESS_WAIT {
            return;
        }
        self.director.update = None;
        match update.rolls_back_to {
            Some(_) if is_ready => self.shared.write("stack", "UPDATE_COMPLETE"),
            Some(version) => {
                self.fail_update();
                self.set_templates(version);
                self.director.update = Some(Update {
                    step: Step::Templates,
                    version,
                    is_live: update.is_live,
                    rolls_back_to: None,
                });
            }
            None => {
                self.shared.remove("update_failed_marker");
                let end = if is_ready { "COMPLETE" } else { "FAILED" };
                self.shared.write("stack", format!("UPDATE_ROLLBACK_{end}"));
            }
        }
    }

    /// ParallelCluster deletes the dna files, and leaves its marker.
    pub fn fail_update(&mut self) {
        self.shared.remove("dna");
        self.shared.write("update_failed_marker", "");
        self.rollout.iter_mut().for_each(|it| it.is_sound = false);
    }

    fn manage_compute_node(&mut self, place: usize) {
        let (slot, now) = (self.slots[place], self.now());
        let (is_dynamic, has_had_time) = (
            self.shape.are_dynamic[place],
            now >= slot.since + BOOT_TAKES,
        );
        match slot.state {
            SlurmState::Absent => {}
            SlurmState::Up => {
                let node = &self.nodes[self.places[place].unwrap()];
                if is_dynamic && node.jobs.is_empty() && now >= node.idle_since + SCALE_DOWN_AFTER {
                    self.take_away(place, SlurmState::PoweringDown);
                }
            }
            SlurmState::PoweringDown => self.set_slot(place, SlurmState::PoweredDown),
            SlurmState::PoweredDown if is_dynamic || self.director.is_stopped => {}
            SlurmState::DownAndPoweredDown if self.director.is_stopped => {}
            SlurmState::PoweredDown if self.director.lacks_capacity => {
                self.set_slot(place, SlurmState::DownAndPoweredDown)
            }
            SlurmState::PoweredDown => self.set_slot(place, SlurmState::Down("not responding")),
            SlurmState::PoweringUp if !has_had_time => {}
            SlurmState::PoweringUp if self.try_to_boot() => {
                self.launch(place, self.templates);
                self.play_on(self.places[place].unwrap(), &NodeEvent::StartJob);
            }
            SlurmState::PoweringUp => self.set_slot(place, SlurmState::PoweringDown),
            SlurmState::Down(_) if is_dynamic => self.take_away(place, SlurmState::PoweringDown),
            SlurmState::Down(_) | SlurmState::DownAndPoweredDown => {
                self.take_away(place, slot.state);
                if self.director.boot_failures >= BOOT_FAILURES_UNTIL_PROTECTED {
                    self.set_slot(place, SlurmState::Down("inactive partition"));
                } else if has_had_time && self.try_to_boot() {
                    self.set_slot(place, SlurmState::Unregistered);
                }
            }
            SlurmState::Unregistered if self.can_boot(self.templates) => {
                self.launch(place, self.templates)
            }
            SlurmState::Unregistered => self.set_slot(place, SlurmState::Down("not responding")),
        }
    }

    fn try_to_boot(&mut self) -> bool {
        let can_boot = self.can_boot(self.templates);
        self.director.boot_failures += u8::from(!can_boot && !self.director.lacks_capacity);
        can_boot && !self.director.lacks_capacity
    }

    fn manage_login_node(&mut self, login: usize) {
        let (place, pool, now) = (COMPUTE_NODES + login, POOL_OF[login], self.now());
        let rank = POOL_OF[..login].iter().filter(|it| **it == pool).count();
        let is_lagging = now < self.director.templates_changed_at + POOL_LAG;
        let version = if is_lagging {
            self.older_templates
        } else {
            self.templates
        };
        match (self.instance_at(place), rank < self.pool_counts[pool]) {
            (None, true) if self.can_boot(version) => self.launch(place, version),
            (Some(index), false) if now >= self.director.pools_resized_at + POOL_GRACE => {
                self.terminate(index)
            }
            _ => {}
        }
    }

    /// Ends the instance of a compute node, if it has one.
    pub fn take_away(&mut self, place: usize, state: SlurmState) {
        if let Some(index) = self.instance_at(place) {
            self.terminate(index);
        }
        self.set_slot(place, state);
    }

    pub fn submit(&mut self, place: usize) {
        let may_power_up = self.shape.are_dynamic[place] && !self.director.is_stopped;
        match self.slots[place].state {
            SlurmState::Up => self.play_on(self.places[place].unwrap(), &NodeEvent::StartJob),
            SlurmState::PoweredDown if may_power_up => self.set_slot(place, SlurmState::PoweringUp),
            _ => {}
        }
    }

    pub fn stop_fleet(&mut self, static_nodes: SlurmState) {
        self.director.is_stopped = true;
        for place in 0..COMPUTE_NODES {
            match self.slots[place].state {
                SlurmState::Absent => {}
                _ if self.shape.are_dynamic[place] => {
                    self.take_away(place, SlurmState::PoweringDown)
                }
                _ => self.take_away(place, static_nodes),
            }
        }
    }

    pub fn start_fleet(&mut self) {
        (self.director.is_stopped, self.director.boot_failures) = (false, 0);
    }
}
