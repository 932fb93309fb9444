//! Whether an attempt succeeded, and if not, why.

use std::fmt;
use std::time::Duration;

use super::record::Failure;
use crate::base::text::shorten;
use crate::base::time::{Timestamp, spoken};
use crate::policy::chef::Verdict;
use crate::policy::status::MAX_REASON_BYTES;

/// How an action ended. Signals are given by name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ending {
    Exited(i32),
    Killed(String),
    NotStarted(String),
    TimedOut(Duration),
    Interrupted(String),
    /// The tick that watched it was killed.
    NeverFinished,
}

/// All that is known of an attempt whose action has ended.
pub struct Evidence {
    pub ending: Ending,
    pub chef: Verdict,
    /// What the built-in action said of its own failure.
    pub failed_step: Option<String>,
    pub last_output: Vec<String>,
}

impl Evidence {
    pub fn is_success(&self) -> bool {
        self.ending == Ending::Exited(0) && self.chef.fatal.is_none()
    }

    pub fn failure(&self, at: Timestamp) -> Option<Failure> {
        if self.is_success() {
            return None;
        }
        // A shell's trace of its own `exit 1` explains nothing.
        let is_meaningful =
            |line: &&String| line.contains(char::is_alphanumeric) && !line.starts_with('+');
        let cause = (self.chef.fatal.as_ref())
            .or(self.failed_step.as_ref())
            .or(self.last_output.iter().rfind(is_meaningful));
        let ending = &self.ending;
        let despite = if *ending == Ending::Exited(0) {
            ", but Chef failed"
        } else {
            ""
        };
        let reason = match cause {
            Some(cause) => shorten(
                &format!("{ending}{despite}: {}", cause.trim()),
                MAX_REASON_BYTES,
            ),
            None => ending.to_string(),
        };
        Some(Failure {
            at,
            reason,
            last_output: self.last_output.clone(),
        })
    }
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exited(code) => write!(f, "action exited with status {code}"),
            Self::Killed(signal) => write!(f, "action was killed by {signal}"),
            Self::NotStarted(cause) => write!(f, "action could not start: {cause}"),
            Self::TimedOut(limit) => write!(f, "action timed out after {}", spoken(*limit)),
            Self::Interrupted(signal) => write!(f, "action was interrupted by {signal}"),
            Self::NeverFinished => f.write_str("the attempt was interrupted and never finished"),
        }
    }
}
