//! The rules of one node.

pub mod backoff;
pub mod decision;
pub mod record;
pub mod retry_safety;
