//! What one node's report proves.
//!
//! No two clocks are compared. A report's age is the file server's measure, the times that it states
//! count from its own `updated_at`, and a node's uptime is Slurm's measure.

use std::borrow::Cow;
use std::time::Duration;

use derive_more::Display;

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

/// What is known of a node.
#[derive(Clone, Debug)]
pub enum Known {
    NoReport,
    /// With the cause.
    Unreadable(String),
    /// Its report says how it is now.
    Live(Status),
    /// Its report is of an earlier publish, and a job keeps it from ticking.
    InJob(Status),
    /// Its report says only how it once was.
    Silent(Status, Silence),
}

/// Why a report is no longer believed.
#[derive(Clone, Copy, Debug, PartialEq, Display)]
pub enum Silence {
    /// With the report's age.
    #[display("no report for {}", roughly(*_0))]
    Expired(Duration),
    #[display("no report since its last boot")]
    EarlierBoot,
    #[display("no report since the publish")]
    EarlierPublish,
    #[display("no report since its action's deadline")]
    PastDeadline,
    #[display("no report since its retry was due")]
    PastRetry,
    #[display("no report since its next tick was due")]
    PastTick,
}

/// What Slurm says of a node's present boot.
#[derive(Clone, Copy, Debug)]
pub enum Boot {
    Unknown,
    UpFor(Duration),
    /// A new instance has the name, and has not yet registered.
    Unregistered,
}

/// One node of the fleet, as the head node sees it.
#[derive(Clone, Debug)]
pub struct Member {
    pub name: NodeName,
    pub known: Known,
    /// Of its report.
    pub age: Duration,
    /// Its report is about this publish.
    pub has_answered: bool,
    /// It has had three minutes in which to speak.
    pub is_long_silent: bool,
    /// Why it is not among the running nodes.
    pub absence: Option<Absence>,
    /// It is absent, and counts all the same. `stumbled` has the rule.
    pub is_missed: bool,
    /// Slurm or a list of nodes names it.
    pub is_named: bool,
    pub in_slurm: SlurmState,
    pub was_down_before_publish: bool,
}

impl Member {
    pub fn judge(name: &NodeName, report: Option<Aged>, publish: &Publish, boot: Boot) -> Self {
        let has_had_time = publish.age >= SILENCE_GRACE
            && match boot {
                Boot::Unknown => true,
                Boot::UpFor(uptime) => uptime >= SILENCE_GRACE,
                Boot::Unregistered => false,
            };
        let (known, age) = match report {
            None => (Known::NoReport, Duration::MAX),
            Some((Err(cause), age)) => (Known::Unreadable(cause.clone()), age),
            Some((Ok(report), age)) => (Known::of(report, age, publish, boot), age),
        };
        let is_long_silent = match &known {
            Known::Live(_) | Known::InJob(_) => false,
            Known::Silent(report, Silence::EarlierPublish) => has_had_time && is_quiet(report, age),
            Known::NoReport | Known::Unreadable(_) | Known::Silent(..) => has_had_time,
        };
        Self {
            name: name.clone(),
            known,
            age,
            has_answered: matches!(report, Some((Ok(report), _)) if publish.is_answered_by(report)),
            is_long_silent,
            absence: None,
            is_missed: false,
            is_named: false,
            in_slurm: SlurmState::default(),
            was_down_before_publish: false,
        }
    }

    /// Its report, if that says how it is now.
    pub fn live(&self) -> Option<&Status> {
        match &self.known {
            Known::Live(report) => Some(report),
            Known::NoReport | Known::Unreadable(_) | Known::InJob(_) | Known::Silent(..) => None,
        }
    }

    /// Its report, however old, for what does not go stale.
    pub fn last_report(&self) -> Option<&Status> {
        match &self.known {
            Known::Live(report) | Known::InJob(report) | Known::Silent(report, _) => Some(report),
            Known::NoReport | Known::Unreadable(_) => None,
        }
    }

    /// Its last word on this publish, even if it has fallen silent since.
    pub fn answer(&self) -> Option<&Status> {
        self.last_report().filter(|_| self.has_answered)
    }

