//! The gate, and who may pass it.

pub mod canary;
pub mod gate;
pub mod pass;
pub mod stage;
pub mod step;
