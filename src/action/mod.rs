//! Running the action, and following what it does.

pub mod builtin;
pub mod chef_log;
pub mod leftovers;
pub mod supervised;
pub mod transcript;
