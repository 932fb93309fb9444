//! `NAME.root`: the copy of `NAME.json` that has its sensitive texts, and that only root can read.
//!
//! It is written first, with one line for the new content and one for the content that is about to
//! be replaced. So one of its lines fits `NAME.json` at every moment, and after a kill.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::libc;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};

use crate::common::json::Format;
use crate::sys::atomic::Writer;
use crate::sys::file::{self, Content};
use crate::sys::sensitive;

/// How much larger than the public file's limit the copy may be: each line has the content about three times.
const TIMES_LARGER: u64 = 8;
const MAX_READS: usize = 3;

/// One line of the file.
#[derive(Serialize, Deserialize)]
struct RootCopy<T> {
    format: Format,
    /// The text of the public file that it was written with.
    public: String,
    whole: T,
}

/// A public file, and its content with the private texts. That is `None` if the file leaves nothing
/// out, if this user cannot have the rest, or if the copy is damaged. An error is that of its read.
pub type Pair<T> = (Content, io::Result<Option<T>>);

pub fn path(public: &Path) -> PathBuf {
    public.with_extension("root")
}

/// Replaces the public file and root's copy. A copy that is no longer needed goes, and its texts with it.
pub fn replace(
    writer: Writer,
    public_path: &Path,
    limit: u64,
    value: &impl Serialize,
) -> io::Result<()> {
    let text = write(writer, public_path, limit, value)?;
    writer.replace(public_path, text.as_bytes())?;
    if !sensitive::is_redacted(text.as_bytes()) {
        let _ = std::fs::remove_file(path(public_path));
    }
    Ok(())
}

/// Writes root's copy of `value`, if that has a private text. Returns the content of the public
/// file, which the caller writes afterwards. `limit` is that of the public file.
pub fn write(
    writer: Writer,
    public_path: &Path,
    limit: u64,
    value: &impl Serialize,
) -> io::Result<String> {
    let public = serde_json::to_string(value)? + "\n";
    if !sensitive::is_redacted(public.as_bytes()) {
        return Ok(public);
    }
    let copy = RootCopy {
        format: Format,
        public,
        whole: value,
    };
    let mut text = sensitive::keep_both(|| serde_json::to_string(&copy))? + "\n";
    if let Some(line) = present_line(public_path, limit) {
        text += &format!("{line}\n");
    }
    writer
        .private()
        .replace(&path(public_path), text.as_bytes())?;
    Ok(copy.public)
}

/// Reads both files, the public one with `read_public`. `None` if there is no public file.
pub fn read<T: DeserializeOwned>(
    public_path: &Path,
    limit: u64,
    read_public: impl Fn(&Path, u64) -> io::Result<Option<Content>>,
) -> io::Result<Option<Pair<T>>> {
    let mut reads = 0;
    loop {
        let Some(public) = read_public(public_path, limit)? else {
            return Ok(None);
        };
        reads += 1;
        let text = match read_text(public_path, &public, limit) {
            Ok(text) => text,
            Err(error) => return Ok(Some((public, Err(error)))),
        };
        let whole = text
            .as_ref()
            .and_then(|text| fitting_line(text, &public))
            .map(|(_, whole)| whole);
        // No line fits if the writer has replaced both files twice between our two reads.
        if whole.is_some() || text.is_none() || reads == MAX_READS {
            return Ok(Some((public, Ok(whole))));
        }
    }
}

/// The line of `text` that was written with `public`, and its content.
fn fitting_line<'a, T: DeserializeOwned>(text: &'a str, public: &Content) -> Option<(&'a str, T)> {
    text.lines().find_map(|line| {
        let copy: RootCopy<T> = serde_json::from_str(line).ok()?;
        (copy.public.as_bytes() == public.bytes).then_some((line, copy.whole))
    })
}

/// The line that fits the public file as it is now.
fn present_line(public_path: &Path, limit: u64) -> Option<String> {
    let public = file::read_unless_link(public_path, limit).ok()??;
    let text = read_text(public_path, &public, limit).ok()??;
    Some(fitting_line::<IgnoredAny>(&text, &public)?.0.to_owned())
}

fn read_text(public_path: &Path, public: &Content, limit: u64) -> io::Result<Option<String>> {
    if !sensitive::is_redacted(&public.bytes) {
        return Ok(None);
    }
    let is_failed_read = |code| ![libc::EACCES, libc::ELOOP].contains(&code);
    match file::read_unless_link(&path(public_path), limit * TIMES_LARGER) {
        Ok(Some(copy)) if copy.metadata.uid() == public.metadata.uid() => {
            Ok(String::from_utf8(copy.bytes).ok())
        }
        Err(error) if error.raw_os_error().is_some_and(is_failed_read) => Err(error),
        Ok(_) | Err(_) => Ok(None),
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;
    use crate::sys::atomic::VOLATILE;
    use crate::sys::sensitive::Sensitive;

    const LIMIT: u64 = 1000;

    fn store(path: &Path, number: u32) {
        let text = Sensitive::new(format!("failure {number}"), format!("secret {number}"));
        replace(VOLATILE, path, LIMIT, &text).unwrap();
    }

    #[test]
    fn a_reader_that_the_writer_overtakes_gets_a_pair_that_fits() {
        for (writes, expected) in [(0, "secret 0"), (1, "secret 0"), (2, "secret 2")] {
            let directory = tempfile::tempdir().unwrap();
            let path = directory.path().join("n1.json");
            store(&path, 0);
            let writes = Cell::new(writes);
            let read_and_be_overtaken = |path: &Path, limit| {
                let public = file::read(path, limit);
                (1..=writes.take()).for_each(|number| store(path, number));
                public
            };
            let pair = read::<Sensitive>(&path, LIMIT, read_and_be_overtaken);
            let whole = pair.unwrap().unwrap().1.unwrap().unwrap();
            assert_eq!(sensitive::reveal(|| whole.to_string()), expected);
        }
    }
}
