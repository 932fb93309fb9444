//! What keeps a node from starting an action that is otherwise due.

use std::fmt;

use super::pause::Pause;
use crate::report::rules::{HeldBy, State};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hold<'a> {
    Pause(&'a Pause),
    /// With the cause, if the gate cannot be read.
    Rollout(Option<&'a str>),
    Job,
}

/// What the rollout's gate says to this node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Gating {
    /// There is no gate for the target, or the node has had no reason to look.
    #[default]
    None,
    Admitted,
    Shut,
    Unreadable(String),
}

impl Gating {
    pub fn hold(&self) -> Option<Hold<'_>> {
        match self {
            Self::None | Self::Admitted => None,
            Self::Shut => Some(Hold::Rollout(None)),
            Self::Unreadable(cause) => Some(Hold::Rollout(Some(cause))),
        }
    }
}

impl Hold<'_> {
    pub fn held_by(self) -> HeldBy {
        match self {
            Self::Pause(_) => HeldBy::Pause,
            Self::Rollout(_) => HeldBy::Rollout,
            Self::Job => HeldBy::Job,
        }
    }

    pub fn state(self) -> State {
        match self {
            Self::Pause(_) => State::Paused,
            _ => State::Pending,
        }
    }
}

impl fmt::Display for Hold<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pause(pause) => pause.fmt(f),
            Self::Job => f.write_str("held by a running job"),
            Self::Rollout(None) => f.write_str("held by a rollout"),
            Self::Rollout(Some(cause)) => write!(f, "held by a rollout: {cause}"),
        }
    }
}
