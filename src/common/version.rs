//! A version, as the trigger and the checkpoint hold it.

use std::str::FromStr;

use derive_more::Display;
use serde::{Deserialize, Serialize};

use crate::sys::text::BYTE_ORDER_MARK;

/// S3's limit for a version id.
const MAX_BYTES: usize = 1024;
/// Reading a trigger or a checkpoint stops here.
pub const MAX_FILE_BYTES: u64 = 64 * 1024;

/// Opaque text: one trimmed line without control characters.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display)]
#[serde(try_from = "String")]
pub struct Version(String);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum NotAVersion {
    #[error("it is empty")]
    Empty,
    #[error("it is not UTF-8 text")]
    NotUtf8,
    #[error("it has more than one line")]
    SeveralLines,
    #[error("it has a control character")]
    ControlCharacter,
    #[error("it is longer than {MAX_BYTES} bytes")]
    TooLong,
}

impl Version {
    /// `None` for a blank file.
    pub fn from_file(bytes: &[u8]) -> Result<Option<Self>, NotAVersion> {
        let text = str::from_utf8(bytes).map_err(|_| NotAVersion::NotUtf8)?;
        match text.parse() {
            Err(NotAVersion::Empty) => Ok(None),
            parsed => parsed.map(Some),
        }
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Version {
    type Err = NotAVersion;

    fn from_str(text: &str) -> Result<Self, NotAVersion> {
        let text = text.trim_matches(|c: char| c.is_whitespace() || c == BYTE_ORDER_MARK);
        if text.is_empty() {
            Err(NotAVersion::Empty)
        } else if text.len() > MAX_BYTES {
            Err(NotAVersion::TooLong)
        } else if text.contains('\n') {
            Err(NotAVersion::SeveralLines)
        } else if text.contains(char::is_control) {
            Err(NotAVersion::ControlCharacter)
        } else {
            Ok(Self(text.to_owned()))
        }
    }
}

impl TryFrom<String> for Version {
    type Error = NotAVersion;

    fn try_from(text: String) -> Result<Self, NotAVersion> {
        text.parse()
    }
}

/// The version's text, or nothing.
pub fn or_empty(version: Option<&Version>) -> &str {
    version.map_or("", Version::as_str)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_survives_its_own_checkpoint() {
        for text in ["v1", "a b", "\u{feff} \u{feff}v1\u{a0}", "$(x)", "é"] {
            let version: Version = text.parse().unwrap();
            let reread = Version::from_file(format!("{version}\n").as_bytes());
            assert_eq!(reread, Ok(Some(version)));
        }
    }

    #[test]
    fn the_limit_is_1024_bytes() {
        assert!("x".repeat(1024).parse::<Version>().is_ok());
        let too_long = "x".repeat(1025).parse::<Version>();
        assert_eq!(too_long, Err(NotAVersion::TooLong));
    }
}
