//! A cluster's shape, and the events that can befall it.

use serde::{Deserialize, Serialize};

pub const COMPUTE_NODES: usize = 3;
/// The pool of each login node. They are numbered after the compute nodes.
pub const POOL_OF: [usize; 3] = [0, 1, 0];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct History {
    pub shape: Shape,
    pub events: Vec<Event>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Shape {
    pub compute_nodes: usize,
    pub login_nodes: usize,
    /// For each compute node, 0 or 1.
    pub queues: [usize; COMPUTE_NODES],
    pub are_dynamic: [bool; COMPUTE_NODES],
    pub storage: Changes,
    pub settings: Settings,
    pub has_hooks: bool,
    /// Slurm also has another vendor's cloud node.
    pub has_stranger: bool,
    /// Otherwise the cluster has never been updated.
    pub is_published: bool,
    /// ParallelCluster's daemons scale down, replace and launch nodes. Otherwise only events do.
    pub has_daemons: bool,
    /// `update-cluster` does not wait for the nodes, and so never rolls back.
    pub skips_readiness_check: bool,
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

/// A node's queue, or its login pool.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum NodeKind {
    Queue(usize),
    Pool(usize),
}

/// What is wrong with a version. A node that boots with it does not show that.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Flaw {
    pub scope: Scope,
    /// Chef first retries for 11 minutes.
    pub is_slow: bool,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Scope {
    EveryNode,
    ComputeNodes,
    /// In a pool it is `OnNodeUpdated` that fails.
    Only(NodeKind),
}

/// A fault of one node. The numbers are those of Chef's resources.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Fault {
    ChefFails(u8),
    ChefDies(u8),
    ChefHangs(u8),
    ChefRetries,
    MountsFail,
    /// Those of a mend, and those that an attempt makes from a line.
    MountsHang,
    MountsAreBusy,
    ScriptFails,
    ScriptHangs,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Version {
    /// With `true`, the cookbook changes the mounts itself.
    New(Changes, bool),
    Flawed(Changes, Flaw),
    /// That of so many publishes ago.
    Earlier(usize),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Event {
    /// ParallelCluster acts, every node ticks, and the driver makes a pass.
    Minute,
    /// As `Minute`, after so many minutes whose ticks would have changed nothing.
    Later(u64),
    /// So many minutes pass in which nothing ticks.
    Gap(u64),
    /// `pcluster update-cluster`, which the director plays to its end.
    UpdateCluster(Version),
    /// Only the dna files and the trigger of such an update.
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
    /// A job for this compute node, which Slurm powers up if it must.
    Submit(usize),
    HasCapacity(bool),
    StopFleet,
    /// `clustermgtd` finds the static nodes without instances, and sets them down.
    StopFleetInMidPass,
    /// This also ends protected mode.
    StartFleet,
    RemoveFromSlurm(usize),
    SlurmAnswers(bool),
    /// Without a version, it is for the next.
    StartRollout {
        version: Option<Version>,
        force: bool,
        canary: Option<usize>,
        batch: Option<usize>,
    },
    Halt,
    ResumeRollout,
    ReleaseRollout,
    KillDriver,
    /// `fleet wait --next`, which then goes on beside the other events.
    WaitForNext,
    Prune,
    On(usize, NodeEvent),
    OnAll(NodeEvent),
}

/// What comes in the middle of a run.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Interruption {
    PauseWhileSlurmAnswers,
    JobWhileSlurmAnswers,
    JobInMend,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum NodeEvent {
    Tick,
    TickInto(Interruption),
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
    /// The same, from those before the last change.
    LaunchFromOlder,
    Terminate,
    StopTimer(bool),
    DownInSlurm(bool),
    LoseMount(usize),
    MountLocalDisk(usize),
    HangMount,
    /// An admin writes the directory's line with options that no earlier line had.
    MakeReadOnly(usize),
    /// The same, with an option that `mount` refuses.
    SpoilLine(usize),
    DeleteLine(usize),
    RotateLog,
    Configure(Settings),
}

impl Flaw {
    pub fn hits(self, kind: NodeKind) -> bool {
        match self.scope {
            Scope::EveryNode => true,
            Scope::ComputeNodes => matches!(kind, NodeKind::Queue(_)),
            Scope::Only(only) => only == kind,
        }
    }
}

impl Shape {
    pub fn kind_at(&self, place: usize) -> NodeKind {
        match place.checked_sub(COMPUTE_NODES) {
            Some(login) => NodeKind::Pool(POOL_OF[login]),
            None => NodeKind::Queue(self.queues[place]),
        }
    }

    /// The places that have a node at the start.
    pub fn places(&self) -> Vec<usize> {
        let login = COMPUTE_NODES..COMPUTE_NODES + self.login_nodes;
        (0..self.compute_nodes).chain(login).collect()
    }

    pub fn slurm_name(&self, place: usize) -> String {
        let (queue, is_dynamic) = (["q", "r"][self.queues[place]], self.are_dynamic[place]);
        format!(
            "{queue}-{}-cr-{place}",
            if is_dynamic { "dy" } else { "st" }
        )
    }
}

impl History {
    /// JSON, with one event on each line.
    pub fn text(&self) -> String {
        let line = |event| serde_json::to_string(event).unwrap();
        let events: Vec<_> = self.events.iter().map(line).collect();
        format!(
            "{{\"shape\": {},\n\"events\": [\n{}\n]}}\n",
            serde_json::to_string(&self.shape).unwrap(),
            events.join(",\n")
        )
    }
}
