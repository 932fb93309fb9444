//! Whether an attempt succeeded, and if not, why.

use serde_json::Value;

use crate::chef::log_reader::{ChefActivity, ChefMounts, ChefResult, ChefRun, LogReader};
use crate::cluster::dna::REMEDY;
use crate::common::failure::{Failure, FailureKind, MAX_REASON_BYTES};
use crate::common::version::Version;
use crate::sys::sensitive::Sensitive;
use crate::sys::text::{after_colon, shorten};
use crate::sys::time::Timestamp;
use crate::update::child::Ending;
use crate::update::transcript::Transcript;

/// All that is known of an attempt whose action has ended.
#[derive(Clone)]
pub struct Evidence {
    pub target: Version,
    pub ending: Ending,
    /// The attempt runs Chef, and so succeeds only if its own Chef run has applied `target`.
    pub needs_proof: bool,
    /// Whether that run is in the log.
    pub has_begun: bool,
    /// The result of that run. Where no proof is needed, what all of the log's new lines say.
    pub chef: ChefResult,
    pub mounts: ChefMounts,
    pub activity: Option<ChefActivity>,
    /// A fatal error outside the run: before it began, or only in the action's output.
    pub stray_fatal: Option<String>,
    /// The version in this node's dna.json.
    pub dna_version: Option<Version>,
    /// What is wrong with its dna file on shared storage, which the stock script waits for.
    pub shared_dna_problem: Option<String>,
    /// Why the mapping file that Chef has left cannot be used.
    pub mapping_problem: Option<String>,
    /// The action's own account of its failure.
    pub last_words: Option<String>,
    pub last_output: Vec<String>,
}

impl Evidence {
    /// `log` has read the attempt's part of Chef's log.
    pub fn new(target: Version, ending: Ending, needs_proof: bool, log: &LogReader) -> Self {
        let run = log.own_run();
        Self {
            target,
            ending,
            needs_proof,
            has_begun: run.is_some(),
            chef: if needs_proof {
                run.map(ChefRun::result).unwrap_or_default()
            } else {
                log.result()
            },
            mounts: run.map(|run| run.mounts.clone()).unwrap_or_default(),
            activity: log.activity(),
            stray_fatal: if run.is_none() {
                log.fatal_at_start()
            } else {
                None
            },
            dna_version: None,
            shared_dna_problem: None,
            mapping_problem: None,
            last_words: None,
            last_output: Vec::new(),
        }
    }

    /// Takes in what the action printed. Chef prints some fatal errors there alone.
    pub fn read_output(&mut self, transcript: &Transcript) {
        let mut as_chef_log = LogReader::default();
        for line in &transcript.lines {
            as_chef_log.read_line(line);
        }
        self.stray_fatal = as_chef_log.result().fatal.or(self.stray_fatal.take());
        self.last_output = transcript.last_lines();
        self.last_words = match &self.ending {
            Ending::StepFailed { cause, .. } => Some(with_programs_words(cause, &self.last_output)),
            Ending::ScriptWithheld(_) | Ending::ScriptNotStarted(_) => None,
            _ => failed_ansible_task(&transcript.lines)
                .or(last_meaningful(&self.last_output).map(str::to_owned)),
        };
    }

    /// Takes the result of a step that has followed a successful action.
    pub fn end_with(&mut self, ending: Ending, output: &Transcript) {
        self.ending = ending;
        self.read_output(output);
    }

    pub fn is_success(&self) -> bool {
        let is_proven = self.has_converged() && self.mapping_problem.is_none();
        self.ending == Ending::Exited(0)
            && self.chef.fatal.is_none()
            && (is_proven || !self.needs_proof)
    }

    /// Whether Chef has been through the whole recipe for `target`, whatever failed afterwards.
    pub fn has_converged(&self) -> bool {
        self.chef.completed && self.dna_version.as_ref() == Some(&self.target)
    }

    /// Whether the changes that the version asks for are made, so that replaying them would undo good work.
    pub fn work_is_done(&self) -> bool {
        if self.needs_proof {
            self.has_converged()
        } else {
            self.is_success() || self.chef.completed
        }
    }

    pub fn failure(&self, at: Timestamp) -> Option<Failure> {
        if self.is_success() {
            return None;
        }
        let (blamed, cause) = self.blame();
        let own_words = match (&self.ending, &blamed) {
            (Ending::Exited(0), FailureKind::Mounts) => {
                "the mounts are wrong after the action".to_owned()
            }
            (Ending::Exited(0), _) => "Chef failed".to_owned(),
            (ending, _) => ending.of_action(),
        };
        let cause = cause
            .map(|cause| shorten(&cause, MAX_REASON_BYTES.saturating_sub(own_words.len() + 2)));
        let reason = shorten(
            &(own_words.clone() + &after_colon(&cause)),
            MAX_REASON_BYTES,
        );
        let kind = match self.ending {
            Ending::TimedOut(_) => FailureKind::Timeout,
            Ending::Interrupted(_) | Ending::NeverFinished => FailureKind::Interrupted,
            _ => blamed,
        };
        // The action's own words say more than its exit status.
        let cause = match (&self.ending, cause) {
            (Ending::Exited(_) | Ending::StepFailed { .. }, Some(cause)) => cause,
            _ => reason.clone(),
        };
        let mut own_words = shorten(&own_words, MAX_REASON_BYTES / 2);
        if kind == FailureKind::Chef && self.ending != Ending::Exited(0) {
            own_words = format!("Chef failed, and the {own_words}");
        }
        Some(Failure {
            at,
            kind: Some(kind),
            reason: Sensitive::new(&own_words, reason),
            cause: Some(Sensitive::new(&own_words, cause)),
            last_output: self
                .last_output
                .iter()
                .map(|line| Sensitive::new("output", line))
                .collect(),
        })
    }

