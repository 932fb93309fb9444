//! The dna files that the head node writes for an update.

use std::fs::File;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::base::format::parse_object;
use crate::error::{Error, Result};
use crate::policy::dna::MAX_BYTES;
use crate::sys::{file, worker};

/// The head node writes these files in place and deletes them after a failed update, so a file
/// that is not usable now may be in a moment.
pub enum SharedDna {
    Complete(Map<String, Value>),
    NotYet(String),
}

#[derive(Serialize, Deserialize)]
enum Text {
    Read(String),
    Missing(String),
}

pub fn read(path: &Path, limit: Duration) -> Result<SharedDna> {
    let job = || {
        // NFS remembers a failed lookup for half a minute, unless the directory is opened again.
        drop(File::open(file::directory_of(path)));
        match file::read(path, MAX_BYTES) {
            Ok(Some(content)) => Ok(String::from_utf8(content.bytes)
                .map_or_else(|_| Text::Missing("is not UTF-8".to_owned()), Text::Read)),
            Ok(None) => Ok(Text::Missing("does not exist".to_owned())),
            Err(error) if error.kind() == std::io::ErrorKind::FileTooLarge => Err(error),
            Err(error) => Ok(Text::Missing(format!("cannot be read: {error}"))),
        }
    };
    let problem = match worker::run(limit, job).map_err(Error::shared("read", path))? {
        Text::Missing(problem) => problem,
        Text::Read(text) if text.trim().is_empty() => "is empty".to_owned(),
        Text::Read(text) => match parse_object(text.as_bytes()) {
            Ok(object) => return Ok(SharedDna::Complete(object)),
            Err(_) => "is not a complete JSON object".to_owned(),
        },
    };
    Ok(SharedDna::NotYet(format!("{} {problem}", path.display())))
}
