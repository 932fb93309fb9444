//! What the commands other than `check` print.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::sync::{Mutex, OnceLock};

use anstyle::{AnsiColor, Style};
use serde::Serialize;

use crate::common::context::Context;
use crate::common::error::{Error, Result};
use crate::common::log::Log;
use crate::sys::sensitive;
use crate::sys::stream::Lossy;
use crate::sys::text::{escape, escape_json};

pub const GOOD: Style = AnsiColor::Green.on_default();
pub const WAITING: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default().bold();

static LOSSY_STDOUT: OnceLock<Mutex<Lossy<io::Stdout>>> = OnceLock::new();

/// From now on, lines that nobody reads are dropped.
pub fn never_wait_for_a_reader() {
    LOSSY_STDOUT.get_or_init(|| Mutex::new(Lossy::new(io::stdout())));
}

/// Prints lines in which all outside text is escaped. Styles are dropped unless stdout is a
/// terminal and NO_COLOR is unset.
pub fn lines(text: &str) -> Result<()> {
    if let Some(Ok(mut stdout)) = LOSSY_STDOUT.get().map(Mutex::lock) {
        stdout.write(anstream::adapter::strip_str(text).to_string().as_bytes());
        return Ok(());
    }
    write(anstream::stdout().lock(), text)
}

pub fn line(message: impl Display) -> Result<()> {
    lines(&format!("{}\n", escape(&message.to_string())))
}

pub fn json(value: &impl Serialize) -> Result<()> {
    let text = sensitive::show(|| serde_json::to_string_pretty(value))
        .map_err(|error| Error::Output(error.into()))?;
    write(io::stdout().lock(), &(escape_json(text) + "\n"))
}

/// Prints a change that an admin made, and appends it to the log.
pub fn announce(cx: &Context, message: impl Display) -> Result<()> {
    // A rollout's driver runs for hours, so the file is opened anew in case it has been rotated.
    Log::open(Some(&cx.settings.log_file), false).info(&message);
    line(message)
}

pub fn note(message: impl Display) {
    let _ = writeln!(
        io::stderr(),
        "{}",
        escape(&sensitive::show(|| message.to_string()))
    );
}

pub fn warn(message: impl Display) {
    note(format_args!("warning: {message}"));
}

pub fn complain(error: &Error) {
    note(format_args!("error: {error}"));
}

fn write(mut stream: impl Write, text: &str) -> Result<()> {
    match stream
        .write_all(text.as_bytes())
        .and_then(|()| stream.flush())
    {
        // A reader such as `head` that closes the pipe early is no error.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.map_err(Error::Output),
    }
}
