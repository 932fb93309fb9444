//! The commands that an admin, the timer and Slurm run on a node.

pub mod check;
pub mod hand_back;
pub mod mounts;
pub mod pause;
pub mod prolog;
pub mod readiness;
pub mod slurm;
pub mod status;
