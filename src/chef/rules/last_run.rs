//! The last run in a piece of Chef's log, whatever its recipe.

use super::line::{Line, Section, time};
use super::{is_banner, is_run_complete, run_list};
use crate::base::time::Timestamp;

#[derive(Clone, Debug, Default)]
pub struct LastRun {
    pub started_at: Timestamp,
    pub pid: Option<i32>,
    pub run_list: String,
    pub is_complete: bool,
    pub has_failed: bool,
}

impl LastRun {
    pub fn of(text: &str) -> Option<Self> {
        let (mut section, mut last) = (Section::default(), None);
        for raw in text.lines() {
            match (section.read(raw), &mut last) {
                (Line::Note(note), _) if is_banner(note) => {
                    last = time(raw).map(|started_at| Self {
                        started_at,
                        ..Self::default()
                    });
                }
                (Line::Note(note), Some(run)) => {
                    run.is_complete |= is_run_complete(note);
                    run.pid = run
                        .pid
                        .or_else(|| note.split_once("-client pid: ")?.1.parse().ok());
                    if let Some(list) = run_list(note) {
                        list.clone_into(&mut run.run_list);
                    }
                }
                (Line::Fatal(_), Some(run)) => run.has_failed = true,
                _ => {}
            }
        }
        last
    }
}
