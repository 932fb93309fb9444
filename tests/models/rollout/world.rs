//! A fleet, its shared storage, Slurm and the head node's driver, with all that can befall them.

use std::time::Duration;

use fastrand::Rng;

use super::machine::{Machine, Nature};
use super::{PUBLISHED_AT, at, gate, trigger};
use crate::cluster::folder::{Stamp, Stored};
use crate::cluster::gate::{AuditEntry, Batch, Gate, GateRead, Limits, MAX_BYTES};
use crate::common::trigger::Trigger;
use crate::head::fleet::Fleet;
use crate::head::fleet::slurm_nodes::{Absence, SlurmNode, SlurmState};
use crate::head::fleet::tracker::{Expected, Sample, Tracker};
use crate::head::rollout::pass::{Change, Driving, End, leave};

const STEP: u64 = 20;
/// After this long nothing more befalls the world, so that every rollout can end.
const TROUBLE_ENDS: u64 = PUBLISHED_AT + 3000;

#[derive(Clone, Copy, PartialEq)]
enum Outage {
    Unmounted,
    Hung,
    /// The head node still reads its own disk.
    OfNodesAlone,
    OfSlurm,
}

pub struct World {
    pub machines: Vec<Machine>,
    pub gate: Gate,
    pub version_fails: bool,
    /// No node has a fault of its own, so nothing here is a reason to halt.
    pub is_benign: bool,
    pub uses_slurm: bool,
    random: Rng,
    now: u64,
    trigger: Trigger,
    gate_written_at: u64,
    outage: Option<(Outage, u64)>,
    head_clock_error: u64,
    driver: (Driving, Tracker),
    has_looked: bool,
}

impl World {
    pub fn new(seed: u64, size: usize) -> Self {
        use Nature::*;
        let mut random = Rng::with_seed(seed);
        let (is_benign, uses_slurm) = (seed % 5 < 2, random.bool());
        let mut odd = vec![Slow, Slow, Adopted, LongGone, LongGone, Mending];
        odd.extend(uses_slurm.then_some(ScaledDown));
        odd.extend(
            [Restless, DiesHeld, DiesAtWork, Replaced, Failing]
                .iter()
                .filter(|_| !is_benign),
        );
        let odd_one_in = random.usize(2..10);
        let machine = |number| {
            // The last one is sound, so that there is always a canary.
            let is_odd = number < size && random.usize(..odd_one_in) == 0;
            let nature = if is_odd {
                odd[random.usize(..odd.len())]
            } else {
                Healthy
            };
            let name = format!("q{}-st-cr-{number}", number * 3 / size);
            Machine::new(
                name.parse().unwrap(),
                nature,
                PUBLISHED_AT + random.u64(..80),
            )
        };
        let machines = (1..=size).map(machine).collect();
        let limits = Limits {
            batch: if random.bool() {
                Batch::Nodes(random.usize(1..4))
            } else if random.bool() {
                Batch::default()
            } else {
                Batch::Percent(random.usize(20..=60))
            },
            max_failed: if is_benign {
                0
            } else {
                random.choice([0, 2, size]).unwrap()
            },
            soak: Duration::from_secs(random.u64(..2) * 100),
        };
        let version = "v2".parse().ok().filter(|_| random.bool());
        let mut gate = Gate {
            version,
            limits,
            ..gate()
        };
        // As after `--next --force`: the rollout of v1 was halted, and v0 came before it.
        if gate.version.is_none() && random.bool() {
            gate.take_over(&super::halted_gate());
        }
        Self {
            driver: (Driving::new(&gate), Tracker::default()),
            has_looked: false,
            machines,
            gate,
            version_fails: seed % 5 == 4,
            is_benign,
            uses_slurm,
            random,
            now: PUBLISHED_AT,
            trigger: trigger("v2", PUBLISHED_AT),
            gate_written_at: PUBLISHED_AT,
            outage: None,
            head_clock_error: 0,
        }
    }

    fn is_out(&self, kind: Outage) -> bool {
        self.outage
            .is_some_and(|(it, end)| it == kind && self.now < end)
    }

    fn found(&self) -> GateRead {
        let file = Ok(Some((self.gate.clone(), at(self.gate_written_at))));
        match () {
            () if self.is_out(Outage::Unmounted) => GateRead {
                file: Ok(None),
                trigger: Some(Trigger::default()),
            },
            () if self.is_out(Outage::Hung) => GateRead {
                file: Err("timed out".into()),
                trigger: None,
            },
            () => GateRead {
                file,
                trigger: Some(self.trigger.clone()),
            },
        }
    }

