//! The EFS and FSx filesystems of a node: what is mounted, what it owes, and the mend.

pub mod files;
pub mod rules;
pub mod upkeep;
