//! What Slurm's answers mean, and whether a job may start.

pub mod admission;
pub mod nodes;
pub mod prolog_flags;
pub mod running;
