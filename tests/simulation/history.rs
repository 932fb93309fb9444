//! A cluster's shape and the events that befall it, and how a seed makes them.

use fastrand::Rng;
use serde::{Deserialize, Serialize};

pub const COMPUTE_NODES: usize = 3;
/// The pool of each login node. They are numbered after the compute nodes.
pub const POOL_OF: [usize; 3] = [0, 1, 0];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct History {
    pub shape: Shape,
    pub events: Vec<Event>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Shape {
    pub compute_nodes: usize,
    pub login_nodes: usize,
    pub storage: Changes,
    pub settings: Settings,
    pub has_hooks: bool,
    /// Slurm also has another vendor's cloud node.
    pub has_stranger: bool,
    /// Otherwise the cluster has never been updated.
    pub is_published: bool,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Settings {
    pub is_builtin: bool,
    pub waits_for_jobs: bool,
    pub never_mends: bool,
    pub never_adopts: bool,
}

/// For some of `storage::CHOICES`: which filesystem is now there. Any higher number means none.
pub type Changes = Vec<(usize, usize)>;

/// The numbers are those of Chef's resources.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Fault {
    ChefFails(u8),
    ChefDies(u8),
    ChefHangs(u8),
    ChefRetries,
    MountsFail,
    MountsAreBusy,
    ScriptFails,
    ScriptHangs,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Version {
    /// With `true`, the cookbook changes the mounts itself.
    New(Changes, bool),
    /// That of so many publishes ago.
    Earlier(usize),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Event {
    /// Every node ticks, and the driver makes a pass.
    Minute,
    /// So many minutes pass in which nothing ticks.
    Gap(u64),
    /// ParallelCluster writes the trigger.
    Update(Version),
    Publish(Version),
    PrepareTemplates(Changes),
    /// ParallelCluster deletes the dna files, and leaves its marker.
    FailUpdate,
    LoseDna,
    ShareDna,
    /// With `true`, a later update has been rolled back.
    SettleStack(bool),
    ResizePool(usize, usize),
    /// Without a version, it is for the next.
    StartRollout {
        version: Option<Version>,
        force: bool,
        canary: Option<usize>,
    },
    Halt,
    ResumeRollout,
    ReleaseRollout,
    KillDriver,
    On(usize, NodeEvent),
    OnAll(NodeEvent),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum NodeEvent {
    Tick,
    Force,
    /// Shared storage fails while the tick asks Slurm.
    ForceIntoOutage,
    Mend,
    /// The tick is killed at its step of this number.
    TickUntilKilled(u8),
    KillTick,
    Break(Fault),
    Heal,
    RunActionByHand,
    RunStockScript,
    StartJob,
    EndJob,
    EndJobWithoutEpilog,
    Pause,
    Resume,
    Reboot,
    /// A new instance, from the launch templates.
    Launch,
    Terminate,
    StopTimer(bool),
    DownInSlurm(bool),
    LoseMount(usize),
    MountLocalDisk(usize),
    HangMount,
    MakeReadOnly(usize),
    RotateLog,
    Configure(Settings),
}

fn changes(random: &mut Rng) -> Changes {
    (0..random.usize(..4))
        .map(|_| (random.usize(..4), random.usize(..4)))
        .collect()
}

fn version(random: &mut Rng) -> Version {
    match random.u8(..3) {
        0 => Version::Earlier(random.usize(1..3)),
        _ => Version::New(changes(random), random.bool()),
    }
}

fn settings(random: &mut Rng) -> Settings {
    Settings {
        is_builtin: random.bool(),
        waits_for_jobs: random.u8(..5) == 0,
        never_mends: random.u8(..8) == 0,
        never_adopts: random.u8(..6) == 0,
    }
}

fn fault(random: &mut Rng) -> Fault {
    let step = random.u8(1..5);
    let faults = [
        Fault::ChefFails(step),
        Fault::ChefFails(2),
        Fault::ChefDies(step),
        Fault::ChefHangs(step),
        Fault::ChefRetries,
        Fault::MountsFail,
        Fault::MountsAreBusy,
        Fault::ScriptFails,
        Fault::ScriptHangs,
    ];
    faults[random.usize(..faults.len())]
}

const KINDS: usize = 17;

/// One event of a `kind`, which is a family of events that belong together.
fn event(random: &mut Rng, kind: usize, shape: &Shape) -> Event {
    use NodeEvent::*;
    let node = random
        .choice(
            (0..shape.compute_nodes)
                .chain(COMPUTE_NODES..COMPUTE_NODES + shape.login_nodes)
                .collect::<Vec<_>>(),
        )
        .unwrap();
    let on = |random: &mut Rng, events: &[NodeEvent]| {
        let event = random.choice(events).unwrap().clone();
        if random.u8(..3) == 0 {
            Event::OnAll(event)
        } else {
            Event::On(node, event)
        }
    };
    let (flag, directory) = (random.bool(), random.usize(..4));
    let (fault, settings, step) = (fault(random), settings(random), random.u8(1..45));
    let choices = match kind {
        0 => vec![
            Event::Minute,
            Event::Minute,
            Event::Minute,
            on(random, &[Tick]),
        ],
        1 => vec![
            Event::Update(version(random)),
            Event::Update(version(random)),
            Event::Publish(version(random)),
        ],
        2 => vec![Event::Gap(random.choice([4, 12, 35, 35, 70]).unwrap())],
        3 => vec![
            Event::PrepareTemplates(changes(random)),
            on(random, &[Launch]),
            Event::Gap(35),
        ],
        4 => vec![
            Event::FailUpdate,
            Event::LoseDna,
            Event::ShareDna,
            Event::SettleStack(flag),
        ],
        5 => vec![on(random, &[Break(fault), Break(fault), Heal])],
        6 => vec![
            on(random, &[Break(Fault::ScriptFails), Heal]),
            Event::SettleStack(flag),
        ],
        7 => vec![on(random, &[RunActionByHand, RunStockScript])],
        8 => vec![on(
            random,
            &[StartJob, StartJob, EndJob, EndJobWithoutEpilog],
        )],
        9 => vec![on(
            random,
            &[
                Pause,
                Resume,
                Force,
                ForceIntoOutage,
                Mend,
                RotateLog,
                Configure(settings),
            ],
        )],
        10 | 11 => {
            let mut start = |version| Event::StartRollout {
                version,
                force: flag || kind == 11,
                canary: (random.u8(..3) == 0).then_some(node),
            };
            let (next, given) = (
                start(None),
                start(Some(Version::New(
                    vec![(directory, step as usize % 4)],
                    step % 8 > 3,
                ))),
            );
            let others = if kind == 10 {
                vec![
                    Event::ResumeRollout,
                    Event::ReleaseRollout,
                    Event::KillDriver,
                ]
            } else {
                Vec::new()
            };
            [vec![next, given, Event::Halt], others].concat()
        }
        12 => vec![
            on(random, &[TickUntilKilled(step)]),
            on(random, &[TickUntilKilled(step), Reboot]),
            // Only a tick whose action is blocked lives until a later event.
            on(random, &[Break(Fault::ChefHangs(1 + step % 4))]),
            Event::OnAll(KillTick),
        ],
        13 => vec![on(
            random,
            &[
                Launch,
                Terminate,
                StopTimer(flag),
                DownInSlurm(true),
                DownInSlurm(flag),
            ],
        )],
        14 => vec![
            Event::ResizePool(random.usize(..2), random.usize(..3)),
            on(random, &[Launch, StopTimer(flag)]),
        ],
        15 => vec![on(
            random,
            &[
                LoseMount(directory),
                MountLocalDisk(directory),
                HangMount,
                Reboot,
            ],
        )],
        _ => vec![on(random, &[MakeReadOnly(directory)])],
    };
    random.choice(choices).unwrap()
}

impl History {
    /// Each seed leaves most kinds out and favours some, so that rare meetings are common in a few.
    pub fn of(seed: u64) -> Self {
        let random = &mut Rng::with_seed(seed);
        let shape = Shape {
            compute_nodes: random.usize(1..=COMPUTE_NODES),
            login_nodes: random.choice([0, 0, 1, 2, 3]).unwrap(),
            storage: [changes(random), changes(random)].concat(),
            settings: settings(random),
            has_hooks: random.bool(),
            has_stranger: random.u8(..8) == 0,
            is_published: random.u8(..4) > 0,
        };
        let mut kinds = vec![0, 0, 0, 0, 0, 1, 1];
        for kind in 2..KINDS {
            kinds.extend(vec![
                kind;
                random.choice([0, 0, 0, 0, 0, 0, 1, 2, 3]).unwrap()
            ]);
        }
        // A rollout meets most faults through a job.
        if kinds.contains(&10) || kinds.contains(&11) {
            kinds.extend(vec![8; random.usize(..3)]);
        }
        let mut events = vec![Event::Minute; random.usize(..4).min(1)];
        for _ in 0..random.usize(12..32) {
            let kind = *random.choice(&kinds).unwrap();
            let event = event(random, kind, &shape);
            // A canary needs a few minutes in which nothing replaces its version.
            let minutes = match event {
                Event::StartRollout { .. } | Event::Update(_) => {
                    random.choice([0, 1, 1, 3]).unwrap()
                }
                _ => 0,
            };
            events.push(event);
            events.extend(vec![Event::Minute; minutes]);
        }
        Self { shape, events }
    }

    /// JSON, with one event on each line.
    pub fn text(&self) -> String {
        let events: Vec<_> = self
            .events
            .iter()
            .map(|it| serde_json::to_string(it).unwrap())
            .collect();
        format!(
            "{{\"shape\": {},\n\"events\": [\n{}\n]}}\n",
            serde_json::to_string(&self.shape).unwrap(),
            events.join(",\n")
        )
    }
}
