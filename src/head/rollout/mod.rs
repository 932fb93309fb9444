//! Admitting a few nodes at a time to a version.

pub mod canary;
pub mod cohort;
pub mod command;
pub mod driver;
pub mod gatekeeper;
pub mod narration;
pub mod pass;
pub mod stage;
pub mod step;
