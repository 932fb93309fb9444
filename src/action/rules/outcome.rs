//! Whether an attempt succeeded, and if not, why.

use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::base::text::shorten;
use crate::base::time::{Timestamp, spoken};
use crate::base::version::Version;
use crate::chef::rules::{ChefRun, LogReader, Verdict};
use crate::dna::rules::REMEDY;
use crate::report::rules::{FailureKind, MAX_REASON_BYTES};
use crate::tick::rules::record::Failure;

/// How an action ended. Signals are given by name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ending {
    Exited(i32),
    Killed(String),
    NotStarted(String),
    TimedOut(Duration),
    Interrupted(String),
    /// The tick that watched it was killed.
    NeverFinished,
}

/// What the built-in action says of its own failure.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FailedStep {
    pub cause: String,
    pub is_chef: bool,
}

/// All that is known of an attempt whose action has ended.
pub struct Evidence {
    pub target: Version,
    pub ending: Ending,
    /// What all of the log's new lines say. It decides only where there is no `proof`.
    pub chef: Verdict,
    /// For an attempt that runs Chef.
    pub proof: Option<Proof>,
    pub failed_step: Option<FailedStep>,
    /// If the action ran Ansible.
    pub failed_task: Option<String>,
    pub last_output: Vec<String>,
}

#[derive(Default)]
pub struct Proof {
    /// Whether the attempt's own Chef run is in the log. `verdict` and `mounted` are that run's.
    pub has_begun: bool,
    pub verdict: Verdict,
    pub mounted: BTreeSet<String>,
    pub activity: Option<String>,
    /// A fatal error outside the run: before it began, or only in the action's output.
    pub stray_fatal: Option<String>,
    /// The version in this node's dna.json.
    pub dna_version: Option<Version>,
    /// What is wrong with its dna file on shared storage, which the stock script waits for.
    pub shared_dna_problem: Option<String>,
    /// Why the mapping file that Chef has left cannot be used.
    pub mapping_problem: Option<String>,
}

impl Proof {
    /// `output` has read the action's own output.
    pub fn new(log: &LogReader, output: &LogReader, dna_version: Option<Version>) -> Self {
        let run = log.own_run();
        Self {
            has_begun: run.is_some(),
            verdict: run.map(ChefRun::verdict).unwrap_or_default(),
            mounted: run.map(|it| it.mounted.clone()).unwrap_or_default(),
            activity: chef_activity(log),
            stray_fatal: output
                .verdict()
                .fatal
                .or_else(|| log.fatal_at_start().filter(|_| run.is_none())),
            dna_version,
            ..Self::default()
        }
    }

    /// Chef has been through the whole recipe for `target`, whatever failed afterwards.
    pub fn converged_on(&self, target: &Version) -> bool {
        self.verdict.completed && self.dna_version.as_ref() == Some(target)
    }

    fn wrong_dna(&self, target: &Version) -> Option<String> {
        match &self.dna_version {
            Some(version) if version == target => None,
            Some(version) if self.verdict.completed => {
                Some(format!("Chef applied {version}, not {target}; {REMEDY}"))
            }
            Some(version) => Some(format!(
                "Chef had the stale dna of {version}, not {target}; {REMEDY}"
            )),
            None => Some(format!(
                "dna.json names no cluster_config_version, so nothing shows that Chef had {target}"
            )),
        }
    }
}

/// What Chef is doing, from its start to the end of its run.
pub fn chef_activity(log: &LogReader) -> Option<String> {
    match log.own_run() {
        None => log
            .waits_for_lock
            .then(|| "waiting for another Chef run to end".to_owned()),
        Some(run) if run.verdict() != Verdict::default() => None,
        Some(run) => Some(
            run.activity
                .clone()
                .unwrap_or_else(|| "loading Chef's cookbooks".to_owned()),
        ),
    }
}

/// A shell's trace of its own `exit 1` explains nothing.
pub fn last_meaningful<'a>(lines: impl DoubleEndedIterator<Item = &'a String>) -> Option<&'a str> {
    lines
        .map(|line| line.trim())
        .rfind(|line| line.contains(char::is_alphanumeric) && !line.starts_with('+'))
}

impl Evidence {
    pub fn is_success(&self) -> bool {
        self.ending == Ending::Exited(0)
            && match &self.proof {
                Some(proof) => {
                    proof.converged_on(&self.target)
                        && proof.verdict.fatal.is_none()
                        && proof.mapping_problem.is_none()
                }
                None => self.chef.fatal.is_none(),
            }
    }

