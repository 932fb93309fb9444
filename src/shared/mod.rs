//! The only code that touches shared storage. It does so in a worker, under the read timeout.

pub mod clock;
pub mod folder;
pub mod trigger;
