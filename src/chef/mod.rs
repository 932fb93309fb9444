//! Chef: running it as ParallelCluster does, and proving from its log what it did.

pub mod adoption;
pub mod builtin;
pub mod chef_log;
pub mod closing_sleep;
pub mod evidence;
pub mod late_script;
pub mod line;
pub mod log_reader;
pub mod message;
pub mod on_node_updated;
pub mod runner;
