//! What Slurm's answers mean, and whether a job may start.

pub mod nodes;
pub mod running;
