//! Which copy of a `restore_before_retry` file an attempt must start from.
//!
//! It is for an action that overwrites a file and then acts on the difference. Left alone, a retry
//! would find no difference, do nothing and succeed.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::common::json::Format;
use crate::common::version::Version;
use crate::update::facts::Facts;

/// Each file's content, or `None` where it is absent.
pub type Copies<C> = BTreeMap<PathBuf, Option<C>>;

/// One document, so that the copies and the version that they belong to change together.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SavedFiles<C> {
    format: Format,
    /// The version that `base` describes. It is ahead of the applied version when Chef succeeded
    /// and a later step failed.
    base_version: Option<Version>,
    last_tried: Option<Version>,
    /// From before the first attempt since the last success.
    base: Copies<C>,
    /// The latest that an attempt at another version left different from `base`.
    dirty: Copies<C>,
}

impl<C: Clone + PartialEq> SavedFiles<C> {
    /// No copies: the files on disk describe the mounts, and both belong to `version`.
    pub fn settled(version: Option<Version>) -> Self {
        Self {
            format: Format,
            base_version: version,
            last_tried: None,
            base: Copies::new(),
            dirty: Copies::new(),
        }
    }

    /// What an attempt goes on from. A finished checkpoint ends the need for any `stored` copies,
    /// also when it was the stock script that finished it.
    pub fn resume(stored: Option<Self>, facts: &Facts, booted_with: Option<&Version>) -> Self {
        match stored {
            Some(stored) if facts.finished_version().is_none() => stored,
            _ => Self::settled(facts.applied_version().or(booted_with).cloned()),
        }
    }

    /// The copies of one file, the older first.
    pub fn copies_of(mut self, path: &Path) -> impl Iterator<Item = C> + use<C> {
        [self.base.remove(path), self.dirty.remove(path)]
            .into_iter()
            .flatten()
            .flatten()
    }

    /// Takes note of the `current` files, and returns those to restore before trying `target`.
    /// The caller must store `self` before it restores them.
    pub fn prepare(&mut self, target: &Version, current: Copies<C>) -> Copies<C> {
        let left_by_another_version = self.last_tried != self.base_version;
        let is_rollback = self.base_version.as_ref() == Some(target);
        self.last_tried = Some(target.clone());

        let mut restore = Copies::new();
        for (path, content) in current {
            let base = (self.base.entry(path.clone())).or_insert_with(|| content.clone());
            if left_by_another_version && content != *base {
                self.dirty.insert(path.clone(), content.clone());
            }
            let wanted = match self.dirty.get(&path) {
                Some(dirty) if is_rollback => dirty,
                _ => base,
            };
            if *wanted != content {
                restore.insert(path, wanted.clone());
            }
        }
        restore
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn restored(saved: &mut SavedFiles<char>, target: &str, current: char) -> Option<char> {
        let current = Copies::from([(PathBuf::from("mapping"), Some(current))]);
        let restore = saved.prepare(&target.parse().unwrap(), current);
        restore.into_values().next().flatten()
    }

    fn settled(version: &str) -> SavedFiles<char> {
        SavedFiles::settled(version.parse().ok())
    }

    #[test]
    fn a_retry_starts_from_base_and_a_rollback_from_dirty() {
        let mut saved = settled("v1");
        assert_eq!(restored(&mut saved, "v2", 'a'), None);
        assert_eq!(restored(&mut saved, "v2", 'b'), Some('a'));
        assert_eq!(restored(&mut saved, "v1", 'a'), Some('b'));
        assert_eq!(restored(&mut saved, "v1", 'a'), Some('b'));
    }

    #[test]
    fn a_failed_rerun_of_the_applied_version_is_no_rollback() {
        let mut saved = settled("v1");
        assert_eq!(restored(&mut saved, "v1", 'a'), None);
        assert_eq!(restored(&mut saved, "v1", 'b'), Some('a'));
    }
}
