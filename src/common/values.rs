//! The kinds of value that a flag or the config file can give a setting.

use std::path::PathBuf;

use derive_more::Display;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::common::paths;
use crate::sys::text::shorten;

/// A path from the user, made absolute, because the action runs in another directory.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct UserPath(pub PathBuf);

impl std::str::FromStr for UserPath {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.is_empty() || text.contains('\0') || text.len() >= nix::libc::PATH_MAX as usize {
            return Err(format!("{:?} is not a path", shorten(text, 80)));
        }
        std::path::absolute(text)
            .map(Self)
            .map_err(|error| error.to_string())
    }
}

impl TryFrom<String> for UserPath {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase", try_from = "String")]
pub enum DuringJobs {
    #[default]
    Update,
    Wait,
}

impl TryFrom<String> for DuringJobs {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match text.to_lowercase().as_str() {
            "update" => Ok(Self::Update),
            "wait" => Ok(Self::Wait),
            _ => Err(format!(
                "unknown variant `{text}`, expected `update` or `wait`"
            )),
        }
    }
}

#[derive(Clone, Debug, Deserialize, Display)]
#[serde(try_from = "serde_json::Value")]
pub enum Action {
    #[display("{}", _0.display())]
    Program(PathBuf, Vec<String>),
    #[display("builtin")]
    Builtin,
}

impl Action {
    pub fn is_parallelclusters(&self) -> bool {
        match self {
            Self::Program(program, _) => paths::is_stock_action(program),
            Self::Builtin => true,
        }
    }
}

impl std::str::FromStr for Action {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            _ if text.eq_ignore_ascii_case("builtin") => Ok(Self::Builtin),
            path => Ok(Self::Program(path.parse::<UserPath>()?.0, Vec::new())),
        }
    }
}

impl TryFrom<Value> for Action {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        if let Value::String(text) = value {
            return text.parse();
        }
        let argv: Vec<String> = serde_json::from_value(value).unwrap_or_default();
        let Some((program, arguments)) = argv.split_first() else {
            return Err(
                "expected a path, \"builtin\", or an array of one or more strings".to_owned(),
            );
        };
        let absolute = program.parse::<UserPath>()?.0;
        // As in any argv, a name without a slash is looked up in PATH.
        let program = if program.contains('/') {
            absolute
        } else {
            program.into()
        };
        Ok(Self::Program(program, arguments.to_vec()))
    }
}
