//! The commands of the head node. They know the nodes only through shared storage and Slurm.

pub mod dna_share;
pub mod fleet;
pub mod launch_templates;
pub mod publish;
pub mod rollout;
