//! Turns one of Chef's error messages into one line: the innermost resource, and what went wrong.

use std::collections::VecDeque;

use crate::chef::line::Line;
use crate::sys::text::shorten;

const MAX_CAUSE_BYTES: usize = 512;
/// Of a command's output, this many last lines are kept, and this many that sound like errors.
const KEPT_LINES: usize = 6;
const ERROR_WORDS: [&str; 10] = [
    "error",
    "fail",
    "denied",
    "cannot",
    "not ",
    "no such",
    "refused",
    "timed out",
    "unable",
    "fatal",
];

/// An error message with the lines that follow it, in bounded memory.
#[derive(Clone, Default)]
pub struct Message {
    text: String,
    stdout: Output,
    stderr: Output,
    lists_failures: bool,
    /// The second of several failures has begun. Those after the first are mostly its effects.
    past_first_failure: bool,
}

#[derive(Clone, Default)]
struct Output {
    last: VecDeque<String>,
    errors: Vec<String>,
    is_cut: bool,
    is_traceback: bool,
}

impl Message {
    /// `None` for a message that only says where the stack trace is, or that the run failed.
    pub fn begin(text: &str) -> Option<Self> {
        let says_nothing = [
            "Stacktrace dumped to",
            "stacktrace.out",
            "ChildConvergeError",
            "xception handlers",
        ];
        let is_cause = text.contains(char::is_alphanumeric)
            && !says_nothing.iter().any(|words| text.contains(words));
        is_cause.then(|| Self {
            text: text.to_owned(),
            ..Self::default()
        })
    }

    pub fn continue_with(&mut self, line: Line) {
        match line {
            _ if self.past_first_failure => {}
            Line::Stdout(text) => self.stdout.add(text),
            Line::Stderr(text) => self.stderr.add(text),
            Line::Text(text) if text.starts_with("* ") && text.contains(" occurred in ") => {
                self.past_first_failure = self.lists_failures;
                if !self.lists_failures && self.text.contains("MultipleFailures") {
                    self.lists_failures = true;
                    self.text = text
                        .split_once(": ")
                        .map_or(text, |(_, failure)| failure)
                        .to_owned();
                }
            }
            _ => {}
        }
    }

    pub fn names_a_resource(&self) -> bool {
        self.text.contains(" had an error: ")
    }

    /// Chef's local server answers with a bare status, and only the formatter explains it.
    pub fn is_http_status(&self) -> bool {
        self.text.starts_with("Net::HTTP")
    }

    pub fn cause(&self) -> String {
        let mut parts = self.text.rsplit(" had an error: ");
        let error = parts.next().unwrap_or_default();
        // An `only_if` or `not_if` runs as a resource of its own, with a name that says nothing.
        let resource = parts
            .find(|part| !part.contains("[Guard resource]"))
            .map(|part| {
                let part = without_class(part);
                part.rfind("] (").map_or(part, |end| &part[..=end])
            });
        let status = error
            .split_once("but received ")
            .map(|(_, status)| status.trim_matches('\''));
        let output = || self.stderr.essence().or_else(|| self.stdout.essence());
        let error = match (status, resource) {
            (Some(status), _) => {
                output().unwrap_or_else(|| format!("its command exited with status {status}"))
            }
            // What a command printed before it hung says nothing of why it did.
            _ if error.contains("CommandTimeout") => {
                without_class(error).trim_end_matches(':').to_owned()
            }
            (None, Some(_)) => output().unwrap_or_else(|| without_class(error).to_owned()),
            (None, None) => output().unwrap_or_else(|| error.to_owned()),
        };
        let named = resource.map(|resource| format!("{}: {error}", shorten(resource, 160)));
        shorten(&named.unwrap_or(error), MAX_CAUSE_BYTES)
    }
}

/// Drops a Ruby exception's class, as in `Errno::EROFS: Read-only file system`.
fn without_class(text: &str) -> &str {
    let is_class = |word: &str| {
        word.starts_with(char::is_uppercase)
            && word.chars().all(|c| c.is_alphanumeric() || c == ':')
    };
    match text.split_once(": ") {
        Some((class, rest)) if is_class(class) => rest,
        _ => text,
    }
}

impl Output {
    fn add(&mut self, line: &str) {
        // A shell's trace is not the command's own word.
        if !line.contains(char::is_alphanumeric) || line.starts_with('+') {
            return;
        }
        // Nor is a shell's complaint about the locale that Chef sets.
        if line.contains("warning: setlocale") {
            return;
        }
        let (line, lowercase) = (shorten(line, MAX_CAUSE_BYTES), line.to_lowercase());
        self.is_traceback |= line.contains("Traceback (most recent call last)");
        if !lowercase.contains("warning")
            && ERROR_WORDS.iter().any(|word| lowercase.contains(word))
            && !self.errors.contains(&line)
        {
            self.errors.truncate(KEPT_LINES - 1);
            self.errors.push(line.clone());
        }
        if self.last.len() == KEPT_LINES {
            self.last.pop_front();
            self.is_cut = true;
        }
        self.last.push_back(line);
    }

    fn essence(&self) -> Option<String> {
        let last = self.last.back()?;
        let whole = Vec::from(self.last.clone()).join("; ");
        if self.is_traceback {
            return Some(last.clone());
        }
        if !self.is_cut && whole.len() <= MAX_CAUSE_BYTES / 2 {
            return Some(whole);
        }
        Some(if self.errors.is_empty() {
            last.clone()
        } else {
            self.errors.join("; ")
        })
    }
}
