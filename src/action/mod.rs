//! Running the action, and following what it does.

pub mod builtin;
pub mod leftovers;
pub mod rules;
pub mod saved_files;
pub mod supervised;
pub mod transcript;
