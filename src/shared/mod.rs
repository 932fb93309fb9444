//! The only code that touches shared storage. It does so in a worker, under the read timeout.

pub mod dna;
pub mod inspect;
pub mod reports;
pub mod trigger;
