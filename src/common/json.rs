//! What every JSON document has in common.

use serde::de::{DeserializeOwned, Error, IgnoredAny};
use serde::{Deserialize, Serialize};

use crate::sys::text::{abridge, shorten, without_bom};

/// The `"format": 1` key. A document with any other value does not parse.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "u64", into = "u64")]
pub struct Format;

impl From<Format> for u64 {
    fn from(_: Format) -> Self {
        1
    }
}

impl TryFrom<u64> for Format {
    type Error = String;

    fn try_from(number: u64) -> Result<Self, String> {
        match number {
            1 => Ok(Self),
            _ => Err(format!("format {number} is not known to this release")),
        }
    }
}

/// The JSON text in `bytes`, if it starts as an object: serde would also fill a struct from an array.
pub fn object_text(bytes: &[u8]) -> serde_json::Result<&[u8]> {
    let text = without_bom(bytes);
    match text.trim_ascii_start().first() {
        Some(b'{') => Ok(text),
        Some(_) if str::from_utf8(text).is_err() => {
            Err(Error::custom("not a JSON object in UTF-8"))
        }
        // Where the text is no JSON at all, the parser's own error says more: it has the line and column.
        Some(_) => {
            serde_json::from_slice::<IgnoredAny>(text).and(Err(Error::custom("not a JSON object")))
        }
        None => Err(Error::custom("empty, not a JSON object")),
    }
}

pub fn parse_object<T: DeserializeOwned>(bytes: &[u8]) -> serde_json::Result<T> {
    serde_json::from_slice(object_text(bytes)?).map_err(|error| {
        if error.is_data() {
            Error::custom(describe(&error))
        } else {
            error
        }
    })
}

/// The error's message, with at most 200 bytes of the value that it quotes.
pub fn describe(error: &serde_json::Error) -> String {
    let message = error.to_string();
    let (quoting, rest) = message.split_at(message.rfind(", expected ").unwrap_or(message.len()));
    abridge(quoting) + &shorten(rest, 1000)
}
