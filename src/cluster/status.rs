//! What is said of a node. Its own view, its report and the head node's effective status have the same keys.

use std::fmt;
use std::time::Duration;

use anstyle::Style;
use chrono::{DateTime, Utc};
use clap::ValueEnum;
use derive_more::Display;
use serde::{Deserialize, Serialize};

use crate::cluster::dna::Dna;
use crate::cluster::mount::Mount;
use crate::common::failure::{FailureKind, MAX_REASON_BYTES};
use crate::common::hold::{Hold, Pause};
use crate::common::json::Format;
use crate::common::node_name::NodeName;
use crate::common::output;
use crate::common::values::DuringJobs;
use crate::common::version::Version;
use crate::sys::sensitive::Sensitive;
use crate::sys::time::Timestamp;

/// In the order of `fleet`'s table. A report has one of the first five, and must never have another:
/// an older head node would call the whole report unreadable.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    ValueEnum,
    Display,
)]
#[serde(rename_all = "kebab-case")]
#[display(rename_all = "kebab-case")]
pub enum State {
    UpToDate,
    Applying,
    Pending,
    Paused,
    Failed,
    // The node cannot tell what is published, and so writes no report.
    #[default]
    #[serde(skip_deserializing)]
    #[value(skip)]
    Unknown,
    // This and `Unreadable` are the head node's words for a report that proves nothing.
    #[serde(skip_deserializing)]
    Silent,
    #[serde(skip_deserializing)]
    Unreadable,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum HeldBy {
    Pause,
    Rollout,
    Job,
    Mount,
    Publish,
    /// From a later release.
    #[serde(untagged)]
    Other(String),
}

impl HeldBy {
    pub fn of(hold: &Hold) -> Option<Self> {
        match hold {
            Hold::Pause(_) => Some(Self::Pause),
            Hold::Rollout | Hold::UnreadableGate(_) => Some(Self::Rollout),
            Hold::Job => Some(Self::Job),
            Hold::Publish => Some(Self::Publish),
            Hold::Mount(_) => Some(Self::Mount),
            Hold::Finalize => None,
        }
    }
}

/// The first tick after each multiple of this rewrites the report. It is the same tick on every
/// node, and the only one while a job stops a node's ticks.
pub const HEARTBEAT_EVERY: Duration = Duration::from_mins(30);
/// A login node rewrites its report at every tick, and this often during an attempt. Slurm does not
/// know it, so only its silence shows that it is gone.
pub const LOGIN_HEARTBEAT_EVERY: Duration = Duration::from_mins(1);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    pub format: Format,
    pub node: NodeName,
    pub node_type: Option<String>,
    pub state: State,
    pub target_version: Option<Version>,
    pub applied_version: Option<Version>,
    /// At the target version, since the last success.
    pub attempts: u32,
    pub reason: Option<Sensitive>,
    pub updated_at: Option<Timestamp>,
    pub trigger_modified_at: Option<DateTime<Utc>>,
    /// Nothing is left to apply. Unlike `state`, this also speaks for a paused node.
    #[serde(default)]
    pub has_target: bool,
    pub applying_version: Option<Version>,
    pub deadline: Option<Timestamp>,
    pub next_retry_at: Option<Timestamp>,
    pub pause: Option<Pause>,
    pub failure_kind: Option<FailureKind>,
    /// The end of `reason`, without an exit status that says less.
    pub cause: Option<Sensitive>,
    pub activity: Option<Sensitive>,
    pub held_by: Option<HeldBy>,
    /// The timer has only the heartbeat's tick, so the node may be slow to answer a publish.
    #[serde(default)]
    pub jobs_running: bool,
    /// `None` from release 0.1.
    pub program_version: Option<String>,
    pub boot_id: Option<String>,
    pub booted_at: Option<Timestamp>,
    /// `None` where they are not compared, or cannot be.
    pub mounts: Option<Vec<Mount>>,
    /// How many more there are, for which a report had no room. Those that are fine go first.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub mounts_omitted: usize,
    /// The node mends what it owes, so a failure of the kind `mounts` is a real one.
    #[serde(default)]
    pub mends_mounts: bool,
    /// It has applied the target, and only a mount or an unmount is left.
    #[serde(default)]
    pub owes_mounts: bool,
    /// It booted with its version and has applied no other, so its success says nothing of the update.
    #[serde(default)]
    pub is_adopted: bool,
    pub during_jobs: Option<DuringJobs>,
    /// The node rewrites its report this often. `None` before release 0.4, which wrote one only for a change.
    pub heartbeat_seconds: Option<u32>,
    /// A login node's. `None` before release 0.5.
    pub pool: Option<String>,
}

