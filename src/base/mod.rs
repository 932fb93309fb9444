//! Plain values that every layer uses. Nothing here imports the rest of the program.

pub mod format;
pub mod hostlist;
pub mod mountinfo;
pub mod node_name;
pub mod octal;
pub mod process;
pub mod text;
pub mod time;
pub mod version;
pub mod yaml;
