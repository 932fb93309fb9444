//! Which shared filesystems a node must mount, and what to tell the cookbook so that it does.
//!
//! The cookbook overwrites its mapping file, and then unmounts and mounts the difference between
//! the old file and the new one. So after a failure the file no longer describes the node, and a
//! plain retry would find nothing to do.

pub mod ledger;
pub mod mapping;
pub mod table;