    pub fn silence(&self) -> Option<Silence> {
        match self.known {
            Known::Silent(_, silence) => Some(silence),
            Known::NoReport | Known::Unreadable(_) | Known::Live(_) | Known::InJob(_) => None,
        }
    }

    pub fn state(&self) -> State {
        match &self.known {
            Known::Live(report) => report.state,
            Known::InJob(_) => State::Pending,
            Known::NoReport | Known::Silent(..) => State::Silent,
            Known::Unreadable(_) => State::Unreadable,
        }
    }

    pub fn is(&self, state: State) -> bool {
        self.state() == state
    }

    /// What `fleet` says of it. A silent node keeps the cause of a failure at this publish.
    pub fn shown(&self) -> Cow<'_, Status> {
        let bare = |reason: &str| Status {
            reason: Some(Sensitive::of(reason)),
            ..Status::bare(self.name.clone(), self.state())
        };
        Cow::Owned(match &self.known {
            Known::Live(report) => return Cow::Borrowed(report),
            Known::NoReport => bare("no report"),
            Known::Unreadable(cause) => bare(cause),
            Known::InJob(report) => Status {
                state: State::Pending,
                has_target: false,
                held_by: Some(HeldBy::Job),
                reason: Some(Sensitive::of(Hold::Job)),
                cause: None,
                failure_kind: None,
                ..report.clone()
            },
            Known::Silent(report, silence) => Status {
                state: State::Silent,
                has_target: false,
                mounts: None,
                reason: Some(Sensitive::of(silence)),
                cause: report.cause.clone().filter(|_| self.has_failed()),
                activity: None,
                ..report.clone()
            },
        })
    }

    /// Whether the fleet is whole only if this node has the version.
    pub fn counts(&self) -> bool {
        self.absence.is_none() || self.is_missed
    }

    pub fn has_version_and_mounts(&self) -> bool {
        self.live().is_some_and(Status::has_version_and_mounts)
    }

    /// At this publish, whatever has become of it since.
    pub fn has_failed(&self) -> bool {
        self.answer().is_some_and(Status::has_failed)
    }

    /// Whether its last word on this publish is that it has failed, is retrying or is applying.
    pub fn has_stumbled(&self) -> bool {
        self.has_failed() || self.answer().is_some_and(|it| it.state == State::Applying)
    }

    pub fn is_login_node(&self) -> bool {
        self.last_report().is_some_and(Status::is_login_node)
    }

    pub fn has_job(&self) -> bool {
        self.in_slurm.has_job || self.last_report().is_some_and(|it| it.jobs_running)
    }

    /// Whether it has a report that has not expired.
    pub fn is_fresh(&self) -> bool {
        match self.known {
            Known::NoReport | Known::Silent(_, Silence::Expired(_)) => false,
            Known::Unreadable(_) => self.age <= lifetime(HEARTBEAT_EVERY),
            Known::Live(_) | Known::InJob(_) | Known::Silent(..) => true,
        }
    }

    /// Whether it is silent, and has had its three minutes.
    pub fn is_lost(&self) -> bool {
        self.is(State::Silent) && self.is_long_silent
    }
}

impl Known {
    /// The questions are in order of precedence.
    fn of(report: &Status, age: Duration, publish: &Publish, boot: Boot) -> Self {
        let silent = |silence| Self::Silent(report.clone(), silence);
        let is_busy = report.state == State::Applying
            && report
                .deadline
                .is_some_and(|end| own_clock(report, age) <= end);
        let heartbeat = (report.heartbeat_seconds).map_or(HEARTBEAT_EVERY, |seconds| {
            Duration::from_secs(seconds.into())
        });
        // Only a node with a quicker heartbeat keeps it up during an attempt.
        if age > lifetime(heartbeat) && !(is_busy && heartbeat >= HEARTBEAT_EVERY) {
            return silent(Silence::Expired(age));
        }
        if is_from_an_earlier_boot(report, age, boot) {
            return silent(Silence::EarlierBoot);
        }
        if !publish.is_answered_by(report) && !is_busy {
            if report.jobs_running && age.min(publish.age) < HEARTBEAT_EVERY + SILENCE_GRACE {
                return Self::InJob(report.clone());
            }
            return silent(Silence::EarlierPublish);
        }
        if is_overdue(report, age, report.deadline) {
            return silent(Silence::PastDeadline);
        }
        if is_overdue(report, age, report.next_retry_at) {
            return silent(Silence::PastRetry);
        }
        if report.state == State::Pending && report.held_by.is_none() && is_quiet(report, age) {
            return silent(Silence::PastTick);
        }
        Self::Live(report.clone())
    }
}

