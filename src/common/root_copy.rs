//! `NAME.root`: the copy of `NAME.json` that has its sensitive texts, and that only root can read.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::common::json::Format;
use crate::sys::atomic::Writer;
use crate::sys::file::{self, Content};
use crate::sys::sensitive;

#[derive(Serialize, Deserialize)]
pub struct RootCopy<T> {
    format: Format,
    /// The text of the public file that it was written with.
    public: String,
    pub whole: T,
}

pub fn path(public: &Path) -> PathBuf {
    public.with_extension("root")
}

/// Writes root's copy of `value`, if that has a private text. Returns the content of the public
/// file, which the caller writes afterwards.
pub fn write(writer: Writer, public_path: &Path, value: &impl Serialize) -> io::Result<String> {
    let public = serde_json::to_string(value)? + "\n";
    if !sensitive::is_redacted(public.as_bytes()) {
        return Ok(public);
    }
    let copy = RootCopy {
        format: Format,
        public,
        whole: value,
    };
    let text = sensitive::keep_both(|| serde_json::to_vec(&copy))?;
    writer.private().replace(&path(public_path), &text)?;
    Ok(copy.public)
}

/// `None` if the `public` file leaves nothing out, or if this user cannot have the rest.
/// `limit` is that of the public file.
pub fn read<T: DeserializeOwned>(
    public_path: &Path,
    public: &Content,
    limit: u64,
) -> Option<RootCopy<T>> {
    if !sensitive::is_redacted(&public.bytes) {
        return None;
    }
    let copy = file::read_unless_link(&path(public_path), limit * 4).ok()??;
    if copy.metadata.uid() != public.metadata.uid() {
        return None;
    }
    serde_json::from_slice(&copy.bytes).ok()
}

impl<T> RootCopy<T> {
    /// A kill between the two writes leaves a copy of other content.
    pub fn is_of(&self, public: &Content) -> bool {
        self.public.as_bytes() == public.bytes
    }
}
