//! What the head node does.

pub mod survey;
