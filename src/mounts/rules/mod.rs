//! Which shared filesystems a node must mount, which it has, and what it owes.
//!
//! The cookbook overwrites its mapping file, and then unmounts and mounts the difference between
//! the old file and the new one. So after a failure the file no longer describes the node, and a
//! plain retry would find nothing to do. `ledger` has the five rules that make up for that.

pub mod comparison;
pub mod device;
pub mod entry;
pub mod fstab;
pub mod ledger;
pub mod mapping;
pub mod place;
pub mod stored;
