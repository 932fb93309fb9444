//! Slurm: what a node knows of its jobs, the hooks, and the head node's list of nodes.

pub mod client;
pub mod command;
pub mod jobs;
pub mod prolog;
pub mod refusals;
pub mod rules;
pub mod sleeping;
