//! `fleet wait`.

use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use super::{Survey, render};
use crate::base::time::spoken;
use crate::commands::output;
use crate::error::{Exit, Result};
use crate::policy::fleet::Fleet;

const LOOK_EVERY: Duration = Duration::from_millis(500);

pub fn run(mut survey: Survey, timeout: Duration, json: bool) -> Result<Exit> {
    if !survey.settings.cluster_readiness_check_enabled {
        return skip(json);
    }
    let deadline = Instant::now() + timeout;
    let mut progress = Progress::new(json);
    let fleet = loop {
        let started = Instant::now();
        let fleet = survey.look()?;
        let left = deadline.saturating_duration_since(Instant::now());
        if fleet.converged() || left.is_zero() {
            break fleet;
        }
        progress.show(&fleet)?;
        // A large fleet is looked at less often, to leave the file server to the updating nodes.
        std::thread::sleep(LOOK_EVERY.max(started.elapsed() * 2).min(left));
    };
    drop(progress);
    if !fleet.converged() {
        output::note(format_args!("Timed out after {}.", spoken(timeout)));
    }
    super::conclude(&survey, &fleet, json)
}

fn skip(json: bool) -> Result<Exit> {
    let message = "The wait is skipped, because cluster_readiness_check_enabled is false.";
    if json {
        output::note(message);
        output::json(&serde_json::json!({
            "format": 1, "version": null, "converged": false, "skipped": true, "nodes": []
        }))?;
    } else {
        output::line(message)?;
    }
    Ok(Exit::Success)
}

enum Progress {
    Bar(ProgressBar),
    Lines {
        last: String,
        keep_stdout_clean: bool,
    },
}

impl Progress {
    fn new(json: bool) -> Self {
        let target = if json {
            ProgressDrawTarget::stderr()
        } else {
            ProgressDrawTarget::stdout()
        };
        let on_terminal = if json {
            io::stderr().is_terminal()
        } else {
            io::stdout().is_terminal()
        };
        if !on_terminal || target.is_hidden() {
            return Self::Lines {
                last: String::new(),
                keep_stdout_clean: json,
            };
        }
        let style = ProgressStyle::with_template("[{bar:24}] {pos}/{len} {elapsed} {wide_msg}");
        let style = style
            .unwrap_or_else(|_| ProgressStyle::default_bar())
            .progress_chars("=> ");
        // No steady tick: that would be a thread, in a process that forks.
        let bar = ProgressBar::with_draw_target(None, target).with_style(style);
        Self::Bar(bar.with_finish(indicatif::ProgressFinish::AndClear))
    }

    fn show(&mut self, fleet: &Fleet) -> Result<()> {
        let summary = render::summary(fleet);
        match self {
            Self::Bar(bar) => {
                bar.set_length(fleet.expected().max(1) as u64);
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
