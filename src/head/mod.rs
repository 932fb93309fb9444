//! What the head node does.

pub mod driver;
pub mod failures;
pub mod gatekeeper;
pub mod survey;
