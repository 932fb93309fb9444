//! What one node's report proves.
//!
//! No two clocks are compared. A report's age is the file server's measure, the times that it states
//! count from its own `updated_at`, and a node's uptime is Slurm's measure.

use std::time::Duration;

use crate::cluster::status::{HEARTBEAT_EVERY, HeldBy, State, Status};
use crate::common::hold::Hold;
use crate::common::node_name::NodeName;
use crate::common::trigger::Trigger;
use crate::head::fleet::slurm_nodes::{Absence, SlurmState};
use crate::sys::sensitive::Sensitive;
use crate::sys::text::counted;
use crate::sys::time::Timestamp;

/// A live node reports within two ticks and one slow read.
pub const SILENCE_GRACE: Duration = Duration::from_mins(3);

pub struct Publish {
    pub trigger: Trigger,
    /// It is at least this old.
    pub age: Duration,
    /// During a rollout, the publish before it. A later rewrite of the same version is then the same publish.
    pub after: Option<Trigger>,
}

impl Publish {
    /// How much longer a silent node may just be one whose tick has not come yet.
    pub fn grace_left(&self) -> Duration {
        SILENCE_GRACE.saturating_sub(self.age)
    }
    /// Whether `report` is about this publish. The version is not enough, because a rollback publishes one for the second time.
    pub fn is_answered_by(&self, report: &Status) -> bool {
        let is_since = |before: &Trigger| report.trigger_modified_at > before.modified_at;
        report.target_version == self.trigger.version
            && (report.trigger_modified_at == self.trigger.modified_at
                || self.after.as_ref().is_some_and(is_since))
    }
}

/// A node's report, or why that cannot be read, and how long ago it was written.
pub type Aged<'a> = (Result<&'a Status, &'a String>, Duration);

/// One node of the fleet, as the head node sees it.
#[derive(Clone, Debug, Default)]
pub struct Member {
    /// Its report, corrected for its age.
    pub status: Status,
    /// The state in its report, if that answers this publish, even if the node has fallen silent since.
    pub answer: Option<State>,
    /// That answer says that it has failed.
    pub has_reported_failure: bool,
    /// It has had three minutes in which to speak.
    pub is_long_silent: bool,
    /// Its report is younger than two heartbeats and five minutes, or is of an action that is still running.
    pub is_fresh: bool,
    /// Slurm shows a later boot than the one that wrote its report.
    pub has_rebooted: bool,
    pub absence: Option<Absence>,
    /// Slurm or a list of nodes names it.
    pub is_named: bool,
    pub in_slurm: SlurmState,
}

impl Member {
    /// `uptime` is known only from Slurm.
    pub fn judge(
        name: &NodeName,
        report: Option<Aged>,
        publish: &Publish,
        uptime: Option<Duration>,
    ) -> Self {
        let has_had_time =
            uptime.is_none_or(|uptime| uptime >= SILENCE_GRACE) && publish.age >= SILENCE_GRACE;
        let without_report = |state, reason: &str| Self {
            status: Status {
                reason: Some(Sensitive::of(reason)),
                ..Status::bare(name.clone(), state)
            },
            is_long_silent: has_had_time,
            ..Self::default()
        };
        let (report, age) = match report {
            None => return without_report(State::Silent, "no report"),
            Some((Err(cause), age)) => {
                return Self {
                    is_fresh: age <= lifetime(None),
                    ..without_report(State::Unreadable, cause)
                };
            }
            Some((Ok(report), age)) => (report, age),
        };
        let is_current = publish.is_answered_by(report);
        // What the node's own clock shows now: its report's time, plus the report's age.
        let now = report.updated_at.unwrap_or_default().plus(age);
        let is_overdue =
            |time: Option<Timestamp>| time.is_some_and(|time| now.since(time) > SILENCE_GRACE);
        let is_busy =
            report.state == State::Applying && report.deadline.is_some_and(|end| now <= end);
        // A node that is still applying an older version needs one more tick before it can answer this publish.
        let is_quiet =
            age >= SILENCE_GRACE && report.deadline.is_none_or(|end| is_overdue(Some(end)));
        let is_in_job = report.jobs_running
            && !is_current
            && !is_busy
            && age.min(publish.age) < HEARTBEAT_EVERY + SILENCE_GRACE;
        let has_rebooted =
            uptime.is_some_and(|uptime| is_from_an_earlier_boot(report, age, uptime));
        let is_fresh = age <= lifetime(report.heartbeat_seconds) || is_busy;
        let expired;
        let silence = if !is_fresh {
            expired = format!("no report for {}", roughly(age));
            Some((expired.as_str(), true))
        } else if has_rebooted {
            Some(("no report since its last boot", true))
        } else if is_in_job {
            None
        } else if !is_current && !is_busy {
            Some(("no report since the publish", is_quiet))
        } else if is_overdue(report.deadline) {
            Some(("no report since its action's deadline", true))
        } else if is_overdue(report.next_retry_at) {
            Some(("no report since its retry was due", true))
        } else if report.state == State::Pending && report.held_by.is_none() && is_quiet {
            Some(("no report since its next tick was due", true))
        } else {
            None
        };
        let mut status = report.clone();
        if let Some((reason, _)) = silence {
            (status.state, status.has_target, status.mounts) = (State::Silent, false, None);
            (status.reason, status.cause, status.activity) =
                (Some(Sensitive::of(reason)), None, None);
        } else if is_in_job {
            (status.state, status.has_target, status.held_by) =
                (State::Pending, false, Some(HeldBy::Job));
            (status.reason, status.cause, status.failure_kind) =
                (Some(Sensitive::of(Hold::Job)), None, None);
        }
        Self {
            status,
            answer: is_current.then_some(report.state),
            has_reported_failure: is_current && report.has_failed(),
            is_long_silent: has_had_time && silence.is_some_and(|(_, is_long)| is_long),
            is_fresh,
            has_rebooted,
            ..Self::default()
        }
    }

