//! The rules, as pure functions. Nothing here opens a file or reads a clock.

pub mod chef;
pub mod dna;
pub mod fleet;
pub mod gate;
pub mod history;
pub mod mounts;
pub mod node;
pub mod pause;
pub mod status;
