//! The result of one of `doctor`'s checks.

use std::fmt::Display;

use serde::Serialize;

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Grade {
    Ok,
    Warning,
    Failed,
}

#[derive(Serialize)]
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
