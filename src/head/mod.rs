//! What the head node does.

pub mod failures;
pub mod survey;
