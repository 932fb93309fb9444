//! Durations as users write them: seconds, or a number with a unit.

use std::str::FromStr;
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;

use crate::sys::text::shorten;

/// Ten years: far past any use, and far short of overflowing a clock.
const LONGEST: Duration = Duration::from_hours(24 * 3650);

pub fn parse(text: &str) -> Result<Duration, String> {
    let text = text.trim();
    let duration = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(&text.to_lowercase()).ok(),
    };
    match duration {
        Some(duration) if duration <= LONGEST => Ok(duration),
        Some(_) => Err(format!("{:?} is longer than ten years", shorten(text, 36))),
        None => Err(format!(
            "{:?} is not a duration such as 20, 500ms, 20s, 30m or 2h",
            shorten(text, 36)
        )),
    }
}

/// A duration above zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "Value")]
pub struct Timeout(pub Duration);

impl FromStr for Timeout {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match parse(text)? {
            Duration::ZERO => Err("it must be more than zero".to_owned()),
            duration => Ok(Self(duration)),
        }
    }
}

impl TryFrom<Value> for Timeout {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        match value {
            Value::String(text) => text.parse(),
            Value::Number(seconds) => seconds.to_string().parse(),
            _ => Err("expected a number of seconds, or a string such as \"20s\"".to_owned()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_seconds_and_units_are_honoured() {
        let cases = [
            ("20", 20_000),
            ("0.5", 500),
            ("500ms", 500),
            ("30m", 1_800_000),
            ("2h", 7_200_000),
        ];
        for (text, milliseconds) in cases {
            assert_eq!(
                text.parse(),
                Ok(Timeout(Duration::from_millis(milliseconds)))
            );
        }
    }

    #[test]
    fn nonsense_zero_and_eternity_are_refused() {
        for text in [
            "",
            "soon",
            "-1",
            "0",
            "0s",
            "NaN",
            "inf",
            "1e300",
            "99999999999h",
        ] {
            assert!(text.parse::<Timeout>().is_err(), "{text}");
        }
    }
}
