//! What a node says of itself: its report, its metrics and `status`.

pub mod command;
pub mod metrics;
pub mod reporter;
pub mod rules;
pub mod shared;
