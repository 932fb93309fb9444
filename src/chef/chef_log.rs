//! Follows what one attempt appends to Chef's log, which may be missing or huge.
//!
//! A file that a rotation renames is followed too. Lines that a truncation takes away are not searched
//! for: without them the attempt has no proof, and runs again.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;

use crate::chef::log_reader::{ChefRun, LogReader};
use crate::common::context::Context;
use crate::common::paths;
use crate::sys::file::{self, LogMark};
use crate::sys::process;
use crate::sys::text::without_bom;

const ENDING_BYTES: u64 = 128;
/// Of more new text than twice this, only this much of the start and as much of the end is read.
const WINDOW_BYTES: u64 = 64 << 20;
const LINE_BYTES: u64 = 8 << 10;
/// A run of `finalize` or of the update logs a small part of this.
const TAIL_BYTES: u64 = 1 << 20;

/// What the end of the log says, whoever has run Chef.
pub fn read_tail(cx: &Context) -> LogReader {
    let mut log = ChefLog::resume(cx, LogMark::default());
    if let Some(file) = log.file.take()
        && let Ok(metadata) = file.metadata()
    {
        let _ = log.read_window(&file, metadata.len().saturating_sub(TAIL_BYTES), TAIL_BYTES);
    }
    log.reader
        .read_line(&String::from_utf8_lossy(&log.unfinished_line));
    log.reader
}

/// Whether `run` is not complete, and a `cinc-client` has its process id.
pub fn is_running(run: &ChefRun) -> bool {
    let name = run.pid.and_then(process::name);
    !run.completed && name.is_some_and(|name| name.starts_with("cinc-client"))
}

pub struct ChefLog {
    path: PathBuf,
    /// How far the log has been read.
    pub mark: LogMark,
    file: Option<File>,
    /// The file that the path led to before, and how far that has been read. Chef goes on writing to it.
    renamed: Option<(File, LogMark)>,
    unfinished_line: Vec<u8>,
    reader: LogReader,
}

impl ChefLog {
    /// Follows the log from its present end.
    pub fn at_end(cx: &Context) -> Self {
        let mut log = Self::resume(cx, LogMark::default());
        if let Some(file) = &log.file {
            log.mark = file
                .metadata()
                .and_then(|metadata| mark_at(file, metadata.len()))
                .unwrap_or_default();
        }
        log
    }

    /// Follows the log from the mark in an attempt's record.
    pub fn resume(cx: &Context, mark: LogMark) -> Self {
        let path = cx.path(paths::CHEF_LOG);
        let file = file::open(&path).ok().map(|(file, _)| file);
        Self {
            path,
            mark,
            file,
            renamed: None,
            unfinished_line: Vec::new(),
            reader: LogReader::default(),
        }
    }

    /// All that has been logged since the start. A log that cannot be read says nothing.
    pub fn read(&mut self) -> LogReader {
        let current = file::open(&self.path).ok();
        let inode = current.as_ref().map(|(_, metadata)| metadata.ino());
        let is_renamed =
            |file: &mut File| file.metadata().is_ok_and(|held| Some(held.ino()) != inode);
        if let Some(held) = self.file.take_if(is_renamed) {
            // Of two rotations in one attempt, the first has the file that Chef writes to.
            self.renamed
                .get_or_insert((held, std::mem::take(&mut self.mark)));
        }
        if let Some((file, mut mark)) = self.renamed.take() {
            let _ = self.catch_up(&file, &mut mark);
            self.renamed = Some((file, mark));
        }
        if let Some(file) = current.map(|(file, _)| file).or(self.file.take()) {
            let mut mark = self.mark.clone();
            let _ = self.catch_up(&file, &mut mark);
            (self.file, self.mark) = (Some(file), mark);
        }
        let mut reader = self.reader.clone();
        reader.read_line(&String::from_utf8_lossy(&self.unfinished_line));
        reader
    }

    fn catch_up(&mut self, file: &File, mark: &mut LogMark) -> io::Result<()> {
        let has_only_grown = mark_at(file, mark.length).is_ok_and(|found| found == *mark);
        if !has_only_grown && mark.length > 0 {
            self.reader.note_gap();
        }
        let mut start = if has_only_grown { mark.length } else { 0 };
        let end = file.metadata()?.len();
        *mark = mark_at(file, end)?;
        if end.saturating_sub(start) > 2 * WINDOW_BYTES {
            self.read_window(file, start, WINDOW_BYTES)?;
            start = end - WINDOW_BYTES;
        }
        self.read_window(file, start, end.saturating_sub(start))
    }

    fn read_window(&mut self, mut file: &File, start: u64, length: u64) -> io::Result<()> {
        file.seek(SeekFrom::Start(start))?;
        let mut window = BufReader::with_capacity(64 << 10, file.take(length));
        let line = &mut self.unfinished_line;
        while (&mut window).take(LINE_BYTES).read_until(b'\n', line)? > 0 {
            let is_whole = line.last() == Some(&b'\n');
            line.truncate(LINE_BYTES as usize);
            if is_whole {
                self.reader
                    .read_line(&String::from_utf8_lossy(without_bom(line)));
                line.clear();
            }
        }
        Ok(())
    }
}

fn mark_at(file: &File, length: u64) -> io::Result<LogMark> {
    let start = length.saturating_sub(ENDING_BYTES);
    let mut ending = vec![0; (length - start) as usize];
    file.read_exact_at(&mut ending, start)?;
    Ok(LogMark {
        inode: Some(file.metadata()?.ino()),
        length,
        ending,
    })
}