    pub fn is(&self, state: State) -> bool {
        self.status.state == state
    }

    /// Whether it has failed at this publish, and has not fallen silent.
    pub fn has_failed(&self) -> bool {
        self.has_reported_failure && !self.is(State::Silent)
    }

    pub fn has_job(&self) -> bool {
        self.in_slurm.has_job || self.status.jobs_running
    }

    pub fn is_gone(&self) -> bool {
        self.status.state == State::Silent && self.is_long_silent
    }
}

/// How long a report is believed.
fn lifetime(heartbeat_seconds: Option<u32>) -> Duration {
    let heartbeat = heartbeat_seconds.map_or(HEARTBEAT_EVERY, |seconds| {
        Duration::from_secs(seconds.into())
    });
    heartbeat * 2 + Duration::from_mins(5)
}

/// Whole hours or days, so that nodes which fell silent together share a row.
fn roughly(age: Duration) -> String {
    match (age.as_secs() / 3600) as usize {
        hours @ ..48 => counted(hours, "hour"),
        hours => counted(hours / 24, "day"),
    }
}

fn is_from_an_earlier_boot(report: &Status, age: Duration, uptime: Duration) -> bool {
    // Slurm works out a boot time from a message that may have waited in a queue.
    const SLACK: Duration = Duration::from_mins(1);
    let writers_uptime = report
        .updated_at
        .zip(report.booted_at)
        .map(|(written, booted)| written.since(booted) + age);
    // Slurm's times are in whole seconds.
    age + Duration::from_secs(1) >= uptime
        && writers_uptime.is_none_or(|writers_uptime| writers_uptime > uptime + SLACK)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: u64) -> Timestamp {
        Timestamp::default().plus(Duration::from_secs(seconds))
    }

    fn trigger(version: &str, seconds: u64) -> Trigger {
        Trigger {
            version: version.parse().ok(),
            modified_at: Some(at(seconds).utc()),
            changed_at: None,
        }
    }

    /// Written at 5000 by its node's clock, which no other clock shares.
    fn report(state: State) -> Status {
        Status {
            target_version: "v1".parse().ok(),
            trigger_modified_at: Some(at(0).utc()),
            updated_at: Some(at(5000)),
            ..Status::bare(NodeName::default(), state)
        }
    }

    fn judged(report: &Status, trigger: Trigger, age: u64, uptime: Option<u64>) -> Member {
        let publish = Publish {
            trigger,
            age: Duration::from_hours(1),
            after: None,
        };
        Member::judge(
            &report.node,
            Some((Ok(report), Duration::from_secs(age))),
            &publish,
            uptime.map(Duration::from_secs),
        )
    }

    #[test]
    fn a_report_from_before_a_rollback_proves_nothing_but_shows_a_live_node() {
        let report = report(State::UpToDate);
        assert!(
            judged(&report, trigger("v1", 0), 3000, None)
                .status
                .has_version_and_mounts()
        );
        let stale = |age| judged(&report, trigger("v1", 50), age, None);
        assert!(
            !stale(179).status.has_version_and_mounts()
                && !stale(179).is_gone()
                && stale(180).is_gone()
        );
    }

    #[test]
    fn a_node_falls_silent_three_minutes_after_a_time_that_it_stated() {
        let failed = Status {
            next_retry_at: Some(at(5100)),
            ..report(State::Failed)
        };
        let applying = Status {
            deadline: Some(at(5100)),
            ..report(State::Applying)
        };
        for report in [&failed, &applying] {
            assert!(judged(report, trigger("v1", 0), 280, None).is(report.state));
            assert!(judged(report, trigger("v1", 0), 281, None).is_gone());
        }
        let behind = |age| judged(&applying, trigger("v2", 50), age, None);
        assert!(behind(100).is(State::Applying) && !behind(280).is_gone() && behind(281).is_gone());
    }

    #[test]
    fn a_node_in_a_job_is_pending_until_its_heartbeat_is_overdue() {
        let report = Status {
            jobs_running: true,
            ..report(State::UpToDate)
        };
        let behind = |minutes: u64| judged(&report, trigger("v2", 50), minutes * 60, None);
        assert!(
            behind(32).is(State::Pending)
                && behind(32).status.held_by == Some(HeldBy::Job)
                && behind(33).is_gone()
        );
    }

    #[test]
    fn a_report_from_an_earlier_boot_proves_nothing() {
        for booted_at in [Some(at(1000)), None] {
            let report = Status {
                booted_at,
                ..report(State::UpToDate)
            };
            assert!(
                judged(&report, trigger("v1", 0), 600, Some(4600))
                    .status
                    .has_version_and_mounts()
            );
            assert!(
                !judged(&report, trigger("v1", 0), 600, Some(500))
                    .status
                    .has_version_and_mounts()
            );
        }
    }

    #[test]
    fn a_report_from_the_second_of_the_boot_counts_only_if_its_writer_had_just_booted() {
        let counts = |booted: u64, uptime: u64| {
            let report = Status {
                booted_at: Some(at(booted)),
                ..report(State::UpToDate)
            };
            judged(&report, trigger("v1", 0), 600, Some(uptime))
                .status
                .has_version_and_mounts()
        };
        assert!(counts(4999, 601) && !counts(1000, 601) && counts(1000, 602));
    }
}
