//! One node. Its decisions and its reports come from the tick's own rules.

use std::time::Duration;

use fastrand::Rng;
use pcluster_check_update::base::node_name::NodeName;
use pcluster_check_update::base::process::ProcessIdentity;
use pcluster_check_update::base::version::{Checkpoint, Version};
use pcluster_check_update::report::rules::{DuringJobs, State, Status};
use pcluster_check_update::rollout::rules::gate::Found;
use pcluster_check_update::tick::rules::decision::{Decision, Facts, decide};
use pcluster_check_update::tick::rules::record::{Attempt, Failure, Record, Run};

use crate::at;

pub const TIME_LIMIT: u64 = 600;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Nature {
    Healthy,
    Slow,
    /// Its reports lack the keys that came after release 0.2.
    OldRelease,
    /// It booted with the version.
    Adopted,
    /// Only its report is left, from long ago.
    LongGone,
    /// After its update it owes a mount, which a job keeps it from mending.
    Mending,
    /// Jobs come and go, and hold it.
    Restless,
    ScaledDown,
    DiesHeld,
    DiesAtWork,
    /// Another instance takes its name while it works.
    Replaced,
    Failing,
}

pub struct Machine {
    pub name: NodeName,
    pub nature: Nature,
    pub is_alive: bool,
    pub booted_at: u64,
    pub next_tick: u64,
    /// When its first attempt began.
    pub started_at: Option<u64>,
    pub busy_until: Option<u64>,
    pub has_succeeded: bool,
    pub report: (Status, u64),
    facts: Facts,
    /// It has reported its start, and reads the gate once more. These are its facts from before.
    announced: Option<Facts>,
}

fn settled(version: &str) -> Facts {
    let version: Version = version.parse().unwrap();
    Facts {
        checkpoint: Checkpoint::Holds(version.clone()),
        record: Record::succeeded(version),
        during_jobs: DuringJobs::Wait,
        ..Facts::default()
    }
}

impl Machine {
    pub fn new(name: NodeName, nature: Nature, next_tick: u64) -> Self {
        let mut facts = settled(if nature == Nature::Adopted {
            "v2"
        } else {
            "v1"
        });
        facts.record.is_adopted = nature == Nature::Adopted;
        let report = Status::of(
            name.clone(),
            Some(&crate::trigger("v1", 0)),
            &settled("v1"),
            false,
            at(0),
        );
        Self {
            name,
            nature,
            is_alive: nature != Nature::LongGone,
            booted_at: 0,
            next_tick,
            started_at: None,
            busy_until: None,
            has_succeeded: false,
            report: (report, 0),
            facts,
            announced: None,
        }
    }

    /// `found` is `None` while the node cannot reach shared storage.
    pub fn tick(&mut self, found: Option<&Found>, now: u64, version_fails: bool, random: &mut Rng) {
        if self.busy_until.is_some_and(|end| end <= now) {
            self.finish(now, version_fails);
            self.next_tick = now;
        }
        if !self.is_alive || self.busy_until.is_some() || now < self.next_tick {
            return;
        }
        self.next_tick = now + random.u64(50..70);
        let announced = self
            .announced
            .take()
            .map(|before| std::mem::replace(&mut self.facts, before));
        let Some(found) = found else { return };
        if self.nature == Nature::Restless {
            self.facts.jobs_running = random.bool();
        }
        self.facts.gating = found.gating(&self.name);
        match (
            decide(found.published(), &self.facts, false, at(now)),
            announced,
        ) {
            (Decision::Run(..), Some(during)) => {
                self.facts = during;
                self.started_at.get_or_insert(now);
                self.busy_until = Some(now + if self.nature == Nature::Slow { 300 } else { 30 });
                return;
            }
            (Decision::Run(version, _), None) => {
                let supervisor = ProcessIdentity::default();
                let run = Run {
                    started_at: at(now),
                    deadline: at(now).plus(Duration::from_secs(TIME_LIMIT)),
                    supervisor,
                    chef_log: None,
                    is_at_gate: true,
                };
                let attempt = Attempt::begin(version.clone(), self.facts.attempt_at(version), run);
                self.announced = Some(self.facts.clone());
                (self.facts.record.attempt, self.next_tick) = (Some(attempt), now);
            }
            _ => {}
        }
        self.tell(found, now);
    }

    fn finish(&mut self, now: u64, version_fails: bool) {
        self.busy_until = None;
        match self.nature {
            Nature::DiesAtWork => self.is_alive = false,
            Nature::Replaced => {
                (self.facts, self.booted_at, self.nature) = (settled("v1"), now, Nature::Healthy)
            }
            nature if version_fails || nature == Nature::Failing => {
                let failure = Failure {
                    kind: None,
                    ..Failure::of_mend("it failed", at(now))
                };
                self.facts.record.attempt.as_mut().unwrap().fail(failure);
                self.facts.checkpoint = Checkpoint::Empty;
            }
            nature => {
                (self.facts, self.has_succeeded) = (settled("v2"), true);
                if nature == Nature::Mending {
                    (
                        self.facts.debt.serious,
                        self.facts.debt.is_mendable,
                        self.facts.jobs_running,
                    ) = (Some("/a is missing".into()), true, true);
                }
            }
        }
    }

    fn tell(&mut self, found: &Found, now: u64) {
        let mut report = Status::of(
            self.name.clone(),
            found.trigger.as_ref(),
            &self.facts,
            self.announced.is_some(),
            at(now),
        );
        report.mends_mounts = self.nature != Nature::OldRelease;
        (report.boot_id, report.booted_at) =
            (Some(self.booted_at.to_string()), Some(at(self.booted_at)));
        self.is_alive = self.nature != Nature::DiesHeld;
        if report.state != State::Unknown && !report.repeats(&self.report.0) {
            self.report = (report, now);
        }
    }
}
