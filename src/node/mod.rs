//! Effects on the node itself.

pub mod action;
pub mod builtin;
pub mod checkpoint;
pub mod chef_log;
pub mod identity;
pub mod lock;
pub mod log;
pub mod metrics;
pub mod records;
pub mod reporter;
pub mod saved_files;
pub mod systemd;
pub mod transcript;
