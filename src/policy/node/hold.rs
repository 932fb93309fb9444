//! What keeps a node from starting an action that is otherwise due.

use std::fmt;

use crate::policy::pause::Pause;
use crate::policy::status::State;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hold<'a> {
    Pause(&'a Pause),
}

impl Hold<'_> {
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
