//! The command line.

pub mod arguments;
mod definitions;
pub mod dispatch;
pub mod help;
