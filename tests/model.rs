//! Random histories of publishes, failures and crashes, played against the policy.
//!
//! `World::tick` makes the same durable writes in the same order as `check`, and can crash before
//! any of them. Its action mounts the difference between two storage mappings, as the cookbook does.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use fastrand::Rng;
use pcluster_check_update::action::rules::retry_safety::{Copies, SavedFiles};
use pcluster_check_update::base::process::ProcessIdentity;
use pcluster_check_update::base::time::Timestamp;
use pcluster_check_update::base::version::{Checkpoint, Version};
use pcluster_check_update::tick::rules::decision::{Decision, Facts, decide};
use pcluster_check_update::tick::rules::record::{Attempt, Failure, Record, Run};

/// One bit for each filesystem.
type Mapping = u8;

/// The run was killed.
struct Crash;

struct World {
    random: Rng,
    faults: bool,
    now: Timestamp,
    mappings: Vec<Mapping>,
    published: usize,

    // On the node's disk.
    facts: Facts,
    saved: Option<SavedFiles<Mapping>>,
    mapping_file: Mapping,
    chef_log_says_complete: bool,

    // The truth, which the policy does not see.
    mounts: Mapping,
    action_alive: bool,
    /// The version whose attempt was closed as a success, with no attempt begun since.
    finished: Option<usize>,
    /// The version of the last complete Chef run, and the others that were tried since.
    converged: usize,
    tried_since: BTreeSet<usize>,
    /// Two different new versions were tried in a row, after which the docs promise no mounts.
    past_the_limit: bool,
    checked_mounts_after_failure: bool,
}

fn version(index: usize) -> Version {
    format!("v{index}").parse().unwrap()
}

