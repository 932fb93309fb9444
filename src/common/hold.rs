//! What keeps a node from starting work that is otherwise due.

use derive_more::Display;
use serde::{Deserialize, Serialize};

use crate::common::json::Format;
use crate::sys::sensitive::Sensitive;
use crate::sys::text::after_colon;
use crate::sys::time::Timestamp;

#[derive(Clone, Debug, PartialEq, Eq, Display)]
pub enum Hold {
    Pause(Pause),
    #[display("held by a running job")]
    Job,
    #[display("held by a rollout")]
    Rollout,
    /// With the cause. A gate that cannot be read holds every node.
    #[display("held by a rollout: {_0}")]
    UnreadableGate(String),
    /// A new node has booted from launch templates that are ahead of the trigger.
    #[display("held until the version that this node booted with is published")]
    Publish,
    #[display("held until finalize, the bootstrap's last Chef run, has ended")]
    Finalize,
    /// A filesystem that an update removed cannot be unmounted yet. The text says which, and why.
    #[display("waiting to unmount a filesystem that an update removed: {_0}")]
    Mount(Sensitive),
}

/// What a rollout's gate says to a node that has not started the published version.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum GateAnswer {
    #[default]
    Open,
    /// The node may start, but must read the gate again once it has reported that.
    Admitted,
    Shut(Hold),
    /// The trigger changed while the gate was read.
    Unsure,
}

/// An admin's hold on a node, as `pause.json` and reports store it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, Display)]
#[display("paused by {by} until {}{}", self.end(), after_colon(reason))]
pub struct Pause {
    pub format: Format,
    pub by: String,
    pub reason: Option<String>,
    pub since: Timestamp,
    pub until: Option<Timestamp>,
}

impl Pause {
    fn end(&self) -> String {
        self.until.map_or("resumed".into(), |time| time.to_string())
    }

    pub fn holds_at(&self, now: Timestamp) -> bool {
        self.until.is_none_or(|until| now < until)
    }
}
