//! What keeps a node from starting an action that is otherwise due.

use std::fmt;

use crate::policy::pause::Pause;
use crate::policy::status::{HeldBy, State};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hold<'a> {
    Pause(&'a Pause),
}

impl Hold<'_> {
    pub fn held_by(self) -> HeldBy {
        match self {
            Self::Pause(_) => HeldBy::Pause,
        }
    }

    pub fn state(self) -> State {
        match self {
            Self::Pause(_) => State::Paused,
        }
    }
}

impl fmt::Display for Hold<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pause(pause) => pause.fmt(f),
        }
    }
}
