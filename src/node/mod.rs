//! The files and services of the node itself.

pub mod checkpoint;
pub mod dna;
pub mod failures;
pub mod identity;
pub mod jobs;
pub mod lock;
pub mod log;
pub mod metrics;
pub mod mounts;
pub mod records;
pub mod saved_files;
pub mod slurm;
pub mod systemd;
