//! The rules of one node.

pub mod backoff;
pub mod decision;
pub mod hold;
pub mod jobs;
pub mod leftovers;
pub mod outcome;
pub mod record;
pub mod retry_safety;
pub mod view;
