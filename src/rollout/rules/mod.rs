//! The gate, and who may pass it.

pub mod gate;
pub mod step;
