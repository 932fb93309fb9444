//! The EFS and FSx filesystems of a node: what is mounted, what it owes, and the mend.

pub mod command;
pub mod files;
pub mod mending;
pub mod probe;
pub mod rules;
pub mod sight;
pub mod upkeep;
