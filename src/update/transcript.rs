//! The action's output on its way to the log, in bounded memory and bounded disk.

use std::collections::VecDeque;

use crate::common::log::Log;
use crate::sys::text::shorten;

/// Output is logged as it comes until it has taken this much of the log.
const LIVE_LOG_BYTES: usize = 2 << 20;
/// Of the rest, the last lines within both these limits are logged when the action ends.
const TAIL_BYTES: usize = 32 << 10;
const TAIL_LINES: usize = 200;
/// A longer line is logged in pieces.
const LINE_BYTES: usize = 4096;
/// What the record keeps for `status`.
const KEPT_LINES: usize = 10;
const KEPT_LINE_BYTES: usize = 512;

#[derive(Default)]
pub struct Transcript {
    unfinished_line: Vec<u8>,
    logged_bytes: usize,
    tail: VecDeque<u8>,
    dropped_bytes: u64,
    /// Each line that has been logged.
    pub lines: Vec<String>,
}

impl Transcript {
    pub fn add(&mut self, mut output: &[u8], log: &Log) {
        while !output.is_empty() && self.logged_bytes < LIVE_LOG_BYTES {
            output = self.take_line(output, log);
        }
        self.tail.extend(output);
        self.drop_from_tail(self.tail.len().saturating_sub(TAIL_BYTES));
        log.flush();
    }

    /// Logs what was held back.
    pub fn finish(&mut self, log: &Log) {
        self.end_line(log);
        let lines = self
            .tail
            .make_contiguous()
            .split_inclusive(|&byte| byte == b'\n');
        let surplus = lines.rev().skip(TAIL_LINES).map(<[u8]>::len).sum();
        self.drop_from_tail(surplus);
        if self.dropped_bytes > 0 {
            let dropped = std::mem::take(&mut self.dropped_bytes);
            log.warning(format_args!(
                "{dropped} bytes of the action's output are omitted here"
            ));
        }
        let tail = Vec::from(std::mem::take(&mut self.tail));
        let mut rest = tail.as_slice();
        while !rest.is_empty() {
            rest = self.take_line(rest, log);
        }
        self.end_line(log);
    }

    /// The last lines that are not blank, cut to size.
    pub fn last_lines(&self) -> Vec<String> {
        let filled = self
            .lines
            .iter()
            .rev()
            .filter(|line| !line.trim().is_empty());
        let mut last: Vec<_> = filled
            .take(KEPT_LINES)
            .map(|line| shorten(line, KEPT_LINE_BYTES))
            .collect();
        last.reverse();
        last
    }

    fn drop_from_tail(&mut self, count: usize) {
        self.tail.drain(..count);
        self.dropped_bytes += count as u64;
    }

    /// Takes `output` up to the end of one line, and returns the rest.
    fn take_line<'a>(&mut self, output: &'a [u8], log: &Log) -> &'a [u8] {
        for (index, &byte) in output.iter().enumerate() {
            if byte == b'\n' {
                self.log_line(log);
                return &output[index + 1..];
            }
            // A long line is split up to three bytes late, so that no character is cut in two.
            let slack = if byte & 0xc0 == 0x80 { 3 } else { 0 };
            if self.unfinished_line.len() >= LINE_BYTES + slack {
                self.log_line(log);
                return &output[index..];
            }
            self.unfinished_line.push(byte);
        }
        &[]
    }

    fn end_line(&mut self, log: &Log) {
        if !self.unfinished_line.is_empty() {
            self.log_line(log);
        }
    }

    fn log_line(&mut self, log: &Log) {
        let line = String::from_utf8_lossy(&self.unfinished_line);
        let line = line.trim_end_matches('\r');
        self.logged_bytes += log.action_output(line);
        self.lines.push(line.to_owned());
        self.unfinished_line.clear();
    }
}
