//! The files and services of the node itself.

pub mod checkpoint;
pub mod identity;
pub mod lock;
pub mod log;
pub mod records;
pub mod systemd;
