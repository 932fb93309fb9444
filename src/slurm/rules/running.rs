//! Whether a job still runs, and whether a new one may start.

use std::time::Duration;

use crate::base::time::Timestamp;
use crate::base::version::Version;
use crate::report::rules::{HeldBy, State, Status};
use crate::tick::rules::decision::Facts;

pub type JobId = u64;

/// The period of `units/during-jobs.conf`.
pub const SAFETY_TICK_EVERY: Duration = Duration::from_mins(30);

/// From a title such as `slurmstepd: [123.batch]`.
pub fn of_step(title: &str) -> Option<JobId> {
    title.split_once('[')?.1.split_once('.')?.0.parse().ok()
}

/// `None` while it is in doubt. A job has no process on a node between its steps, so the lack of one
/// proves nothing. `in_slurm` is `None` if Slurm could not be asked.
pub fn is_running(
    job: JobId,
    with_steps: &[JobId],
    in_slurm: Option<&[JobId]>,
    unconfirmed_for: Duration,
) -> Option<bool> {
    match in_slurm {
        _ if with_steps.contains(&job) => Some(true),
        Some(running) => Some(running.contains(&job)),
        // An outage of Slurm must not keep a node from its updates for ever.
        None => (unconfirmed_for > SAFETY_TICK_EVERY * 2).then_some(false),
    }
}

/// What a prolog finds.
#[derive(Debug, PartialEq, Eq)]
pub enum Readiness {
    Ready,
    /// Its first update only refreshes a record, so a job need not wait for that, or suffer for it.
    BootedWithIt,
    Held,
    /// The trigger cannot be read.
    Unknown,
    Applying,
    Behind,
    Failed {
        is_retry_due: bool,
    },
}

impl Readiness {
    /// `in_dna` is the version in this node's dna.json.
    pub fn of(view: &Status, facts: &Facts, in_dna: Option<&Version>, now: Timestamp) -> Self {
        if view.state == State::Unknown {
            return Self::Unknown;
        }
        let Some(target) = &view.target_version else {
            return Self::Ready;
        };
        match view.state {
            State::UpToDate => Self::Ready,
            _ if facts.booted_with(in_dna) == Some(target) => Self::BootedWithIt,
            _ if facts.jobs_running
                || facts.pause_at(now).is_some()
                || view.held_by == Some(HeldBy::Rollout) =>
            {
                Self::Held
            }
            State::Applying => Self::Applying,
            State::Failed => Self::Failed {
                is_retry_due: facts
                    .attempt_at(target)
                    .is_some_and(|it| it.held_until(now).is_none()),
            },
            _ => Self::Behind,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_is_in_doubt_for_an_hour_at_most() {
        let after = |minutes, with_steps: &[JobId], in_slurm| {
            is_running(7, with_steps, in_slurm, Duration::from_mins(minutes))
        };
        assert_eq!(
            after(999, &[of_step("slurmstepd: [7.batch]").unwrap()], None),
            Some(true)
        );
        assert_eq!(
            (after(0, &[8], Some(&[7])), after(0, &[8], Some(&[8]))),
            (Some(true), Some(false))
        );
        assert_eq!(
            (after(60, &[], None), after(61, &[], None)),
            (None, Some(false))
        );
    }
}
