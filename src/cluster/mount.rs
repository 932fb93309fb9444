//! The status of one shared directory on one node, as reports and commands give it.

use anstyle::Style;
use derive_more::Display;
use serde::{Deserialize, Serialize};

use crate::common::output;
use crate::sys::text::shorten;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display)]
#[serde(rename_all = "lowercase")]
#[display(rename_all = "lowercase")]
pub enum MountStatus {
    Ok,
    Ignored,
    Missing,
    Wrong,
    Fstab,
    Extra,
    Hung,
    /// From a later release.
    #[serde(other)]
    Unknown,
}

/// A directory's status, as reports and commands give it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, Display)]
#[display("{directory} ({filesystem}): {}", detail.clone().unwrap_or(status.to_string()))]
pub struct Mount {
    pub directory: String,
    pub filesystem: String,
    pub status: MountStatus,
    pub detail: Option<String>,
}

impl MountStatus {
    pub fn style(self) -> Style {
        if self.is_fine() {
            output::GOOD
        } else {
            output::BAD
        }
    }
    pub fn is_fine(self) -> bool {
        matches!(self, Self::Ok | Self::Ignored)
    }

    /// A job would not find its files.
    pub fn is_serious(self) -> bool {
        matches!(self, Self::Missing | Self::Wrong)
    }
}

/// The mounts that are not fine, in one line.
pub fn problems<'a>(mounts: impl IntoIterator<Item = &'a Mount>) -> Option<String> {
    let wrong = mounts.into_iter().filter(|mount| !mount.status.is_fine());
    let texts: Vec<_> = wrong.map(Mount::to_string).collect();
    (!texts.is_empty()).then(|| shorten(&texts.join("; "), 500))
}
