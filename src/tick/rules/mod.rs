//! The rules of one node.

pub mod backoff;
pub mod decision;
pub mod hold;
pub mod pause;
pub mod record;