impl Status {
    /// A node of which nothing is known but its state.
    pub fn bare(node: NodeName, state: State) -> Self {
        Self {
            node,
            state,
            ..Self::default()
        }
    }

    /// Whether the node has failed at its target. Neither a retry nor a hold ends a failure.
    pub fn has_failed(&self) -> bool {
        match self.state {
            State::Failed => true,
            State::Applying => self.attempts > 1,
            State::Pending | State::Paused => self.attempts > 0,
            State::UpToDate | State::Unknown | State::Silent | State::Unreadable => false,
        }
    }

    /// Whether the node has applied its target and owes no mount, even if it was paused afterwards.
    pub fn has_version_and_mounts(&self) -> bool {
        self.state == State::UpToDate || (self.state == State::Paused && self.has_target)
    }

    /// Whether the node has applied its target, even if it still owes a mount.
    pub fn has_version(&self) -> bool {
        self.has_version_and_mounts() || self.owes_mounts
    }

    /// What is wrong with the mounts of a node that has nothing left to apply.
    pub fn drift(&self) -> impl Iterator<Item = &Mount> {
        let mounts = self.mounts.iter().flatten();
        mounts.filter(|mount| self.has_target && !mount.status.is_fine())
    }

    pub fn explain(&mut self, kind: Option<FailureKind>, reason: impl fmt::Display) {
        self.reason = Some(Sensitive::of(reason).shortened(MAX_REASON_BYTES));
        self.cause = if kind.is_some() {
            self.reason.clone()
        } else {
            None
        };
        self.failure_kind = kind;
    }

    /// The same node, stopped by a fault that its records do not hold.
    pub fn stopped_by(mut self, kind: Option<FailureKind>, fault: impl fmt::Display) -> Self {
        if self.state != State::Unknown {
            self.state = State::Failed;
        }
        self.explain(kind, fault);
        (self.held_by, self.applying_version, self.deadline) = (None, None, None);
        self.has_target = false;
        // The report does not change while the fault lasts. A retry time in it would pass, and the
        // head node would then call this node silent.
        self.next_retry_at = None;
        self
    }

    /// Adds what an idle tick does not read.
    pub fn describe_node(&mut self, dna: &Dna, booted_at: Option<Timestamp>) {
        (self.node_type, self.pool, self.booted_at) = (dna.node_type(), dna.pool(), booted_at);
        self.note_heartbeat();
    }

    /// Takes the type and the pool from an earlier report, for a node whose dna is damaged.
    pub fn describe_as(&mut self, earlier: Self) {
        (self.node_type, self.pool) = (earlier.node_type, earlier.pool);
        self.note_heartbeat();
    }

    fn note_heartbeat(&mut self) {
        if self.is_login_node() {
            self.heartbeat_seconds = Some(LOGIN_HEARTBEAT_EVERY.as_secs() as u32);
        }
    }

    pub fn is_login_node(&self) -> bool {
        self.node_type.as_deref() == Some("LoginNode")
    }

    /// Whether `self` would tell nothing that `reported` has not. The node's type, pool and boot
    /// time are left out, because an idle tick does not read the files that hold them.
    pub fn repeats(&self, reported: &Self) -> bool {
        let comparable = Self {
            node_type: reported.node_type.clone(),
            pool: reported.pool.clone(),
            updated_at: reported.updated_at,
            booted_at: reported.booted_at,
            ..self.clone()
        };
        comparable == *reported
    }
}

impl State {
    pub fn style(self) -> Style {
        match self {
            Self::UpToDate => output::GOOD,
            Self::Applying | Self::Pending | Self::Paused | Self::Silent => output::WAITING,
            Self::Failed | Self::Unknown | Self::Unreadable => output::BAD,
        }
    }
}

fn is_zero(count: &usize) -> bool {
    *count == 0
}
