//! One node. Its decisions and its reports come from the tick's own rules.

use std::time::Duration;

use fastrand::Rng;

use super::at;
use crate::cluster::gate::GateRead;
use crate::cluster::status::{State, Status};
use crate::common::failure::Failure;
use crate::common::hold::Hold;
use crate::common::node_name::NodeName;
use crate::common::version::Version;
use crate::node::report::view;
use crate::sys::process::ProcessIdentity;
use crate::update::checkpoint::Checkpoint;
use crate::update::decision::{Decision, Goal, Rest, decide};
use crate::update::facts::Facts;
use crate::update::record::{Phase, Record, Run};

const HEARTBEAT: u64 = 1800;
pub const TIME_LIMIT: u64 = 600;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Nature {
    Healthy,
    Slow,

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
    /// It has reported its start, and reads the gate once more.
    has_announced: bool,
}

fn settled(version: &str) -> Facts {
    let version: Version = version.parse().unwrap();
    Facts {
        checkpoint: Checkpoint::Holds(version.clone()),
        record: Record::default().after_success(version),
        trigger: Some(super::trigger("v1", 0)),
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
        let mut report = view::status(
            name.clone(),
            &settled("v1"),
            &Decision::Rest(Rest::Postponed),
            false,
            at(0),
        );
        report.heartbeat_seconds = Some(HEARTBEAT as u32);
        Self {
            name,
            nature,
            is_alive: nature != Nature::LongGone,
            booted_at: 0,
            next_tick,
            started_at: None,
            busy_until: None,
            has_succeeded: false,
            report: (
                report,
                if nature == Nature::LongGone {
                    0
                } else {
                    super::PUBLISHED_AT - HEARTBEAT / 2
                },
            ),
            facts,
            has_announced: false,
        }
    }

    /// `found` is `None` while the node cannot reach shared storage.
    pub fn tick(
        &mut self,
        found: Option<&GateRead>,
        now: u64,
        version_fails: bool,
        random: &mut Rng,
    ) {
        if self.busy_until.is_some_and(|end| end <= now) {
            self.finish(now, version_fails);
            self.next_tick = now;
        }
        if !self.is_alive || self.busy_until.is_some() || now < self.next_tick {
            return;
        }
        self.next_tick = now + random.u64(50..70);
        let has_announced = std::mem::take(&mut self.has_announced);
        let Some(found) = found else { return };
        if self.nature == Nature::Restless {
            self.facts.is_held_by_job = random.bool();
        }
        self.facts.trigger.clone_from(&found.trigger);
        let decision = decide(&self.facts, &Goal::Due, at(now));
        let Decision::Start(_) = &decision else {
            return self.report(&self.facts.clone(), &decision, now);
        };
        if self.facts.open_attempt().is_none()
            && found
                .governing()
                .is_some_and(|gate| !gate.lets_start(&self.name))
        {
            return self.report(
                &self.facts.clone(),
                &Decision::Rest(Rest::Held(Hold::Rollout)),
                now,
            );
        }
        let run = Run::new(
            ProcessIdentity::default(),
            at(now),
            Duration::from_secs(TIME_LIMIT),
        );
        let started = Facts {
            record: self
                .facts
                .with_attempt_begun(self.facts.target().unwrap(), false, run),
            ..self.facts.clone()
        };
        if has_announced {
            self.facts = started;
            self.started_at.get_or_insert(now);
            self.busy_until = Some(now + if self.nature == Nature::Slow { 300 } else { 30 });
        } else {
            (self.has_announced, self.next_tick) = (true, now);
            self.report(&started, &decision, now);
        }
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
                self.facts
                    .record
                    .attempt
                    .as_mut()
                    .unwrap()
                    .tries
                    .fail(failure, Phase::Failed);
                self.facts.checkpoint = Checkpoint::Empty;
            }
            nature => {
                (self.facts, self.has_succeeded) = (settled("v2"), true);
                if nature == Nature::Mending {
                    (
                        self.facts.owed_mounts.serious,
                        self.facts.owed_mounts.is_mendable,
                        self.facts.is_held_by_job,
                    ) = (Some("/a is missing".into()), true, true);
                }
            }
        }
    }

    fn report(&mut self, facts: &Facts, decision: &Decision, now: u64) {
        let mut report = view::status(
            self.name.clone(),
            facts,
            decision,
            self.has_announced,
            at(now),
        );
        (report.mends_mounts, report.heartbeat_seconds) = (true, Some(HEARTBEAT as u32));
        (report.boot_id, report.booted_at) =
            (Some(self.booted_at.to_string()), Some(at(self.booted_at)));
        self.is_alive = self.nature != Nature::DiesHeld;
        if report.state != State::Unknown
            && (!report.repeats(&self.report.0) || now / HEARTBEAT != self.report.1 / HEARTBEAT)
        {
            self.report = (report, now);
        }
    }
}