/// What the node's own clock shows now.
fn own_clock(report: &Status, age: Duration) -> Timestamp {
    report.updated_at.unwrap_or_default().plus(age)
}

fn is_overdue(report: &Status, age: Duration, time: Option<Timestamp>) -> bool {
    time.is_some_and(|time| own_clock(report, age).since(time) > SILENCE_GRACE)
}

/// A node that is still applying an older version needs one more tick before it can answer this publish.
fn is_quiet(report: &Status, age: Duration) -> bool {
    age >= SILENCE_GRACE && (report.deadline.is_none() || is_overdue(report, age, report.deadline))
}

/// How long a report is believed.
fn lifetime(heartbeat: Duration) -> Duration {
    heartbeat * 2 + Duration::from_mins(5)
}

/// Whole hours or days, so that nodes which fell silent together share a row.
fn roughly(age: Duration) -> String {
    match (age.as_secs() / 3600) as usize {
        0 => "several minutes".to_owned(),
        hours @ ..48 => counted(hours, "hour"),
        hours => counted(hours / 24, "day"),
    }
}

fn is_from_an_earlier_boot(report: &Status, age: Duration, boot: Boot) -> bool {
    // Slurm works out a boot time from a message that may have waited in a queue.
    const SLACK: Duration = Duration::from_mins(1);
    let uptime = match boot {
        Boot::Unknown => return false,
        Boot::UpFor(uptime) => uptime,
        Boot::Unregistered => return true,
    };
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
            uptime.map_or(Boot::Unknown, |it| Boot::UpFor(Duration::from_secs(it))),
        )
    }

    #[test]
    fn a_report_from_before_a_rollback_proves_nothing_but_shows_a_live_node() {
        let report = report(State::UpToDate);
        assert!(judged(&report, trigger("v1", 0), 3000, None).has_version_and_mounts());
        let stale = |age| judged(&report, trigger("v1", 50), age, None);
        assert!(
            !stale(179).has_version_and_mounts() && !stale(179).is_lost() && stale(180).is_lost()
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
            assert!(judged(report, trigger("v1", 0), 281, None).is_lost());
        }
        let behind = |age| judged(&applying, trigger("v2", 50), age, None);
        assert!(behind(100).is(State::Applying) && !behind(280).is_lost() && behind(281).is_lost());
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
                && behind(32).shown().held_by == Some(HeldBy::Job)
                && behind(33).is_lost()
        );
    }

    #[test]
    fn a_report_from_an_earlier_boot_proves_nothing() {
        for booted_at in [Some(at(1000)), None] {
            let report = Status {
                booted_at,
                ..report(State::UpToDate)
            };
            assert!(judged(&report, trigger("v1", 0), 600, Some(4600)).has_version_and_mounts());
            assert!(!judged(&report, trigger("v1", 0), 600, Some(500)).has_version_and_mounts());
        }
    }

    #[test]
    fn a_report_from_the_second_of_the_boot_counts_only_if_its_writer_had_just_booted() {
        let counts = |booted: u64, uptime: u64| {
            let report = Status {
                booted_at: Some(at(booted)),
                ..report(State::UpToDate)
            };
            judged(&report, trigger("v1", 0), 600, Some(uptime)).has_version_and_mounts()
        };
        assert!(counts(4999, 601) && !counts(1000, 601) && counts(1000, 602));
    }
}