    /// Whose fault it is if the action ended by itself, and the most telling thing that is known.
    fn blame(&self) -> (FailureKind, Option<String>) {
        let last_words = self.last_words.as_deref();
        let whose = match self.ending {
            Ending::StepFailed { is_chef: true, .. } => FailureKind::Chef,
            _ => FailureKind::Action,
        };
        if let Some(cause) = self.chefs_fault() {
            return (FailureKind::Chef, Some(cause));
        }
        let explained =
            |lead: &str, words: Option<&str>| Some(lead.to_owned() + &after_colon(&words));
        let exited_well = self.ending == Ending::Exited(0);
        if !self.needs_proof || !(exited_well || self.ending.is_cut_off()) {
            return (whose, self.last_words.clone());
        }
        match (self.has_begun, exited_well) {
            (true, true) => (FailureKind::Mounts, self.mapping_problem.clone()),
            (true, false) => (
                whose,
                explained(
                    "Chef had finished, but not the rest of the action",
                    last_words,
                ),
            ),
            (false, true) => (
                FailureKind::Chef,
                explained("Chef's log shows no run of the update recipe", last_words),
            ),
            (false, false) => (
                whose,
                explained(
                    "Chef had not started",
                    self.shared_dna_problem.as_deref().or(last_words),
                ),
            ),
        }
    }

    /// How Chef failed, stopped short or applied another version, if it did.
    fn chefs_fault(&self) -> Option<String> {
        if !self.needs_proof {
            return self.chef.fatal.clone();
        }
        let wrong_dna = self.wrong_dna();
        let cause = match (&self.chef.fatal, &self.stray_fatal, &self.activity) {
            (Some(fatal), _, _) => fatal.clone(),
            (_, Some(fatal), _) if !self.chef.completed => fatal.clone(),
            (_, _, Some(activity)) if self.ending.is_cut_off() => activity.to_string(),
            (_, _, Some(activity)) => format!("Chef never finished; it was {activity}"),
            _ => return wrong_dna,
        };
        Some(wrong_dna.map_or(cause.clone(), |dna| format!("{cause}; {dna}")))
    }

    /// How the dna that Chef was given differs from `target`, if it does.
    fn wrong_dna(&self) -> Option<String> {
        if !self.has_begun {
            return None;
        }
        let target = &self.target;
        match &self.dna_version {
            Some(version) if version == target => None,
            Some(version) if self.chef.completed => {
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

/// A step of the built-in action knows only its program's exit status, so this adds that program's last words.
fn with_programs_words(cause: &str, output: &[String]) -> String {
    let printed = output
        .rsplit(|line| line.starts_with(BUILTIN_PREFIX))
        .nth(1);
    cause.to_owned() + &after_colon(&printed.and_then(last_meaningful))
}

/// Begins each line that the built-in action prints itself.
pub const BUILTIN_PREFIX: &str = "builtin: ";

/// The task that failed, if the action ran Ansible. Ansible names the task, then says how it failed,
/// and ends with a recap that explains nothing.
fn failed_ansible_task(lines: &[String]) -> Option<String> {
    let (mut task, mut cause) = (String::new(), None);
    for line in lines {
        let is_failure = line.starts_with("fatal: [") || line.starts_with("failed: [");
        if line.starts_with("TASK [") || line.starts_with("RUNNING HANDLER [") {
            task = shorten(line.trim_end().trim_end_matches(['*', ' ']), 160);
        } else if is_failure && let Some((_, result)) = line.split_once(" => ") {
            let parsed: Value = serde_json::from_str(result).unwrap_or_default();
            let text_of = |key| parsed[key].as_str().filter(|text| !text.is_empty());
            let said = text_of("stderr").or(text_of("msg")).unwrap_or(result);
            cause = Some(shorten(&format!("{task}: {said}"), 512));
        } else if line.trim() == "...ignoring"
            || (line.contains(" unreachable=0 ") && line.contains(" failed=0 "))
        {
            cause = None;
        }
    }
    cause
}

/// The last line that says something. A shell's trace of its own `exit 1` does not.
pub fn last_meaningful(lines: &[String]) -> Option<&str> {
    lines
        .iter()
        .map(|line| line.trim())
        .rfind(|line| line.contains(char::is_alphanumeric) && !line.starts_with('+'))
}
