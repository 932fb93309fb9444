//! A node's name, which is also its report's file name.

use std::cmp::Ordering;
use std::str::FromStr;

use derive_more::Display;
use serde::{Deserialize, Serialize};

use crate::sys::text::shorten;

/// Leaves room in a 255-byte file name for the suffixes of a report and its temporary file.
pub const MAX_BYTES: usize = 240;

/// Safe as a file name and inside a host list. Names sort naturally: `n2` before `n10`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, Display)]
#[serde(try_from = "String")]
pub struct NodeName(String);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{0:?} is not a node name: use up to {MAX_BYTES} letters, digits, '-', '_' and '.', with no leading '.'"
)]
pub struct NotANodeName(String);

impl Default for NodeName {
    fn default() -> Self {
        Self("unnamed".to_owned())
    }
}

impl NodeName {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for NodeName {
    type Error = NotANodeName;

    fn try_from(name: String) -> Result<Self, NotANodeName> {
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
        if (1..=MAX_BYTES).contains(&name.len())
            && !name.starts_with('.')
            && name.bytes().all(allowed)
        {
            Ok(Self(name))
        } else {
            Err(NotANodeName(shorten(&name, 80)))
        }
    }
}

impl FromStr for NodeName {
    type Err = NotANodeName;

    fn from_str(name: &str) -> Result<Self, NotANodeName> {
        name.to_owned().try_into()
    }
}

/// Each run of digits or of other bytes, keyed so that numbers of any length compare by value.
fn natural_key(name: &str) -> impl Iterator<Item = (Option<usize>, &[u8])> {
    let runs = (name.as_bytes()).chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    runs.map(|run| {
        if !run.first().is_some_and(u8::is_ascii_digit) {
            return (None, run);
        }
        let significant = &run[run.iter().take_while(|&&digit| digit == b'0').count()..];
        (Some(significant.len()), significant)
    })
}

impl Ord for NodeName {
    fn cmp(&self, other: &Self) -> Ordering {
        // A fleet's names share long prefixes, so the comparison starts at the run in which they differ.
        let (a, b) = (self.0.as_bytes(), other.0.as_bytes());
        let common = a.iter().zip(b).take_while(|(a, b)| a == b).count();
        let is_digit = |at: usize| a[at].is_ascii_digit();
        let start = (1..common)
            .rfind(|&at| is_digit(at) != is_digit(at - 1))
            .unwrap_or(0);
        let natural = natural_key(&self.0[start..]).cmp(natural_key(&other.0[start..]));
        natural.then_with(|| self.0.cmp(&other.0))
    }
}

impl PartialOrd for NodeName {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_leave_its_directory() {
        for name in ["", "..", "../x", "a/b", ".hidden", "a b", "a\n", "a[1]"] {
            assert!(name.parse::<NodeName>().is_err(), "{name:?}");
        }
    }

    #[test]
    fn names_sort_naturally() {
        let sorted = ["a", "a01", "a1", "a2", "a10", "a10-2", "a10-11", "b1"];
        let mut names: Vec<NodeName> = sorted.iter().rev().map(|n| n.parse().unwrap()).collect();
        names.sort();
        assert_eq!(
            names.iter().map(NodeName::as_str).collect::<Vec<_>>(),
            sorted
        );
    }
}
