//! Random fleets and mishaps, played against the rules of the driver, of `fleet` and of the tick.

mod machine;
mod world;

use std::time::Duration;

use self::machine::{Machine, Nature};
use self::world::World;
use crate::cluster::gate::{Batch, Gate, GateRead, Limits};
use crate::common::trigger::Trigger;
use crate::head::rollout::pass::{Change, Driving, End, leave};
use crate::head::rollout::step::{DriverState, Step, step};
use crate::sys::time::Timestamp;

const PUBLISHED_AT: u64 = 100_000;

fn at(seconds: u64) -> Timestamp {
    Timestamp::default().plus(Duration::from_secs(seconds))
}

fn trigger(version: &str, seconds: u64) -> Trigger {
    let time = Some(at(seconds).utc());
    Trigger {
        version: version.parse().ok(),
        modified_at: time,
        changed_at: time,
    }
}

fn gate() -> Gate {
    Gate {
        version: "v2".parse().ok(),
        before: trigger("v1", 0),
        ..Gate::default()
    }
}

fn halted_gate() -> Gate {
    Gate {
        version: "v1".parse().ok(),
        before: trigger("v0", 0),
        halted: Some(Default::default()),
        ..Gate::default()
    }
}

fn governs(gate: &Gate, written_at: u64, trigger: Trigger) -> bool {
    let file = Ok(Some((gate.clone(), at(written_at))));
    GateRead {
        file,
        trigger: Some(trigger),
    }
    .governing()
    .is_some()
}

/// Returns whether the gate was lifted.
fn play(world: &mut World) -> bool {
    let started = |world: &World| {
        world
            .machines
            .iter()
            .filter(|it| it.started_at.is_some() && it.nature != Nature::ScaledDown)
            .count()
    };
    match world.drive() {
        End::Complete => {
            assert!(
                world.machines.iter().any(|it| it.has_succeeded),
                "lifted before a canary had succeeded"
            );
            let is_left = |it: &&Machine| {
                it.is_alive
                    && it.started_at.is_none()
                    && !matches!(it.nature, Nature::Adopted | Nature::Restless)
            };
            let left = world.machines.iter().filter(is_left).count();
            assert!(
                left <= if world.is_benign { 0 } else { world.batch() },
                "lifted for {left} nodes at once"
            );
            true
        }
        End::Halted(reason) => {
            assert!(!world.is_benign, "halted without need: {reason:?}");
            let reached = started(world);
            assert!(
                !world.version_fails || reached <= 1,
                "a version that fails everywhere reached {reached} nodes"
            );
            (0..20).for_each(|_| world.pass_time());
            assert_eq!(started(world), reached, "a node started after the halt");
            for rollback in ["v1", "v3"] {
                assert!(!governs(
                    &world.gate,
                    PUBLISHED_AT,
                    trigger(rollback, PUBLISHED_AT + 1)
                ));
            }
            false
        }
        other => panic!("the driver ended as {other:?}"),
    }
}

#[test]
fn every_rollout_keeps_its_limits_and_ends() {
    let sizes = (0..400).map(|seed| 1 + seed % 23).chain([500, 3000]);
    let mut lifted = 0;
    for (seed, size) in sizes.enumerate() {
        let run = || {
            let mut world = World::new(seed as u64, size);
            if size > 100 {
                world.gate.limits = Limits {
                    batch: Batch::Percent(50),
                    max_failed: 0,
                    soak: Duration::ZERO,
                };
            }
            play(&mut world)
        };
        lifted += usize::from(
            std::panic::catch_unwind(run).unwrap_or_else(|_| panic!("with seed {seed}")),
        );
    }
    assert!(
        (200..310).contains(&lifted),
        "{lifted} rollouts were lifted, so the others were hardly tested"
    );
}

#[test]
fn the_gate_stays_small_for_100_000_nodes_whose_names_do_not_fold() {
    let mut world = World::new(0, 1);
    let machine = |number| {
        Machine::new(
            format!("ip-{number}-login").parse().unwrap(),
            Nature::Healthy,
            0,
        )
    };
    world.machines = (0..100_000).map(machine).collect();
    world.pass_time();
    world.machines[0].report.0.state = crate::cluster::status::State::UpToDate;
    let mut gate = gate();
    gate.canary.has_passed = true;
    let Step::Continue(next) = step(
        &gate,
        &world.look().unwrap(),
        &mut DriverState::default(),
        Duration::ZERO,
    ) else {
        panic!()
    };
    assert!((40_000..50_000).contains(&serde_json::to_vec(&next).unwrap().len()));
}

#[test]
fn a_gate_for_the_next_version_expires_and_never_holds_the_one_before() {
    let gate = Gate {
        version: None,
        ..gate()
    };
    let holds = |version, seconds| governs(&gate, 100, trigger(version, seconds));
    assert!(holds("v2", 3700) && !holds("v2", 3701) && !holds("v1", 200));
}

#[test]
fn a_gate_that_replaces_a_halted_one_holds_both_versions_but_no_rollback_and_gives_way_again() {
    let mut gate = Gate {
        version: None,
        lasts: Some(Duration::from_secs(3600)),
        ..gate()
    };
    gate.take_over(&halted_gate());
    let holds = |version, seconds| governs(&gate, 100, trigger(version, seconds));
    assert!(holds("v1", 0) && holds("v1", 9999) && holds("v2", 200) && !holds("v0", 200));

    let read = |version| GateRead {
        file: Ok(Some((gate.clone(), at(100)))),
        trigger: Some(trigger(version, 200)),
    };
    let pass = |version, seconds| {
        Driving::new(&gate).pass(
            &read(version),
            None,
            Duration::from_secs(seconds),
            |_| panic!(),
        )
    };
    let restored = || Change::Write(Box::new(halted_gate()));
    assert_eq!(pass("v1", 3599), (Change::Keep, None));
    assert_eq!(pass("v1", 3600), (restored(), Some(End::Expired)));
    assert_eq!(
        (leave(&read("v1"), true), leave(&read("v0"), false)),
        (restored(), Change::Remove)
    );
    assert_eq!(
        pass("v0", 10),
        (Change::Remove, Some(End::Superseded("v0".parse().unwrap())))
    );
}

#[test]
fn a_node_that_dies_with_the_version_counts_only_until_its_report_expires() {
    let mut world = World::new(0, 3);
    world
        .machines
        .iter_mut()
        .for_each(|it| (it.nature, it.is_alive) = (Nature::Healthy, true));
    world.gate = Gate {
        version: "v9".parse().ok(),
        ..gate()
    };
    world.gate.canary.has_passed = true;
    let done_after = |world: &mut World, minutes| {
        (0..minutes * 3).for_each(|_| world.pass_time());
        world.look().unwrap().done()
    };
    assert_eq!(done_after(&mut world, 10), 3);
    world.machines[0].is_alive = false;
    assert_eq!(
        [30, 40, 600].map(|minutes| done_after(&mut world, minutes)),
        [3, 2, 2]
    );
}