impl World {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let booted = random.u8(..);
        Self {
            random,
            faults: true,
            now: Timestamp::default().plus(Duration::from_hours(9999)),
            mappings: vec![booted],
            published: 0,
            facts: Facts::default(),
            saved: None,
            mapping_file: booted,
            chef_log_says_complete: false,
            mounts: booted,
            action_alive: false,
            finished: None,
            converged: 0,
            tried_since: BTreeSet::new(),
            past_the_limit: false,
            checked_mounts_after_failure: false,
        }
    }

    fn fault(&mut self, one_in: u8) -> bool {
        self.faults && self.random.u8(..one_in) == 0
    }

    fn may_crash(&mut self) -> Result<(), Crash> {
        if self.fault(20) { Err(Crash) } else { Ok(()) }
    }

    fn failure(&self) -> Failure {
        Failure {
            at: self.now,
            kind: None,
            reason: String::new(),
            cause: None,
            last_output: Vec::new(),
        }
    }

    fn tick(&mut self, force: bool) -> Result<(), Crash> {
        self.recover()?;
        let target = version(self.published);
        match decide(Some(&target), &self.facts, force, self.now) {
            Decision::Run(..) => {
                assert!(
                    force || self.finished != Some(self.published),
                    "a finished version ran again"
                );
                self.attempt(&target)
            }
            Decision::UpToDate(_) => {
                assert_eq!(self.finished, Some(self.published), "an update was lost");
                assert!(
                    self.past_the_limit || self.mounts == self.mappings[self.published],
                    "wrong mounts"
                );
                Ok(())
            }
            Decision::RetryNotDue(_, due) => {
                assert!(due.since(self.now) <= Duration::from_mins(30));
                Ok(())
            }
            other => panic!("{other:?}"),
        }
    }

    fn recover(&mut self) -> Result<(), Crash> {
        self.action_alive &= self.facts.record.action_group.is_none();
        if let Some(killed) = self
            .facts
            .record
            .running()
            .map(|(attempt, _)| attempt.version.clone())
        {
            if self.chef_log_says_complete {
                self.may_crash()?;
                self.saved = Some(SavedFiles::settled(Some(killed)));
            }
            self.may_crash()?;
            let failure = self.failure();
            self.facts
                .record
                .attempt
                .as_mut()
                .unwrap()
                .interrupt(failure);
            self.facts.record.action_group = None;
        }
        Ok(())
    }

    fn attempt(&mut self, target: &Version) -> Result<(), Crash> {
        let mut saved = SavedFiles::resume(self.saved.clone(), &self.facts, Some(&version(0)));
        let restore = saved.prepare(
            target,
            Copies::from([(PathBuf::new(), Some(self.mapping_file))]),
        );
        self.may_crash()?;
        self.saved = Some(saved);
        self.may_crash()?;
        self.mapping_file = restore
            .into_values()
            .flatten()
            .next()
            .unwrap_or(self.mapping_file);

        self.may_crash()?;
        let run = Run {
            started_at: self.now,
            deadline: self.now,
            supervisor: ProcessIdentity::default(),
            chef_log: None,
            is_at_gate: false,
        };
        self.facts.record = Record {
            applied_version: self.facts.applied_version().cloned(),
            attempt: Some(Attempt::begin(
                target.clone(),
                self.facts.attempt_at(target),
                run,
            )),
            action_group: Some(ProcessIdentity::default()),
            ..Record::default()
        };
        (self.finished, self.chef_log_says_complete) = (None, false);
        self.may_crash()?;
        self.facts.checkpoint = Checkpoint::Holds(target.clone());

        self.may_crash()?;
        assert!(!self.action_alive, "two actions at once");
        self.action_alive = true;
        let succeeded = self.action();
        self.may_crash()?;
        self.action_alive = false;

        if self.chef_log_says_complete {
            self.may_crash()?;
            self.saved = Some(SavedFiles::settled(Some(target.clone())));
        }
        self.may_crash()?;
        if succeeded {
            self.facts.record = Record::succeeded(target.clone());
            self.finished = Some(self.published);
            return Ok(());
        }
        self.facts.checkpoint = Checkpoint::Empty;
        self.may_crash()?;
        let failure = self.failure();
        self.facts.record.attempt.as_mut().unwrap().fail(failure);
        self.facts.record.action_group = None;
        Ok(())
    }

    /// Can fail before Chef, at any mount, after the mounts, or in the hook.
    fn action(&mut self) -> bool {
        if self.fault(5) {
            return false;
        }
        let (old, new) = (self.mapping_file, self.mappings[self.published]);
        if self.tried_since.is_empty() && self.published == self.converged {
            assert_eq!(old, new, "a finished difference was replayed");
        }
        let after_failure = !self.tried_since.is_empty();
        if self.published != self.converged {
            self.tried_since.insert(self.published);
        }
        self.past_the_limit |= self.tried_since.len() > 1;

        self.mapping_file = new;
        for bit in (0..8)
            .map(|shift| 1 << shift)
            .filter(|bit| (old ^ new) & bit != 0)
        {
            if self.fault(6) {
                return false;
            }
            self.mounts = (self.mounts & !bit) | (new & bit);
        }
        if self.fault(6) {
            return false;
        }
        self.checked_mounts_after_failure |= after_failure && !self.past_the_limit;
        (self.chef_log_says_complete, self.converged) = (true, self.published);
        self.tried_since.clear();
        !self.fault(5)
    }

    fn step(&mut self) {
        match self.random.u8(..40) {
            0..2 => {
                self.mappings.push(self.random.u8(..));
                self.published = self.mappings.len() - 1;
            }
            2..5 => self.published = self.converged,
            5 => self.published = self.published.saturating_sub(1),
            6 => self.published = self.mappings.len() - 1,
            7 => self.now = (self.now.utc() - Duration::from_mins(self.random.u64(..600))).into(),
            8 => self.now = self.now.plus(Duration::from_mins(20)),
            event => {
                self.now = self.now.plus(Duration::from_mins(1));
                let _ = self.tick(event == 9);
            }
        }
    }
}

#[test]
fn every_history_is_safe_and_converges_once_its_faults_stop() {
    let mut telling_histories = 0;
    for seed in 0..3000 {
        let play = || {
            let mut world = World::new(seed);
            (0..80).for_each(|_| world.step());
            world.faults = false;
            // The longest backoff, and one tick to see the result.
            for _ in 0..32 {
                world.now = world.now.plus(Duration::from_mins(1));
                assert!(world.tick(false).is_ok());
            }
            assert_eq!(world.finished, Some(world.published), "no convergence");
            world.checked_mounts_after_failure && !world.past_the_limit
        };
        let telling = std::panic::catch_unwind(play).unwrap_or_else(|_| panic!("with seed {seed}"));
        telling_histories += usize::from(telling);
    }
    assert!(
        telling_histories > 1000,
        "only {telling_histories} histories put the mounts to the test"
    );
}
