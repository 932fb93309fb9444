//! What the head node does.

pub mod dna_share;
pub mod driver;
pub mod failures;
pub mod gatekeeper;
pub mod survey;
