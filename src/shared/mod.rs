//! The only code that touches shared storage. It does so in a worker, under the read timeout.

pub mod clock;
pub mod dna;
pub mod folder;
pub mod gate;
pub mod history;
pub mod inspect;
pub mod reports;
pub mod trigger;