    pub fn look(&mut self) -> Option<Fleet> {
        let trigger = self.found().trigger.filter(|it| it.version.is_some())?;
        if self.uses_slurm && self.is_out(Outage::OfSlurm) {
            return None;
        }
        let in_slurm = |it: &Machine| SlurmNode {
            name: it.name.clone(),
            absence: (!it.is_alive && matches!(it.nature, Nature::ScaledDown | Nature::LongGone))
                .then_some(Absence::PoweredDown),
            booted_at: Some(at(it.booted_at)),
            is_unregistered: false,
            reason_given_at: None,
            host: None,
            state: SlurmState::default(),
        };
        let slurm: Vec<_> = self.machines.iter().map(in_slurm).collect();
        let reports = self.machines.iter().map(|it| {
            let mut stamp = Stamp::default();
            (stamp.modified_at, stamp.changed_at) = (at(it.report.1).utc(), at(it.report.1).utc());
            (
                it.name.clone(),
                Stored {
                    stamp: Some(stamp),
                    content: Ok(it.report.0.clone()),
                },
            )
        });
        let tracker = &mut self.driver.1;
        tracker.expected = if self.uses_slurm {
            Expected::RunningInSlurm
        } else {
            Expected::Reporting
        };
        (tracker.published_after, tracker.admitted) =
            (Some(self.gate.before.clone()), self.gate.admitted_nodes());
        Some(tracker.count(Sample {
            trigger,
            reports: &reports.collect(),
            pools: Default::default(),
            slurm: self.uses_slurm.then_some(&slurm),
            server_clock: (!std::mem::replace(&mut self.has_looked, true)).then_some(at(self.now)),
            head_clock: at(self.now + self.head_clock_error),
            steady_clock: Duration::from_secs(self.now),
        }))
    }

    pub fn pass_time(&mut self) {
        self.now += STEP;
        let found = self.found();
        let reachable = Some(&found)
            .filter(|it| it.published().is_some() && !self.is_out(Outage::OfNodesAlone));
        for it in &mut self.machines {
            it.tick(reachable, self.now, self.version_fails, &mut self.random);
            if it.nature == Nature::ScaledDown && self.random.u8(..10) == 0 {
                (it.is_alive, it.busy_until) = (false, None);
            }
        }
        let unproved = self
            .machines
            .iter()
            .filter(|it| it.started_at.is_some() && it.nature != Nature::ScaledDown)
            // A job holds its mend, so another tries too.
            .filter(|it| !(it.nature == Nature::Mending && it.has_succeeded));
        assert!(
            self.gate.canary.has_passed || unproved.count() <= 1,
            "a second node started before the canary had passed"
        );
    }

    fn befall(&mut self) {
        let end = self.now + self.random.u64(20..400);
        match self.random.u8(..60) {
            _ if self.now > TROUBLE_ENDS || self.outage.is_some_and(|it| self.now < it.1 + 120) => {
            }
            0 => self.outage = Some((Outage::Unmounted, end)),
            1 => self.outage = Some((Outage::Hung, end)),
            2 => self.outage = Some((Outage::OfSlurm, end)),
            3 if !self.is_benign => self.outage = Some((Outage::OfNodesAlone, end)),
            4 => self.trigger = trigger("v2", self.now),
            5 => self.head_clock_error += 7200,
            6 | 7 => {
                // The driver is killed, or is told to stop, and later another is started.
                if self.random.bool() {
                    self.make(leave(&self.found(), false));
                }
                (0..self.random.u8(..10)).for_each(|_| self.pass_time());
                (self.driver, self.has_looked) =
                    ((Driving::new(&self.gate), Tracker::default()), false);
            }
            _ => {}
        }
    }

    fn make(&mut self, change: Change) {
        match change {
            Change::Keep => {}
            Change::Remove => panic!("the gate was removed from a rollout that is not complete"),
            Change::Write(gate) => {
                assert!((serde_json::to_vec(&gate).unwrap().len() as u64) < MAX_BYTES / 2);
                (self.gate, self.gate_written_at) = (*gate, self.now);
            }
        }
    }

    /// A node that died without a word is live for all that anyone knows.
    pub fn batch(&self) -> usize {
        let is_live = |it: &&Machine| match it.nature {
            Nature::Adopted | Nature::LongGone => false,
            Nature::ScaledDown => it.is_alive,
            _ => true,
        };
        self.gate
            .limits
            .batch
            .of(self.machines.iter().filter(is_live).count())
    }

    pub fn drive(&mut self) -> End {
        while self.now < PUBLISHED_AT + 24 * 3600 {
            self.befall();
            let (fleet, batch) = (self.look(), self.batch());
            // The nodes go on between the driver's look and its write.
            self.pass_time();
            let (found, before) = (self.found(), self.gate.admitted_nodes());
            let sign = |reason| AuditEntry {
                reason: Some(reason),
                ..AuditEntry::default()
            };
            match self
                .driver
                .0
                .pass(&found, fleet.as_ref(), Duration::from_secs(self.now), sign)
            {
                (Change::Remove, Some(End::Complete)) => return End::Complete,
                (change, end) => {
                    self.make(change);
                    if let Some(end) = end {
                        return end;
                    }
                }
            }
            let admitted = self.gate.admitted_nodes();
            let may_work = |it: &&Machine| match it.started_at {
                None => it.is_alive && admitted.contains(&it.name),
                Some(_) => {
                    it.busy_until.is_some() && it.report.0.attempts == 1 && it.booted_at == 0
                }
            };
            assert!(
                admitted.is_subset(&before)
                    || self.machines.iter().filter(may_work).count() <= batch,
                "more than the batch may be at work"
            );
        }
        panic!("the rollout never ended");
    }
}
