//! Which shared filesystems a node must mount, which it has, what it owes, and the mend.
//!
//! The cookbook overwrites its mapping file, and then unmounts and mounts the difference between
//! the old file and the new one. So after a failure the file no longer describes the node, and a
//! plain retry would find nothing to do. `ledger` has the rules that make up for that.

pub mod by_line;
pub mod comparison;
pub mod device;
pub mod entry;
pub mod exports;
pub mod files;
pub mod fstab;
pub mod inspect;
pub mod ledger;
pub mod line_memory;
pub mod mapping;
pub mod mend;
pub mod mount_point;
pub mod origins;
pub mod preparation;
pub mod probe;
pub mod removed_lines;
pub mod state;
pub mod storage_recipe;
