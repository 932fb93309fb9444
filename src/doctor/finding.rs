//! The result of one of `doctor`'s checks.

use std::fmt::Display;
use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::common::context::Context;
use crate::sys::worker;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Grade {
    Ok,
    Warning,
    Failed,
}

#[derive(Serialize, Deserialize)]
pub struct Finding {
    pub result: Grade,
    pub detail: String,
    pub remedy: String,
}

pub type Findings = Vec<(&'static str, Finding)>;

pub fn ok(detail: impl Display) -> Finding {
    Finding {
        result: Grade::Ok,
        detail: detail.to_string(),
        remedy: String::new(),
    }
}

pub fn warning(detail: impl Display, remedy: impl Display) -> Finding {
    Finding {
        result: Grade::Warning,
        detail: detail.to_string(),
        remedy: remedy.to_string(),
    }
}

pub fn failed(detail: impl Display, remedy: impl Display) -> Finding {
    Finding {
        result: Grade::Failed,
        ..warning(detail, remedy)
    }
}

/// Makes a `check` of a `path` that may hang. If it does, or cannot be looked at, the check fails with `remedy`.
pub fn in_worker(
    cx: &Context,
    path: &Path,
    remedy: &str,
    check: impl FnOnce() -> io::Result<Finding>,
) -> Finding {
    let finding = worker::run(cx.limit(path), check);
    finding.unwrap_or_else(|error| failed(format_args!("{}: {error}", path.display()), remedy))
}
