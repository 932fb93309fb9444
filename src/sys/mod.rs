//! Linux, without the product's rules.

pub mod atomic;
pub mod failpoint;
pub mod file;
pub mod process;
#[allow(unsafe_code)]
pub mod raw;
pub mod stream;
pub mod worker;

use crate::base::time::Timestamp;

pub fn now() -> Timestamp {
    chrono::Utc::now().into()
}

pub fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}
