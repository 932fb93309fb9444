//! Releasing a version to a few nodes at a time.

pub mod command;
pub mod driver;
pub mod gate_file;
pub mod gatekeeper;
pub mod narration;
pub mod publish;
pub mod rules;
