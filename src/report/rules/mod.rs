//! What is said of a node. The keys are the same everywhere, but each speaker has its own states:
//! a [`Report`] has a [`State`], the node's own view adds `unknown`, and the head node's verdict
//! adds `silent` and `unreadable`.

pub mod view;

use std::fmt;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::base::format::Format;
use crate::base::node_name::NodeName;
use crate::base::time::Timestamp;
use crate::base::version::Version;
use crate::tick::rules::pause::Pause;

pub const MAX_REASON_BYTES: usize = 1024;

/// Never add a value: an older head node would call the whole report unreadable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    UpToDate,
    Applying,
    Pending,
    Paused,
    Failed,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FailureKind {
    Action,
    Timeout,
    Interrupted,
    Chef,
    Mounts,
    Local,
    Config,
    /// From a later release.
    #[serde(untagged)]
    Other(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum HeldBy {
    Pause,
    Rollout,
    Job,
    /// From a later release.
    #[serde(untagged)]
    Other(String),
}

/// What a node writes for the head node.
pub type Report = Status<State>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status<S> {
    pub format: Format,
    pub node: NodeName,
    pub node_type: Option<String>,
    pub state: S,
    pub target_version: Option<Version>,
    pub applied_version: Option<Version>,
    /// At the target version, since the last success.
    pub attempts: u32,
    pub reason: Option<String>,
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
    pub cause: Option<String>,
    pub activity: Option<String>,
    pub held_by: Option<HeldBy>,
    /// The timer has only its safety tick, so the node may be slow to answer a publish.
    #[serde(default)]
    pub jobs_running: bool,
    /// `None` from release 0.1.
    pub program_version: Option<String>,
    pub boot_id: Option<String>,
    pub booted_at: Option<Timestamp>,
}

impl<S> Status<S> {
    /// A node of which nothing is known but its state.
    pub fn bare(node: NodeName, state: S) -> Self {
        Self {
            format: Format,
            node,
            node_type: None,
            state,
            target_version: None,
            applied_version: None,
            attempts: 0,
            reason: None,
            updated_at: None,
            trigger_modified_at: None,
            has_target: false,
            applying_version: None,
            deadline: None,
            next_retry_at: None,
            pause: None,
            failure_kind: None,
            cause: None,
            activity: None,
            held_by: None,
            jobs_running: false,
            program_version: None,
            boot_id: None,
            booted_at: None,
        }
    }

    pub fn is_login_node(&self) -> bool {
        self.node_type.as_deref() == Some("LoginNode")
    }

    pub fn with_state<T>(self, state: T) -> Status<T> {
        Status {
            format: self.format,
            node: self.node,
            node_type: self.node_type,
            state,
            target_version: self.target_version,
            applied_version: self.applied_version,
            attempts: self.attempts,
            reason: self.reason,
            updated_at: self.updated_at,
            trigger_modified_at: self.trigger_modified_at,
            has_target: self.has_target,
            applying_version: self.applying_version,
            deadline: self.deadline,
            next_retry_at: self.next_retry_at,
            pause: self.pause,
            failure_kind: self.failure_kind,
            cause: self.cause,
            activity: self.activity,
            held_by: self.held_by,
            jobs_running: self.jobs_running,
            program_version: self.program_version,
            boot_id: self.boot_id,
            booted_at: self.booted_at,
        }
    }
}

impl Report {
    /// Whether `self` would tell nothing that `reported` has not. The node's type and boot
    /// time are left out, because an idle tick does not read the files that hold them.
    pub fn repeats(&self, reported: &Self) -> bool {
        let comparable = Self {
            node_type: reported.node_type.clone(),
            updated_at: reported.updated_at,
            booted_at: reported.booted_at,
            ..self.clone()
        };
        comparable == *reported
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for FailureKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
