//! One line of Chef's log.
//!
//! mixlib-log writes `[time] SEVERITY: message`, or the same without the time. Chef's formatter
//! writes to the same file and leaves lines open, so an entry can start in mid-line.
//! mixlib-shellout puts a failed command's output between two markers.

use chrono::DateTime;

use crate::sys::time::Timestamp;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Line<'a> {
    Fatal(&'a str),
    Error(&'a str),
    /// An entry of any lower severity.
    Note(&'a str),
    Stdout(&'a str),
    Stderr(&'a str),
    /// The formatter's text, or a further line of a message.
    Text(&'a str),
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Section {
    #[default]
    Log,
    Stdout,
    Stderr,
}

impl Section {
    pub fn read<'a>(&mut self, line: &'a str) -> Line<'a> {
        // A command's own `FATAL:` is not Chef's.
        let entry = match self {
            Self::Log => entry(line).or_else(|| {
                line.match_indices('[')
                    .find_map(|(at, _)| timed_entry(&line[at..]))
            }),
            _ => timed_entry(line),
        };
        if let Some(entry) = entry {
            *self = Self::Log;
            return entry;
        }
        let text = line.trim();
        match self {
            _ if text.starts_with("---- Begin output of ") => *self = Self::Stdout,
            _ if text.starts_with("---- End output of ") => *self = Self::Log,
            Self::Log => return Line::Text(text),
            Self::Stderr => return Line::Stderr(text),
            Self::Stdout => match text.strip_prefix("STDERR:") {
                Some(first) => {
                    *self = Self::Stderr;
                    return Line::Stderr(first.trim());
                }
                None => return Line::Stdout(text.strip_prefix("STDOUT:").unwrap_or(text).trim()),
            },
        }
        Line::Text("")
    }
}

/// When the line's entry was logged.
pub fn time(line: &str) -> Option<Timestamp> {
    let mut bracketed = line
        .split('[')
        .filter_map(|part| Some(part.split_once(']')?.0));
    bracketed
        .find_map(|text| DateTime::parse_from_rfc3339(text).ok())
        .map(|time| time.to_utc().into())
}

fn timed_entry(text: &str) -> Option<Line<'_>> {
    let text = text.strip_prefix('[')?;
    let end = text.bytes().take(40).position(|byte| byte == b']')?;
    DateTime::parse_from_rfc3339(&text[..end]).ok()?;
    entry(text[end + 1..].trim_start())
}

fn entry(text: &str) -> Option<Line<'_>> {
    let (severity, message) = text.split_once(':')?;
    let message = message.trim();
    match severity {
        "FATAL" => Some(Line::Fatal(message)),
        "ERROR" => Some(Line::Error(message)),
        "WARN" | "INFO" | "DEBUG" | "TRACE" => Some(Line::Note(message)),
        _ => None,
    }
}
