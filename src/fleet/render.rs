//! The fleet as a few lines, as a host list, or as JSON.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::rules::verdict::Absence;
use super::rules::{Fleet, Group};
use super::screen;
use super::survey::Survey;
use crate::base::format::Format;
use crate::base::node_name::NodeName;
use crate::base::text::{counted, escape};
use crate::base::version::Version;
use crate::cli::FleetView;
use crate::error::Result;
use crate::history;
use crate::output;
use crate::report::rules::{DuringJobs, State, Status};
use crate::rollout::gate_file;
use crate::rollout::rules::gate::{Act, Found};
use crate::slurm::refusals;

#[derive(Default, Serialize)]
struct Json<'a> {
    format: Format,
    version: Option<&'a Version>,
    converged: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    skipped: bool,
    nodes: Vec<&'a Status>,
    left_out: BTreeMap<Absence, Vec<&'a NodeName>>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    given_up: BTreeSet<NodeName>,
    rollout: Option<Rollout<'a>>,
}

#[derive(Serialize)]
struct Rollout<'a> {
    version: Option<&'a Version>,
    started: &'a Act,
    halted: Option<&'a Act>,
    has_driver: Option<bool>,
}

pub fn print(survey: &Survey, fleet: &Fleet, view: &FleetView) -> Result<()> {
    let is_shown = |state: State| view.state.is_empty() || view.state.contains(&state.to_string());
    let nodes = fleet
        .listed()
        .map(|it| &it.verdict)
        .filter(|it| is_shown(it.state));
    let mut left_out: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (absence, node) in fleet
        .nodes
        .iter()
        .filter_map(|it| Some((it.absence?, &it.verdict.node)))
    {
        left_out.entry(absence).or_default().push(node);
    }
    let given_up = refusals::given_up(&survey.settings, &fleet.publish.trigger).unwrap_or_default();
    let found = (!view.hostlist).then(|| gate_file::read_usable(&survey.settings));
    let gate = found
        .as_ref()
        .map_or(Ok(None), |it| it.as_ref().map(Found::current));
    let has_driver = || gate_file::has_driver(&survey.settings);
    if view.json {
        let rollout = gate.ok().flatten().map(|it| Rollout {
            version: it.version.as_ref(),
            started: &it.started,
            halted: it.halted.as_ref(),
            has_driver: has_driver(),
        });
        let version = fleet.publish.trigger.version.as_ref();
        return output::json(&Json {
            format: Format,
            version,
            converged: fleet.converged(),
            skipped: false,
            nodes: nodes.collect(),
            left_out,
            given_up,
            rollout,
        });
    }
    if view.hostlist {
        return output::host_list(nodes.map(|it| &it.node));
    }
    let mut groups = fleet.groups();
    groups.retain(|it| is_shown(it.state));
    let verdict = if fleet.converged() {
        "converged"
    } else {
        "not converged"
    };
    let mut lines = vec![format!(
        "{}: {verdict}, {} of {} up to date",
        subject(fleet),
        fleet.done(),
        counted(fleet.expected().count(), "node")
    )];
    lines.extend(rows(&groups));
    lines.extend(
        notes(survey, fleet, &left_out)
            .iter()
            .map(|it| escape(it).into_owned()),
    );
    lines.extend((!given_up.is_empty()).then(|| {
        format!(
            "A prolog has given up {}, which Slurm then drains.",
            screen::hosts(&given_up)
        )
    }));
    let rollout = gate.map_or_else(
        |error| Some(error.to_string()),
        |it| it.map(|gate| gate.describe(has_driver())),
    );
    lines.extend(rollout.map(|it| screen::cause(&it) + "."));
    output::lines(&(lines.join("\n") + "\n"))
}

/// For a wait that has not seen the fleet. A script finds the keys that it always does.
pub fn print_empty_json(skipped: bool) -> Result<()> {
    output::json(&Json {
        skipped,
        ..Json::default()
    })
}

