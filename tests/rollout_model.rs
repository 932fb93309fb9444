//! Random fleets, with a driver that can be killed at any step, played against the rollout's rules.
//!
//! A node here makes the same decisions as `check`, from the real policy, and in the same order.

use std::time::Duration;

use fastrand::Rng;
use pcluster_check_update::base::format::Format;
use pcluster_check_update::base::node_name::NodeName;
use pcluster_check_update::base::time::Timestamp;
use pcluster_check_update::base::version::Trigger;
use pcluster_check_update::fleet::rules::Fleet;
use pcluster_check_update::fleet::rules::verdict::{Node, Publish};
use pcluster_check_update::report::rules::{HeldBy, State, Status};
use pcluster_check_update::rollout::rules::gate::{Act, Batch, Canary, Gate, Limits, MAX_BYTES};
use pcluster_check_update::rollout::rules::step::{Memory, Step, step};

const STEP: u64 = 20;

fn at(seconds: u64) -> Timestamp {
    Timestamp::default().plus(Duration::from_secs(seconds))
}

fn trigger(version: &str, seconds: u64) -> Trigger {
    Trigger {
        version: version.parse().ok(),
        modified_at: Some(at(seconds).utc()),
        changed_at: None,
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Nature {
    Healthy,
    Late,
    Slow,
    DiesHeld,
    DiesAtWork,
    Paused,
    /// It is paused and resumed all the time.
    Restless,
    Failing,
}

struct Machine {
    name: NodeName,
    nature: Nature,
    next_tick: u64,
    /// It has reported its start, and reads the gate once more at its next step.
    is_starting: bool,
    busy_until: Option<u64>,
    attempts: u32,
    has_target: bool,
    report: (Status, u64),
}

struct World {
    random: Rng,
    now: u64,
    trigger: Trigger,
    gate: Option<Gate>,
    machines: Vec<Machine>,
    memory: Memory,
    all_fail: bool,
}

fn gate(limits: Limits) -> Gate {
    Gate {
        format: Format,
        version: "v2".parse().ok(),
        before: trigger("v1", 0),
        holds_before: false,
        started: Act {
            by: "admin".into(),
            at: at(0),
            reason: None,
        },
        halted: None,
        released: String::new(),
        canary: Canary::default(),
        limits,
    }
}

impl World {
    fn new(seed: u64, size: usize) -> Self {
        use Nature::*;
        let mut random = Rng::with_seed(seed);
        let (odd_one_in, all_fail) = (random.usize(2..20), seed % 5 == 4);
        let machine = |number| {
            let name: NodeName = format!("q{}-st-cr-{number}", number * 3 / size)
                .parse()
                .unwrap();
            let odd = random
                .choice([Late, Slow, DiesHeld, DiesAtWork, Paused, Restless, Failing])
                .unwrap();
            // The last one is sound, so that there is always a canary.
            let nature = if number < size && random.usize(..odd_one_in) == 0 {
                odd
            } else {
                Healthy
            };
            let next_tick = random.u64(..if nature == Late { 900 } else { 80 });
            let report = (Status::bare(name.clone(), State::UpToDate), 0);
            Machine {
                name,
                nature,
                next_tick,
                is_starting: false,
                busy_until: None,
                attempts: 0,
                has_target: false,
                report,
            }
        };
        let machines = (1..=size).map(machine).collect();
        let batch = if size < 50 && random.bool() {
            Batch::Nodes(random.usize(1..4))
        } else {
            Batch::Percent(random.usize(20..=60))
        };
        let limits = Limits {
            batch,
            max_failed: random.choice([0, 2, size]).unwrap(),
            soak: Duration::from_secs(random.u64(..2) * 100),
        };
        Self {
            random,
            now: 0,
            trigger: trigger("v2", 0),
            gate: Some(gate(limits)),
            machines,
            memory: Memory::default(),
            all_fail,
        }
    }

    fn run_nodes(&mut self) {
        let (now, trigger) = (self.now, &self.trigger);
        let gate = self.gate.as_ref().filter(|it| it.governs(trigger, at(0)));
        for it in self.machines.iter_mut().filter(|it| it.next_tick <= now) {
            let is_paused = it.nature == Nature::Paused
                || (it.nature == Nature::Restless && self.random.bool());
            let is_held = it.attempts == 0 && gate.is_some_and(|gate| !gate.lets_start(&it.name));
            let mut report = Status {
                target_version: trigger.version.clone(),
                trigger_modified_at: trigger.modified_at,
                updated_at: Some(at(now)),
                attempts: it.attempts,
                ..Status::bare(it.name.clone(), State::Applying)
            };
            it.next_tick = now + self.random.u64(60..80);
            if std::mem::take(&mut it.is_starting) && !is_held && !is_paused {
                it.attempts += 1;
                it.busy_until = Some(if it.nature == Nature::DiesAtWork {
                    u64::MAX
                } else {
                    now + if it.nature == Nature::Slow { 500 } else { 30 }
                });
                it.next_tick = it.busy_until.unwrap();
                continue;
            } else if it.busy_until.take().is_some()
                && (self.all_fail || it.nature == Nature::Failing)
            {
                (report.state, report.next_retry_at) = (State::Failed, Some(at(now)));
            } else if it.has_target
                || (it.attempts > 0 && !self.all_fail && it.nature != Nature::Failing)
            {
                (
                    it.has_target,
                    report.state,
                    report.has_target,
                    report.attempts,
                ) = (true, State::UpToDate, true, 0);
                it.next_tick = u64::MAX;
            } else if is_paused {
                (report.state, report.held_by) = (State::Paused, Some(HeldBy::Pause));
            } else if is_held {
                (report.state, report.held_by) = (State::Pending, Some(HeldBy::Rollout));
                it.next_tick = if it.nature == Nature::DiesHeld {
                    u64::MAX
                } else {
                    it.next_tick
                };
            } else {
                (report.attempts, report.deadline) = (it.attempts + 1, Some(at(now + 600)));
                (it.is_starting, it.next_tick) = (true, now);
            }
            if !report.repeats(&it.report.0) {
                it.report = (report, now);
            }
        }
    }

    fn look(&self) -> Fleet {
        let publish = Publish {
            trigger: self.trigger.clone(),
            age: Duration::from_secs(self.now),
        };
        let judged = |it: &Machine| {
            Node::judge(
                &it.name,
                Some((
                    Ok(&it.report.0),
                    Duration::from_secs(self.now - it.report.1),
                )),
                &publish,
                None,
            )
        };
        let nodes = self.machines.iter().map(judged).collect();
        Fleet::new(publish, nodes, false, false)
    }

    fn started(&self) -> usize {
        self.machines.iter().filter(|it| it.attempts > 0).count()
    }

    fn pass_time(&mut self) {
        self.now += STEP;
        self.run_nodes();
        let Some(gate) = &self.gate else { return };
        // One that has died at work is at work until its deadline, for all that anyone knows.
        let at_work = self.machines.iter().filter(|it| {
            it.attempts == 1 && it.busy_until.is_some() && self.now <= it.report.1 + 600
        });
        assert!(
            at_work.count() <= gate.limits.batch.of(self.machines.len()),
            "more than the batch is at work"
        );
        assert!(
            gate.canary.has_passed || self.started() <= 1,
            "a second node started before the canary had passed"
        );
    }

    /// Returns whether the gate was lifted.
    fn drive(&mut self) -> bool {
        while self.now < 24 * 3600 {
            let fleet = self.look();
            // The nodes go on between the driver's look and its write.
            self.pass_time();
            let gate = self.gate.as_mut().unwrap();
            let decided = step(
                gate,
                &fleet,
                &mut self.memory,
                Duration::from_secs(self.now),
            );
            let is_killed = self.now < 3600 && self.random.u8(..20) == 0;
            match decided {
                _ if is_killed && self.random.bool() => {}
                Step::Continue(next) => *gate = *next,
                Step::Halt(_) => {
                    gate.halted = Some(gate.started.clone());
                    return false;
                }
                Step::Lift => return true,
            }
            assert!((serde_json::to_vec(gate).unwrap().len() as u64) < MAX_BYTES / 2);
            if is_killed {
                self.memory = Memory::default();
                (0..self.random.u8(..10)).for_each(|_| self.pass_time());
            }
        }
        panic!("the rollout never ended");
    }

    fn play(&mut self) -> bool {
        if self.drive() {
            assert!(
                self.machines.iter().any(|it| it.has_target),
                "lifted before a canary had succeeded"
            );
            assert!(
                self.machines
                    .iter()
                    .all(|it| it.has_target || it.nature != Nature::Healthy),
                "a sound node was passed over"
            );
            return true;
        }
        let started = self.started();
        assert!(
            started > 0 && (!self.all_fail || started == 1),
            "a version that fails everywhere reached {started} nodes"
        );
        (0..20).for_each(|_| self.pass_time());
        assert_eq!(self.started(), started, "a node started after the halt");
        for rollback in ["v1", "v3"] {
            assert!(
                !self
                    .gate
                    .as_ref()
                    .unwrap()
                    .governs(&trigger(rollback, self.now), at(0))
            );
        }
        false
    }
}

#[test]
fn every_rollout_keeps_its_limits_and_ends() {
    let sizes = (0..200).map(|seed| 1 + seed % 40).chain([500, 10_000]);
    let mut lifted = 0;
    for (seed, size) in sizes.enumerate() {
        let play = || {
            let mut world = World::new(seed as u64, size);
            if size > 100 {
                // So that the large fleets go all the way.
                world.gate.as_mut().unwrap().limits = Limits {
                    batch: Batch::Percent(50),
                    max_failed: size,
                    soak: Duration::ZERO,
                };
            }
            world.play()
        };
        lifted += usize::from(
            std::panic::catch_unwind(play).unwrap_or_else(|_| panic!("with seed {seed}")),
        );
    }
    assert!(
        (50..175).contains(&lifted),
        "{lifted} rollouts were lifted, so the others were hardly tested"
    );
}

#[test]
fn the_gate_stays_small_for_100_000_nodes_whose_names_do_not_fold() {
    let mut world = World::new(0, 100_000);
    for (number, machine) in world.machines.iter_mut().enumerate() {
        (machine.name, machine.nature, machine.next_tick) = (
            format!("ip-{number}-login").parse().unwrap(),
            Nature::Healthy,
            0,
        );
    }
    world.run_nodes();
    let mut gate = gate(Limits::default());
    gate.canary.has_passed = true;
    let Step::Continue(next) = step(&gate, &world.look(), &mut world.memory, Duration::ZERO) else {
        panic!()
    };
    assert!((40_000..50_000).contains(&serde_json::to_vec(&next).unwrap().len()));
}

#[test]
fn a_gate_for_the_next_version_expires_and_never_holds_the_one_before() {
    let gate = Gate {
        version: None,
        ..gate(Limits::default())
    };
    let governs = |version, seconds| gate.governs(&trigger(version, seconds), at(100));
    assert!(governs("v2", 3700) && !governs("v2", 3701) && !governs("v1", 200));
}
