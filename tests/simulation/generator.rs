//! How a seed makes a history. To add a kind of event, name it in `Kind` and `KINDS`, and give it an arm in `events`.

use fastrand::Rng;

use crate::history::Event::{self, *};
use crate::history::NodeEvent::{self, *};
use crate::history::{
    COMPUTE_NODES, Changes, Fault, Flaw, History, Interruption, Scope, Settings, Shape, Version,
};

/// A family of events that belong together.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Time,
    Publishes,
    Gaps,
    NewNodes,
    Stack,
    Faults,
    Script,
    ByHand,
    Jobs,
    Commands,
    Rollouts,
    Halts,
    Kills,
    Instances,
    Pools,
    Mounts,
    Mends,
    Fstab,
    Updates,
    Capacity,
    Canaries,
    FailedSwaps,
    GatedFixes,
    HeldRollouts,
    ReplacedRollouts,
    Retries,
}

const KINDS: [Kind; 24] = {
    use Kind::*;
    [
        Gaps,
        NewNodes,
        Stack,
        Faults,
        Script,
        ByHand,
        Jobs,
        Commands,
        Rollouts,
        Halts,
        Kills,
        Instances,
        Pools,
        Mounts,
        Mends,
        Fstab,
        Updates,
        Capacity,
        Canaries,
        FailedSwaps,
        GatedFixes,
        HeldRollouts,
        ReplacedRollouts,
        Retries,
    ]
};

/// Each seed has one kind in turn as its theme, and a few others by chance, so that rare meetings are common in a few.
pub fn history(seed: u64) -> History {
    let mut dice = Dice {
        random: Rng::with_seed(seed),
        shape: Shape::default(),
    };
    let theme = KINDS[seed as usize % KINDS.len()];
    let mut kinds = vec![Kind::Time, Kind::Time, Kind::Publishes, theme, theme, theme];
    for _ in 0..dice.random.usize(1..4) {
        kinds.push(dice.pick(&KINDS));
    }
    dice.shape = dice.shape_for(&kinds);
    let mut events = vec![Minute; usize::from(!dice.one_in(5))];
    events.extend(dice.events(theme));
    let length = dice.random.usize(14..30);
    while events.len() < length {
        let kind = dice.pick(&kinds);
        events.extend(dice.events(kind));
    }
    History {
        shape: dice.shape,
        events,
    }
}

struct Dice {
    random: Rng,
    shape: Shape,
}