/// The largest group of each state, and as many others as fit.
fn rows(groups: &[Group]) -> Vec<String> {
    let mut by_size: Vec<_> = groups.iter().enumerate().collect();
    by_size.sort_by_key(|(_, group)| Reverse(group.nodes.len()));
    let width = by_size
        .first()
        .map_or(0, |(_, group)| group.nodes.len().to_string().len());
    let mut states = std::collections::BTreeSet::new();
    let (largest, others): (Vec<_>, Vec<_>) = by_size
        .into_iter()
        .partition(|(_, group)| states.insert(group.state));
    let row = |(
        place,
        Group {
            state,
            cause,
            nodes,
        },
    ): (usize, &Group)| {
        let (count, style, hosts) = (
            nodes.len(),
            output::style(*state),
            screen::hosts(nodes.iter().copied()),
        );
        (
            place,
            format!(
                "{count:>width$} {style}{state}{style:#}  {hosts}  {}",
                screen::cause(cause)
            )
            .trim_end()
            .to_owned(),
        )
    };
    let shown = screen::fitting(largest.into_iter().chain(others).map(row), states.len());
    let hidden: Vec<_> = (groups.iter().enumerate())
        .filter(|(place, _)| !shown.iter().any(|it| it.0 == *place))
        .map(|(_, it)| it.nodes.len())
        .collect();
    let more = (!hidden.is_empty()).then(|| {
        format!(
            "... and {} on {}; --json lists all, and --state narrows this.",
            counted(hidden.len(), "more cause"),
            counted(hidden.iter().sum(), "node")
        )
    });
    let is_cut = shown
        .iter()
        .any(|(place, text)| screen::has_cut_list(text) && groups[*place].state != State::UpToDate);
    let more = more.or_else(|| {
        is_cut.then(|| {
            "--state STATE --hostlist prints a whole list, and --json everything.".to_owned()
        })
    });
    shown
        .into_iter()
        .map(|(_, text)| text)
        .chain(more)
        .collect()
}

fn notes(
    survey: &Survey,
    fleet: &Fleet,
    left_out: &BTreeMap<Absence, Vec<&NodeName>>,
) -> Vec<String> {
    let mut notes = Vec::new();
    if fleet.nodes.is_empty() && !fleet.is_from_slurm {
        notes.push(
            "No node has reported. Nodes report at their next tick, if they run this program."
                .to_owned(),
        );
    }
    if survey.census.ignore_silent && fleet.expected().any(|it| it.verdict.state == State::Silent) {
        notes.push("Silent nodes still count, until three minutes after the publish and after their last report.".to_owned());
    }
    if !left_out.is_empty() {
        let counts: Vec<_> = left_out
            .iter()
            .map(|(absence, nodes)| format!("{} {absence}", nodes.len()))
            .collect();
        notes.push(format!(
            "These nodes are left out of the count: {}.",
            counts.join(", ")
        ));
    }
    let drifted = fleet
        .expected()
        .filter(|it| it.verdict.drift().next().is_some());
    if let count @ 1.. = drifted.count() {
        notes.push(format!(
            "The mounts have drifted on {}; `fleet mounts` shows how.",
            counted(count, "node")
        ));
    }
    let compute = || {
        fleet
            .listed()
            .map(|it| &it.verdict)
            .filter(|it| !it.is_login_node())
    };
    let with = |setting| {
        compute()
            .filter(move |it| it.during_jobs == Some(setting))
            .map(|it| &it.node)
    };
    if with(DuringJobs::Update).next().is_some() && with(DuringJobs::Wait).next().is_some() {
        let [update, wait] =
            [DuringJobs::Update, DuringJobs::Wait].map(|it| screen::hosts(with(it)));
        notes.push(format!(
            "during_jobs differs: it is update on {update}, and wait on {wait}."
        ));
    }
    let versions = fleet.program_versions();
    if versions.len() > 1 {
        let counts: Vec<_> = versions
            .iter()
            .map(|(version, count)| format!("{version} on {}", counted(*count, "node")))
            .collect();
        notes.push(screen::cause(&format!(
            "Program versions: {}.",
            counts.join(", ")
        )));
    }
    if let Ok(count @ 1..) = history::shared::count_recent(&survey.settings, survey.now()) {
        notes.push(format!(
            "Updates failed on {} in the last 7 days; `fleet history` shows why.",
            counted(count, "node")
        ));
    }
    notes
}

/// `Version v2: 5 up-to-date, 1 failed (mount.nfs: access denied)`, with the commonest cause.
pub fn summary(fleet: &Fleet) -> String {
    let groups = fleet.groups();
    let count = |same_state: &[Group]| {
        let total: usize = same_state.iter().map(|group| group.nodes.len()).sum();
        let largest = same_state
            .iter()
            .max_by_key(|group| (!group.cause.is_empty(), group.nodes.len()))?;
        Some(match largest.state {
            state @ (State::Failed | State::Applying) if !largest.cause.is_empty() => {
                format!("{total} {state} ({})", screen::cause(&largest.cause))
            }
            state => format!("{total} {state}"),
        })
    };
    let counts = groups
        .chunk_by(|a, b| a.state == b.state)
        .filter_map(count)
        .reduce(|a, b| a + ", " + &b);
    format!(
        "{}: {}",
        subject(fleet),
        counts.as_deref().unwrap_or("no reports")
    )
}

fn subject(fleet: &Fleet) -> String {
    match &fleet.publish.trigger.version {
        Some(version) => format!("Version {}", screen::cause(version.as_str())),
        None => "Nothing is published".to_owned(),
    }
}
