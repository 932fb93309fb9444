//! What every command needs: settings, errors, the lock, the log, the trigger and JSON files.

pub mod config_file;
pub mod context;
pub mod duration;
pub mod error;
pub mod failure;
pub mod flags;
pub mod hold;
pub mod json;
pub mod lock;
pub mod log;
pub mod log_file;
pub mod node_name;
pub mod old_data;
pub mod output;
pub mod paths;
pub mod records;
pub mod root_copy;
pub mod settings;
pub mod systemd;
pub mod trigger;
pub mod values;
pub mod version;
pub mod yaml;
