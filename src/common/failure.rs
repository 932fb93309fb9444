//! Why an attempt or a mend failed, as records and reports store it.

use derive_more::Display;
use serde::{Deserialize, Serialize};

use crate::sys::sensitive::Sensitive;
use crate::sys::text::shorten;
use crate::sys::time::Timestamp;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "lowercase")]
#[display(rename_all = "lowercase")]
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

pub const MAX_REASON_BYTES: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    pub at: Timestamp,
    /// `None` in a record from release 0.1.
    pub kind: Option<FailureKind>,
    /// How the action ended, and then the cause.
    pub reason: Sensitive,
    /// The part of `reason` that tells this fault from others.
    pub cause: Option<Sensitive>,
    pub last_output: Vec<Sensitive>,
}

impl Failure {
    /// The failure of a mend. Its cause leaves room in a report for the mounts that are owed.
    pub fn of_mend(cause: &str, at: Timestamp) -> Self {
        let reason = Sensitive::new(
            "a mount or an unmount did not succeed",
            shorten(cause, MAX_REASON_BYTES / 2),
        );
        Self {
            at,
            kind: Some(FailureKind::Mounts),
            cause: Some(reason.clone()),
            reason,
            last_output: Vec::new(),
        }
    }
}
