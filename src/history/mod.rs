//! The failures that outlast a rollback and an instance.

pub mod command;
pub mod gathering;
pub mod own;
pub mod rules;
pub mod shared;
