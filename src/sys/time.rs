//! Wall-clock instants. They come from files, so no arithmetic on them may overflow.

use std::fmt;
use std::time::Duration;

use chrono::{DateTime, SecondsFormat, SubsecRound, TimeDelta, Utc};
use derive_more::Display;
use serde::{Deserialize, Serialize, Serializer};

/// A UTC instant, to the millisecond.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Display)]
#[display("{}", _0.to_rfc3339_opts(SecondsFormat::Secs, true))]
pub struct Timestamp(DateTime<Utc>);

impl Timestamp {
    pub fn plus(self, duration: Duration) -> Self {
        let delta = TimeDelta::from_std(duration).unwrap_or(TimeDelta::MAX);
        let sum = self.0.checked_add_signed(delta);
        sum.unwrap_or(DateTime::<Utc>::MAX_UTC).into()
    }

    pub fn minus(self, duration: Duration) -> Self {
        let delta = TimeDelta::from_std(duration).unwrap_or(TimeDelta::MAX);
        self.0.checked_sub_signed(delta).unwrap_or_default().into()
    }

    /// Zero if `earlier` is in fact later.
    pub fn since(self, earlier: Self) -> Duration {
        (self.0 - earlier.0).to_std().unwrap_or_default()
    }

    pub fn utc(self) -> DateTime<Utc> {
        self.0
    }
}

impl From<DateTime<Utc>> for Timestamp {
    fn from(time: DateTime<Utc>) -> Self {
        Self(time.trunc_subsecs(3))
    }
}

impl Serialize for Timestamp {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.0.to_rfc3339_opts(SecondsFormat::Millis, true))
    }
}

/// `20s`, `1m 30s`.
pub fn format_duration(duration: Duration) -> impl fmt::Display {
    humantime::format_duration(duration)
}

pub fn format_seconds(duration: Duration) -> impl fmt::Display {
    format_duration(Duration::from_secs(duration.as_secs()))
}
