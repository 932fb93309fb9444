//! The rules, as pure functions. Nothing here opens a file or reads a clock.

pub mod backoff;
pub mod chef;
pub mod decision;
pub mod fleet;
pub mod format;
pub mod hostlist;
pub mod merge;
pub mod node_name;
pub mod pause;
pub mod record;
pub mod retry_safety;
pub mod status;
pub mod text;
pub mod time;
pub mod version;