    /// Whether the saved copies have served: replaying a finished difference would undo good work.
    pub fn work_is_done(&self) -> bool {
        match &self.proof {
            Some(proof) => proof.converged_on(&self.target),
            None => self.is_success() || self.chef.completed,
        }
    }

    pub fn failure(&self, at: Timestamp) -> Option<Failure> {
        if self.is_success() {
            return None;
        }
        let (blamed, cause) = self.blame();
        let ending = &self.ending;
        let despite = match blamed {
            _ if *ending != Ending::Exited(0) => "",
            FailureKind::Mounts => ", but the mounts are wrong",
            _ => ", but Chef failed",
        };
        let status = format!("{ending}{despite}");
        let cause = cause.map(|it| shorten(&it, MAX_REASON_BYTES.saturating_sub(status.len() + 2)));
        let reason = shorten(
            &cause
                .as_ref()
                .map_or(status.clone(), |cause| format!("{status}: {cause}")),
            MAX_REASON_BYTES,
        );
        Some(Failure {
            at,
            kind: Some(match ending {
                Ending::TimedOut(_) => FailureKind::Timeout,
                Ending::Interrupted(_) | Ending::NeverFinished => FailureKind::Interrupted,
                _ => blamed,
            }),
            // The action's own words say more than its exit status.
            cause: cause
                .filter(|_| matches!(ending, Ending::Exited(_)))
                .or(Some(reason.clone())),
            reason,
            last_output: self.last_output.clone(),
        })
    }

    /// Whose fault it is if the action ended by itself, and the most telling thing that is known.
    fn blame(&self) -> (FailureKind, Option<String>) {
        use FailureKind::{Action, Chef, Mounts};
        let said = match &self.failed_step {
            Some(step) => Some(step.cause.clone()),
            None => self
                .failed_task
                .clone()
                .or(last_meaningful(self.last_output.iter()).map(str::to_owned)),
        };
        let chef_exited_badly = self.failed_step.as_ref().is_some_and(|it| it.is_chef);
        let whose = if chef_exited_badly { Chef } else { Action };
        let Some(proof) = &self.proof else {
            return self
                .chef
                .fatal
                .clone()
                .map_or((whose, said), |fatal| (Chef, Some(fatal)));
        };
        let exited_well = self.ending == Ending::Exited(0);
        let was_cut_off = matches!(
            self.ending,
            Ending::TimedOut(_) | Ending::Interrupted(_) | Ending::NeverFinished
        );
        let wrong_dna = proof.wrong_dna(&self.target).filter(|_| proof.has_begun);
        let with_dna = |cause: String| Some(join([Some(cause), wrong_dna.clone()], "; "));
        let stray_fatal = proof
            .stray_fatal
            .clone()
            .filter(|_| !proof.verdict.completed);
        match (proof.verdict.fatal.clone().or(stray_fatal), &proof.activity) {
            (Some(fatal), _) => (Chef, with_dna(fatal)),
            (None, Some(activity)) if was_cut_off => (Chef, with_dna(activity.clone())),
            (None, Some(activity)) => (
                Chef,
                with_dna(format!("Chef never finished; it was {activity}")),
            ),
            _ if proof.has_begun && wrong_dna.is_some() => (Chef, wrong_dna),
            _ if proof.has_begun && exited_well => (Mounts, proof.mapping_problem.clone()),
            _ if proof.has_begun && was_cut_off => (
                whose,
                Some(join(
                    [
                        Some("Chef had finished, but not the rest of the action".to_owned()),
                        said,
                    ],
                    ": ",
                )),
            ),
            _ if exited_well => (
                Chef,
                Some(join(
                    [
                        Some("Chef's log shows no run of the update recipe".to_owned()),
                        said,
                    ],
                    ": ",
                )),
            ),
            _ if was_cut_off && !proof.has_begun => (
                whose,
                Some(join(
                    [
                        Some("Chef had not started".to_owned()),
                        proof.shared_dna_problem.clone().or(said),
                    ],
                    ": ",
                )),
            ),
            _ => (whose, said),
        }
    }
}

fn join(parts: [Option<String>; 2], separator: &str) -> String {
    parts
        .into_iter()
        .flatten()
        .collect::<Vec<_>>()
        .join(separator)
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exited(code) => write!(f, "action exited with status {code}"),
            Self::Killed(signal) => write!(f, "action was killed by {signal}"),
            Self::NotStarted(cause) => write!(f, "action could not start: {cause}"),
            Self::TimedOut(limit) => write!(f, "action timed out after {}", spoken(*limit)),
            Self::Interrupted(signal) => write!(f, "action was interrupted by {signal}"),
            Self::NeverFinished => f.write_str("the attempt was interrupted and never finished"),
        }
    }
}
