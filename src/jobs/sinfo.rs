//! What a `slurmstepd` and `sinfo` say of a node's jobs, and how long an answer holds.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::sys::time::Timestamp;

pub type JobId = u64;

/// Doubt counts as a running job for this long, so that no outage keeps a node from its updates for ever.
pub const LONGEST_DOUBT: Duration = Duration::from_hours(1);
/// For this long, a command that asks nobody goes by the last answer.
const ANSWER_HOLDS: Duration = Duration::from_mins(5);

/// From a title such as `slurmstepd: [123.batch]`. With cgroup v2, `slurmstepd infinity` is always there.
pub fn of_step(title: &str) -> Option<JobId> {
    title
        .strip_prefix("slurmstepd: [")?
        .split_once('.')?
        .0
        .parse()
        .ok()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    InUse,
    Idle,
}

impl Answer {
    /// From `sinfo -O CPUsState,StateComplete`: a line such as `2/6/0/8 mixed+cloud` for each partition.
    pub fn parse(text: &str) -> Option<Self> {
        let allocated: u64 = text.trim_start().split_once('/')?.0.parse().ok()?;
        // The count can lag behind a job that has just begun.
        let text = text.to_lowercase();
        let is_in_use = allocated > 0
            || ["allocated", "mixed", "completing"]
                .iter()
                .any(|state| text.contains(state));
        Some(if is_in_use { Self::InUse } else { Self::Idle })
    }
}

/// Slurm's last answer, if it was a yes or an error.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Asked {
    pub at: Timestamp,
    pub failing_since: Option<Timestamp>,
}

impl Asked {
    /// What to remember of an `answer`, which is `None` if Slurm gave none.
    pub fn after(last: Option<&Self>, answer: Option<Answer>, now: Timestamp) -> Option<Self> {
        // An outage that was last seen long ago is another one.
        let outage = last.filter(|last| last.at <= now && now.since(last.at) <= LONGEST_DOUBT);
        let failing_since = match answer {
            Some(Answer::Idle) => return None,
            Some(Answer::InUse) => None,
            None => outage.and_then(|outage| outage.failing_since).or(Some(now)),
        };
        Some(Self {
            at: now,
            failing_since,
        })
    }

    pub fn is_recent(&self, now: Timestamp) -> bool {
        self.at <= now && now.since(self.at) < ANSWER_HOLDS
    }

    pub fn means_a_job(&self, now: Timestamp) -> bool {
        self.failing_since
            .is_none_or(|since| now.since(since) < LONGEST_DOUBT)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn minute(number: u64) -> Timestamp {
        Timestamp::default().plus(Duration::from_mins(number))
    }

    #[test]
    fn titles_and_answers_are_read_as_slurm_gives_them() {
        assert_eq!(of_step("slurmstepd: [7.batch]"), Some(7));
        assert_eq!(of_step("/opt/slurm/sbin/slurmstepd infinity"), None);
        assert_eq!(of_step("grep slurmstepd: [7.0]"), None);
        for (text, answer) in [
            (
                "0/8/0/8             idle+cloud          \n",
                Some(Answer::Idle),
            ),
            (
                "1/7/0/8             mixed+cloud+drain   \n",
                Some(Answer::InUse),
            ),
            (
                "0/8/0/8             idle+cloud+completing\n",
                Some(Answer::InUse),
            ),
            (
                "0/8/0/8             allocated           \n",
                Some(Answer::InUse),
            ),
            ("", None),
            ("sinfo: error", None),
        ] {
            assert_eq!(Answer::parse(text), answer, "{text}");
        }
    }

    #[test]
    fn an_outage_counts_as_a_job_for_an_hour_and_a_later_one_afresh() {
        let fail = |last: Option<&Asked>, at| Asked::after(last, None, minute(at)).unwrap();
        let second = fail(Some(&fail(None, 10)), 69);
        let third = fail(Some(&second), 74);
        assert!(second.means_a_job(minute(69)) && !third.means_a_job(minute(74)));
        assert!(fail(Some(&third), 999).means_a_job(minute(999)));
    }
}
