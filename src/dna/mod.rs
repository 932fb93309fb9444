//! The dna: the attributes that the head node shares, and that Chef is given.

pub mod command;
pub mod own;
pub mod rules;
pub mod shared;
pub mod sharing;
