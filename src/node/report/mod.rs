//! What a node knows of itself, and how it tells others.

pub mod activity;
pub mod failures;
pub mod heartbeat;
pub mod metrics;
pub mod outlets;
pub mod reporter;
pub mod snapshot;
pub mod view;
