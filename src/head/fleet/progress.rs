//! What a command shows while it waits for the fleet.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use crate::common::error::Result;
use crate::common::output;
use crate::head::fleet::{Fleet, render};

pub enum Progress {
    Bar(ProgressBar),
    Lines {
        last: String,
        keep_stdout_clean: bool,
    },
}

impl Progress {
    /// With `on_stderr`, stdout is left to the result.
    pub fn new(on_stderr: bool) -> Self {
        let target = if on_stderr {
            ProgressDrawTarget::stderr()
        } else {
            ProgressDrawTarget::stdout()
        };
        if target.is_hidden() {
            return Self::lines(on_stderr);
        }
        let style = ProgressStyle::with_template("[{bar:24}] {pos}/{len} {elapsed} {wide_msg}");
        let style = style
            .unwrap_or_else(|_| ProgressStyle::default_bar())
            .progress_chars("=> ");
        // No steady tick: that would be a thread, in a process that forks.
        let bar = ProgressBar::with_draw_target(None, target).with_style(style);
        Self::Bar(bar.with_finish(indicatif::ProgressFinish::AndClear))
    }

    pub fn lines(on_stderr: bool) -> Self {
        Self::Lines {
            last: String::new(),
            keep_stdout_clean: on_stderr,
        }
    }

    pub fn show(&mut self, fleet: &Fleet) -> Result<()> {
        let summary = render::summary(fleet);
        match self {
            Self::Bar(bar) => {
                bar.set_length(fleet.size().max(1) as u64);
                bar.set_position(fleet.done() as u64);
                bar.set_message(summary);
            }
            Self::Lines { last, .. } if *last == summary => {}
            Self::Lines {
                last,
                keep_stdout_clean,
            } => {
                *last = summary;
                if *keep_stdout_clean {
                    output::note(last)
                } else {
                    output::line(last)?
                }
            }
        }
        Ok(())
    }
}

/// The pause before the next poll. A large fleet is polled less often, to leave the file server to the updating nodes.
pub fn pause_after(poll_started: Instant) -> Duration {
    Duration::from_millis(500).max(poll_started.elapsed() * 2)
}
