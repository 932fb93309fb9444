//! What both the nodes and the head node read: reports, history, the gate, refusals, the dna and Slurm.

pub mod cluster_config;
pub mod dna;
pub mod folder;
pub mod gate;
pub mod gate_file;
pub mod history;
pub mod hostlist;
pub mod identity;
pub mod incident;
pub mod mount;
pub mod refusals;
pub mod reports;
pub mod shared_dna;
pub mod slurm;
pub mod slurm_conf;
pub mod status;
