//! Finds what one attempt appended to Chef's log, which may be missing, huge or rotated meanwhile.

use std::fs::{self, File, Metadata};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use crate::base::text::without_bom;
use crate::policy::chef::{LogMark, Verdict, VerdictReader};
use crate::sys::file;

const ENDING_BYTES: u64 = 128;
/// Of a longer run, only this much of the start and as much of the end is read.
const WINDOW_BYTES: u64 = 64 << 20;
const LINE_BYTES: u64 = 8 << 10;

pub struct ChefLog {
    path: PathBuf,
    pub mark: LogMark,
    /// Kept open, because rotation may compress and delete the file that Chef goes on writing to.
    marked_file: Option<File>,
}

impl ChefLog {
    pub fn mark(path: PathBuf) -> Self {
        let last_rotated_at = rotated(&path)
            .map(|(_, metadata)| file::modified_at(&metadata))
            .max();
        let mut mark = LogMark {
            last_rotated_at,
            ..LogMark::default()
        };
        let marked_file = file::open(&path).ok().map(|(file, metadata)| {
            mark.inode = Some(metadata.ino());
            mark.length = metadata.len();
            mark.ending = ending(&file, mark.length).unwrap_or_default();
            file
        });
        Self {
            path,
            mark,
            marked_file,
        }
    }

    /// For a mark that a killed run left in its record.
    pub fn resume(path: PathBuf, mark: LogMark) -> Self {
        Self {
            path,
            mark,
            marked_file: None,
        }
    }

    /// A log that cannot be read gives no verdict, and the exit status alone decides.
    pub fn verdict(&self) -> Verdict {
        let mut reader = VerdictReader::default();
        let current = file::open(&self.path).ok().map(|(file, _)| file);
        let grew_in_place = current
            .as_ref()
            .is_some_and(|file| self.is_marked_file(file));
        // A log that was empty at the mark looks the same after it has been copied and cut.
        if (!grew_in_place || self.mark.length == 0)
            && let Some(earlier) = self.rotated_part(grew_in_place)
        {
            let _ = read_from(&earlier, self.mark.length, &mut reader);
        }
        if let Some(current) = current {
            let start = if grew_in_place { self.mark.length } else { 0 };
            let _ = read_from(&current, start, &mut reader);
        }
        reader.finish()
    }

    /// The marked file under another name, or a copy of it that was made since the mark.
    fn rotated_part(&self, only_a_copy: bool) -> Option<File> {
        let held = self
            .marked_file
            .as_ref()
            .and_then(|file| file.try_clone().ok());
        if let Some(held) = held.filter(|file| !only_a_copy && self.is_marked_file(file)) {
            return Some(held);
        }
        let is_new =
            |metadata: &Metadata| Some(file::modified_at(metadata)) > self.mark.last_rotated_at;
        rotated(&self.path)
            .filter(|(_, metadata)| Some(metadata.ino()) == self.mark.inode || is_new(metadata))
            .filter_map(|(path, _)| Some(file::open(&path).ok()?.0))
            .find(|file| self.reaches_mark(file))
    }

    fn is_marked_file(&self, file: &File) -> bool {
        file.metadata()
            .is_ok_and(|it| Some(it.ino()) == self.mark.inode)
            && self.reaches_mark(file)
    }

    fn reaches_mark(&self, file: &File) -> bool {
        ending(file, self.mark.length).is_ok_and(|ending| ending == self.mark.ending)
    }
}

fn ending(file: &File, length: u64) -> io::Result<Vec<u8>> {
    let start = length.saturating_sub(ENDING_BYTES);
    let mut bytes = vec![0; (length - start) as usize];
    file.read_exact_at(&mut bytes, start)?;
    Ok(bytes)
}

/// `chef-client.log.1`, `chef-client.log-20260128` and their like, unless compressed.
fn rotated(path: &Path) -> impl Iterator<Item = (PathBuf, Metadata)> {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    let entries = fs::read_dir(file::directory_of(path))
        .into_iter()
        .flatten()
        .flatten();
    entries.filter_map(move |entry| {
        let sibling = entry.file_name();
        let suffix = sibling.as_encoded_bytes().strip_prefix(name)?;
        let compressed = [".gz", ".xz", ".zst", ".bz2"]
            .iter()
            .any(|it| suffix.ends_with(it.as_bytes()));
        (!suffix.is_empty() && !compressed).then_some((entry.path(), entry.metadata().ok()?))
    })
}

fn read_from(file: &File, start: u64, reader: &mut VerdictReader) -> io::Result<()> {
    let end = file.metadata()?.len();
    if end.saturating_sub(start) <= 2 * WINDOW_BYTES {
        return read_window(file, start, end.saturating_sub(start), reader);
    }
    read_window(file, start, WINDOW_BYTES, reader)?;
    read_window(file, end - WINDOW_BYTES, WINDOW_BYTES, reader)
}

fn read_window(
    mut file: &File,
    start: u64,
    length: u64,
    reader: &mut VerdictReader,
) -> io::Result<()> {
    file.seek(SeekFrom::Start(start))?;
    let mut window = BufReader::with_capacity(64 << 10, file.take(length));
    let mut line = Vec::new();
    while (&mut window)
        .take(LINE_BYTES)
        .read_until(b'\n', &mut line)?
        > 0
    {
        if line.last() != Some(&b'\n') {
            window.skip_until(b'\n')?;
        }
        reader.read_line(&String::from_utf8_lossy(without_bom(&line)));
        line.clear();
    }
    Ok(())
}