impl Dice {
    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        self.random.choice(choices).unwrap().clone()
    }

    fn one_in(&mut self, count: u8) -> bool {
        self.random.u8(..count) == 0
    }

    /// One of the events, or nothing.
    fn perhaps(&mut self, events: &[Event]) -> Vec<Event> {
        let event = self.pick(events);
        self.random.bool().then_some(event).into_iter().collect()
    }

    fn shape_for(&mut self, kinds: &[Kind]) -> Shape {
        let has = |wanted: &[Kind]| wanted.iter().any(|kind| kinds.contains(kind));
        let is_fleet = has(&[
            Kind::Canaries,
            Kind::HeldRollouts,
            Kind::Rollouts,
            Kind::Updates,
            Kind::Capacity,
            Kind::Instances,
        ]);
        let has_daemons = has(&[Kind::Updates, Kind::Capacity]) || self.one_in(4);
        let dynamic_in_four = self.pick(&[0, 2, 4]) * u8::from(has_daemons);
        let logins = match has(&[Kind::Script, Kind::Pools]) {
            _ if has(&[Kind::Canaries, Kind::HeldRollouts]) => [1, 3, 3, 3],
            true => [1, 2, 3, 3],
            false if is_fleet => [0, 0, 1, 3],
            false => [0, 0, 0, 1],
        };
        Shape {
            compute_nodes: self.pick(if is_fleet { &[1, 2, 3, 3] } else { &[1, 1, 2] }),
            login_nodes: self.pick(&logins),
            queues: [0, self.pick(&[0, 0, 1]), self.pick(&[0, 1])],
            are_dynamic: [(); COMPUTE_NODES].map(|()| self.random.u8(..4) < dynamic_in_four),
            storage: [self.changes(), self.changes()].concat(),
            settings: self.settings(),
            has_hooks: has(&[Kind::GatedFixes, Kind::Retries]) || !self.one_in(3),
            has_stranger: self.one_in(8),
            is_published: !self.one_in(5),
            has_daemons,
            skips_readiness_check: self.one_in(3),
        }
    }

    fn changes(&mut self) -> Changes {
        let count = self.random.usize(..4);
        (0..count)
            .map(|_| (self.random.usize(..4), self.random.usize(..4)))
            .collect()
    }

    fn flawed(&mut self) -> Version {
        let place = self.place();
        let only = Scope::Only(self.shape.kind_at(place));
        let flaw = Flaw {
            scope: self.pick(&[Scope::EveryNode, Scope::ComputeNodes, only]),
            is_slow: self.random.bool(),
        };
        Version::Flawed(self.changes(), flaw)
    }

    fn new_version(&mut self) -> Version {
        if self.one_in(3) {
            self.flawed()
        } else {
            Version::New(self.changes(), self.random.bool())
        }
    }

    fn version(&mut self) -> Version {
        if self.one_in(3) {
            Version::Earlier(self.random.usize(1..3))
        } else {
            self.new_version()
        }
    }

    fn settings(&mut self) -> Settings {
        Settings {
            is_builtin: self.random.bool(),
            waits_for_jobs: self.one_in(5),
            never_mends: self.one_in(8),
            never_adopts: self.one_in(6),
        }
    }

    fn fault(&mut self) -> Fault {
        use Fault::*;
        let step = self.random.u8(1..5);
        self.pick(&[
            ChefFails(step),
            ChefFails(2),
            ChefDies(step),
            ChefHangs(step),
            ChefRetries,
            MountsFail,
            MountsHang,
            MountsAreBusy,
            ScriptFails,
            ScriptHangs,
        ])
    }

    fn place(&mut self) -> usize {
        self.pick(&self.shape.places())
    }

    /// One of the events, on one node or on all.
    fn on(&mut self, events: &[NodeEvent]) -> Event {
        let event = self.pick(events);
        if self.one_in(3) {
            OnAll(event)
        } else {
            On(self.place(), event)
        }
    }

    /// Most are one event. The others set a scene that single events would seldom reach.
    fn events(&mut self, kind: Kind) -> Vec<Event> {
        let (flag, directory) = (self.random.bool(), self.random.usize(..4));
        let (fault, settings, step) = (self.fault(), self.settings(), self.random.u8(1..45));
        let compute = self.random.usize(..self.shape.compute_nodes);
        let event = match kind {
            Kind::Time => {
                let tick = self.on(&[Tick]);
                self.pick(&[Minute, Minute, Minute, Later(11), tick])
            }
            Kind::Publishes => {
                let version = self.version();
                let publish = self.pick(&[Update, Update, Publish])(version);
                return [vec![publish], vec![Minute; self.pick(&[0, 1, 1, 2])]].concat();
            }
            Kind::Gaps => return vec![Gap(self.pick(&[4, 12, 35, 35, 70])), Minute],
            Kind::NewNodes => return self.new_nodes(),
            Kind::Stack => self.pick(&[FailUpdate, LoseDna, ShareDna, SettleStack(flag)]),
            Kind::Faults if flag => return self.failure_and_after(fault),
            Kind::Faults => self.on(&[Break(fault), Break(fault), Heal]),
            Kind::Script if self.one_in(3) => {
                return vec![Update(self.new_version()), SettleStack(flag), Minute];
            }
            Kind::Script if self.one_in(3) => SettleStack(flag),
            Kind::Script => self.on(&[Break(Fault::ScriptFails), Break(Fault::ScriptHangs), Heal]),
            Kind::ByHand => {
                let run = self.on(&[RunActionByHand, RunStockScript]);
                let update = Update(self.new_version());
                return [self.perhaps(&[update]), vec![run]].concat();
            }
            Kind::Jobs if self.one_in(4) => return self.failure_and_after(Fault::ChefFails(2)),
            Kind::Jobs if self.one_in(8) => SlurmAnswers(flag),
            Kind::Jobs => self.on(&[StartJob, StartJob, EndJob, EndJobWithoutEpilog]),
            Kind::Commands => self.on(&[
                Pause,
                Resume,
                Force,
                ForceIntoOutage,
                Mend,
                RotateLog,
                Configure(settings),
            ]),
            Kind::Rollouts if !self.one_in(4) => return self.rollout(),
            Kind::Rollouts => self.pick(&[Halt, ResumeRollout, ReleaseRollout, KillDriver]),
            Kind::Halts => return self.halts(),
            Kind::Canaries => return self.canaries(),
            Kind::HeldRollouts => return self.held_rollout(),
            Kind::ReplacedRollouts => return self.replaced_rollouts(),
            Kind::Retries => return self.retries(),
            Kind::FailedSwaps => return self.failed_swap(directory),
            Kind::GatedFixes => {
                let fault = self.pick(&[Fault::ChefFails(2), Fault::MountsFail]);
                let (update, fix) = (Update(self.swap(true)), self.start_rollout(true));
                return vec![
                    OnAll(Break(fault)),
                    update,
                    Minute,
                    fix,
                    OnAll(StartJob),
                    OnAll(Heal),
                    Minute,
                ];
            }
            Kind::Kills if flag => {
                let update = Update(self.new_version());
                return vec![update, self.on(&[TickUntilKilled(step)]), Minute];
            }
            // Only a tick whose action is blocked lives until a later event.
            Kind::Kills => {
                let hang = self.on(&[Break(Fault::ChefHangs(1 + step % 4))]);
                let update = Update(self.new_version());
                return vec![hang, update, Minute, self.on(&[KillTick, KillTick, Reboot])];
            }
            Kind::Instances if self.one_in(6) => self.pick(&[Prune, RemoveFromSlurm(compute)]),
            Kind::Instances if self.one_in(5) => {
                let [down, up] = [true, false].map(|it| OnAll(DownInSlurm(it)));
                return vec![down, Gap(2), Update(self.version()), Minute, up];
            }
            Kind::Instances => self.on(&[
                Launch,
                Terminate,
                StopTimer(flag),
                DownInSlurm(true),
                DownInSlurm(flag),
            ]),
            Kind::Pools if self.one_in(3) => {
                let login = COMPUTE_NODES + self.random.usize(..self.shape.login_nodes);
                let (hang, update) = (Break(Fault::ChefHangs(1)), Update(self.version()));
                return vec![
                    On(login, hang),
                    update,
                    Minute,
                    On(login, Launch),
                    Minute,
                    Later(11),
                ];
            }
            Kind::Pools if flag => ResizePool(self.random.usize(..2), self.random.usize(..3)),
            Kind::Pools => self.on(&[Launch, Terminate, StopTimer(true), StopTimer(false)]),
            Kind::Mounts if self.one_in(4) => return vec![OnAll(HangMount), Later(32), Minute],
            Kind::Mounts => self.on(&[LoseMount(directory), MountLocalDisk(directory), Reboot]),
            Kind::Mends => return self.mend(),
            Kind::Fstab if flag => return self.sites_line(directory),
            Kind::Fstab => {
                let edit = self.on(&[MakeReadOnly(directory), DeleteLine(directory)]);
                return vec![edit, Minute];
            }
            Kind::Updates => return self.update_cluster(),
            Kind::Capacity if self.one_in(3) => {
                let update = UpdateCluster(Version::New(Vec::new(), true));
                let end = self.pick(&[OnAll(Terminate), StopFleetInMidPass]);
                let lose = [HasCapacity(false), end, Later(4)];
                return [&lose[..], &[update, Minute, Minute, Later(11)]].concat();
            }
            Kind::Capacity => {
                let choices = [
                    HasCapacity(flag),
                    StopFleet,
                    StopFleetInMidPass,
                    StartFleet,
                    Submit(compute),
                ];
                return vec![self.pick(&choices), Later(2)];
            }
        };
        vec![event]
    }

    fn update_cluster(&mut self) -> Vec<Event> {
        let version = if self.one_in(3) {
            self.new_version()
        } else {
            self.flawed()
        };
        let mut events = self.perhaps(&[WaitForNext]);
        events.extend([UpdateCluster(version), Minute]);
        for minutes in [6, 6, 4, 1, 11] {
            let (place, compute) = (self.place(), self.random.usize(..self.shape.compute_nodes));
            let (ends, down) = (On(place, Terminate), On(compute, DownInSlurm(true)));
            events.extend(self.perhaps(&[WaitForNext, Submit(compute), ends, down, Prune]));
            events.push(Later(minutes));
        }
        events
    }

    fn new_nodes(&mut self) -> Vec<Event> {
        let mut events = match self.random.bool() {
            true => vec![
                Later(35),
                PrepareTemplates(self.changes()),
                self.on(&[Launch]),
            ],
            false => vec![
                Update(self.new_version()),
                self.on(&[Launch, LaunchFromOlder]),
            ],
        };
        let other = self.on(&[StartJob, Mend, Break(Fault::ChefFails(3))]);
        events.extend(self.perhaps(&[other, FailUpdate]));
        let (update, job) = (Update(self.version()), self.on(&[StartJob]));
        [
            events,
            vec![Minute],
            self.perhaps(&[update]),
            self.perhaps(&[job]),
        ]
        .concat()
    }

    /// A fault meets an update, and then comes a job, a rollback or a gated fix.
    fn failure_and_after(&mut self, fault: Fault) -> Vec<Event> {
        let mut events = vec![OnAll(Break(fault)), Update(self.swap(true)), Minute];
        let (fix, job) = (self.start_rollout(true), self.on(&[StartJob]));
        events.extend(self.perhaps(&[Update(Version::Earlier(1)), fix]));
        events.extend(self.perhaps(&[OnAll(Heal), Minute]));
        [events, vec![job, Minute, OnAll(Heal)]].concat()
    }

    /// Another filesystem at two directories.
    fn swap(&mut self, is_live: bool) -> Version {
        let changes = [self.pick(&[0, 1]), self.pick(&[2, 3])]
            .map(|directory| (directory, self.pick(&[0, 1, 0, 1, 3])));
        Version::New(changes.into(), is_live)
    }

    /// An update that leaves its mounts to a mend, and what comes in its way.
    fn mend(&mut self) -> Vec<Event> {
        use Interruption::*;
        let update = Update(self.swap(false));
        match self.random.u8(..4) {
            0 => vec![
                OnAll(Break(Fault::MountsHang)),
                update,
                Minute,
                Update(self.version()),
                Minute,
                OnAll(Heal),
            ],
            1 => {
                let next = self.start_rollout(true);
                let held = [OnAll(StartJob), update, Minute, OnAll(EndJob)];
                [
                    &held[..],
                    &self.perhaps(&[next]),
                    &[self.on(&[StartJob, Tick]), Minute],
                ]
                .concat()
            }
            _ => {
                let what = self.pick(&[
                    PauseWhileSlurmAnswers,
                    JobWhileSlurmAnswers,
                    JobInMend,
                    JobInMend,
                ]);
                vec![
                    update,
                    OnAll(TickInto(what)),
                    OnAll(EndJob),
                    OnAll(Resume),
                    Minute,
                ]
            }
        }
    }

    /// An admin edits a line, and an update takes its filesystem away until the rollback.
    fn sites_line(&mut self, directory: usize) -> Vec<Event> {
        let edit = self.pick(&[MakeReadOnly, MakeReadOnly, SpoilLine])(directory);
        let changed = self.pick(&[directory, directory, directory, 0]);
        let away = Version::New(vec![(changed, self.pick(&[1, 3]))], !self.one_in(4));
        let first = Update(Version::New(vec![(directory, 0)], true));
        let [mounts, chef] = [Fault::MountsFail, Fault::ChefFails(4)].map(|it| OnAll(Break(it)));
        let afterwards = [MakeReadOnly(directory), DeleteLine(directory)].map(OnAll);
        [
            vec![first, Minute, OnAll(edit)],
            self.perhaps(&[mounts, chef]),
            vec![Update(away), Minute],
            vec![self.pick(&[
                OnAll(Heal),
                OnAll(Heal),
                Minute,
                OnAll(Break(Fault::MountsHang)),
            ])],
            vec![Update(Version::Earlier(1)), Minute],
            self.perhaps(&afterwards),
            self.perhaps(&[Update(Version::New(Vec::new(), false)), OnAll(Force)]),
            vec![Minute, OnAll(Heal)],
        ]
        .concat()
    }

    /// An update unmounts a filesystem with a site's line and then fails, and the rollback meets trouble.
    fn failed_swap(&mut self, directory: usize) -> Vec<Event> {
        let edit = self.pick(&[MakeReadOnly, SpoilLine])(directory);
        let [first, swap] =
            [0, 1].map(|choice| Update(Version::New(vec![(directory, choice)], true)));
        let trouble = self.pick(&[
            Heal,
            Heal,
            Break(Fault::MountsFail),
            Break(Fault::MountsHang),
        ]);
        let afterwards = self.pick(&[MakeReadOnly, DeleteLine])(directory);
        let next = self.pick(&[
            Update(Version::New(Vec::new(), false)),
            OnAll(Force),
            Minute,
        ]);
        vec![
            first,
            Minute,
            OnAll(edit),
            OnAll(Break(Fault::MountsFail)),
            swap,
            Minute,
            OnAll(trouble),
            Update(Version::Earlier(1)),
            Minute,
            OnAll(afterwards),
            next,
            Minute,
            OnAll(Heal),
        ]
    }

    /// A rollout with default flags on a fleet with login pools, whose compute nodes may all be busy.
    fn canaries(&mut self) -> Vec<Event> {
        let mut events = vec![Minute];
        events.extend(self.perhaps(&[OnAll(StartJob)]));
        let (swap, flawed) = (self.swap(false), self.flawed());
        events.push(StartRollout {
            version: Some(self.pick(&[swap, flawed])),
            force: true,
            canary: None,
            batch: None,
        });
        [events, vec![Minute; 6], vec![OnAll(EndJob), Minute, Minute]].concat()
    }

    /// A rollout of a good version, some of whose nodes are held for a while, or stop ticking.
    fn held_rollout(&mut self) -> Vec<Event> {
        let start = StartRollout {
            version: Some(self.swap(false)),
            force: true,
            canary: None,
            batch: self.pick(&[None, Some(1), Some(2)]),
        };
        let mut events = vec![Minute, start, Minute];
        events.extend(vec![Minute; self.random.usize(..3)]);
        let hold = self.pick(&[Pause, Pause, StartJob, StopTimer(true)]);
        for place in self.shape.places() {
            events.extend(self.perhaps(&[On(place, hold.clone())]));
        }
        events.extend([Minute, Minute, Later(4), Minute, Later(4), Minute]);
        events.extend([Resume, EndJob, StopTimer(false)].map(OnAll));
        [events, vec![Minute; 3]].concat()
    }

    /// Rollouts take each other's place, halted or not, and then their versions come back.
    fn replaced_rollouts(&mut self) -> Vec<Event> {
        let mut events = Vec::new();
        for _ in 0..self.random.usize(2..4) {
            let has_version = self.random.bool();
            events.push(self.start_rollout(has_version));
            if !has_version {
                events.push(Update(self.new_version()));
            }
            events.extend([Minute, self.pick(&[Halt, Halt, KillDriver])]);
        }
        events.extend(self.perhaps(&[ResumeRollout]));
        let next = self.start_rollout(false);
        events.extend(self.perhaps(&[next]));
        for back in [self.random.usize(1..4), 3] {
            events.extend([Update(Version::Earlier(back)), Minute]);
        }
        events
    }

    /// An update fails for a long time, and a job comes in the middle of a retry or between two.
    fn retries(&mut self) -> Vec<Event> {
        let fault = self.pick(&[Fault::ChefFails(1), Fault::ChefFails(2), Fault::MountsFail]);
        let is_live = self.random.bool();
        let mut events = vec![OnAll(Break(fault)), Update(self.swap(is_live)), Minute];
        events.extend(self.perhaps(&[OnAll(Break(Fault::ChefHangs(1)))]));
        events.extend([
            self.pick(&[Minute, Later(17), Later(17)]),
            Minute,
            self.on(&[StartJob]),
        ]);
        [
            events,
            vec![Later(3), OnAll(Heal), OnAll(EndJob), Later(32)],
        ]
        .concat()
    }

    fn start_rollout(&mut self, has_version: bool) -> Event {
        StartRollout {
            version: has_version.then(|| self.new_version()),
            force: !self.one_in(4),
            canary: self.one_in(5).then(|| self.place()),
            batch: self.one_in(3).then(|| self.random.usize(1..4)),
        }
    }

    fn rollout(&mut self) -> Vec<Event> {
        let (job, pause) = (self.on(&[StartJob]), self.on(&[Pause]));
        let mut events = self.perhaps(&[OnAll(StartJob), OnAll(StartJob), job, pause]);
        let has_version = self.random.bool();
        events.push(self.start_rollout(has_version));
        if !has_version {
            let version = self.new_version();
            events.push(self.pick(&[Update, UpdateCluster])(version));
        }
        for _ in 0..self.random.usize(3..7) {
            let mishap = self.on(&[Launch, Terminate, EndJob, StartJob, StopTimer(true), Force]);
            if self.one_in(4) {
                events.push(mishap);
            }
            events.push(self.pick(&[Minute, Minute, Minute, Minute, Later(4), Later(11)]));
        }
        events
    }

    fn halts(&mut self) -> Vec<Event> {
        let has_version = self.random.bool();
        let mut events = vec![
            self.start_rollout(true),
            Minute,
            Halt,
            self.start_rollout(has_version),
        ];
        if !has_version {
            events.extend(self.perhaps(&[KillDriver]));
            events.extend((!self.one_in(3)).then(|| Update(self.new_version())));
        }
        let back = self.pick(&[Update, Publish])(Version::Earlier(1));
        [events, self.perhaps(&[Halt]), vec![back, Minute]].concat()
    }
}
