//! The head node's view of all nodes.

pub mod command;
pub mod mounts;
pub mod progress;
pub mod prune;
pub mod render;
pub mod rules;
pub mod screen;
pub mod survey;
pub mod wait;
