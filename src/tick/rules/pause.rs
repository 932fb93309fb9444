//! An admin's hold on a node.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::base::format::Format;
use crate::base::time::Timestamp;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pause {
    pub format: Format,
    pub by: String,
    pub reason: Option<String>,
    pub since: Timestamp,
    pub until: Option<Timestamp>,
}

impl Pause {
    pub fn holds_at(&self, now: Timestamp) -> bool {
        self.until.is_none_or(|until| now < until)
    }
}

impl fmt::Display for Pause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "paused by {} until ", self.by)?;
        match self.until {
            Some(until) => write!(f, "{until}")?,
            None => f.write_str("resumed")?,
        }
        match &self.reason {
            Some(reason) => write!(f, ": {reason}"),
            None => Ok(()),
        }
    }
}
