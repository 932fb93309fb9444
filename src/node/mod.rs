//! A compute or login node, where the features meet the core.

pub mod commands;
pub mod report;
pub mod tick;
