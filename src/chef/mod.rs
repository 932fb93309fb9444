//! Chef: running it as ParallelCluster does, and reading its log.

pub mod log;
pub mod rules;
pub mod runner;
