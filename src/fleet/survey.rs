//! One look at the fleet after another.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use super::rules::verdict::{Absence, Node, Publish, answers};
use super::rules::{Fleet, node_list};
use crate::base::node_name::NodeName;
use crate::base::time::Timestamp;
use crate::config::Settings;
use crate::error::{Error, Result};
use crate::report;
use crate::report::shared::Reports;
use crate::shared::{clock, trigger};
use crate::slurm;
use crate::slurm::rules::nodes::{self, SlurmNode};
use crate::sys;

/// Each answer costs slurmctld a pass over all its nodes.
const ASK_SLURM_EVERY: Duration = Duration::from_secs(3);

#[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Expected {
    #[default]
    Reporting,
    Named(Vec<NodeName>),
    RunningInSlurm,
}

/// Looks at the fleet, and remembers the reports for the next look.
pub struct Survey {
    pub settings: Settings,
    pub expected: Expected,
    pub ignore_silent: bool,
    pub reports: Reports,
    slurm: Option<(Vec<SlurmNode>, Instant)>,
    /// A time that the file server's clock had reached at an instant.
    server_clock: Option<(Timestamp, Instant)>,
}

impl Survey {
    pub fn new(settings: &Settings, expected: Expected, ignore_silent: bool) -> Self {
        Self {
            settings: settings.clone(),
            expected,
            ignore_silent,
            reports: Reports::new(),
            slurm: None,
            server_clock: None,
        }
    }

    pub fn look(&mut self) -> Result<Fleet> {
        let is_cached = self
            .slurm
            .as_ref()
            .is_some_and(|(_, asked)| asked.elapsed() < ASK_SLURM_EVERY);
        if matches!(self.expected, Expected::RunningInSlurm) && !is_cached {
            let answer = slurm::client::ask(
                &self.settings,
                "scontrol",
                &["--all", "--oneliner", "show", "node"],
            );
            let nodes = answer
                .map_err(|error| error.to_string())
                .and_then(|it| nodes::parse(&it));
            self.slurm = Some((nodes.map_err(Error::Slurm)?, Instant::now()));
        }
        let fleet = self.read_and_judge()?;
        // A node may have come up since Slurm was asked.
        if is_cached && fleet.converged() {
            self.slurm = None;
            return self.look();
        }
        Ok(fleet)
    }

    fn read_and_judge(&mut self) -> Result<Fleet> {
        let named: Option<HashSet<_>> = match &self.expected {
            Expected::Named(names) => Some(
                names
                    .iter()
                    .flat_map(|it| node_list::short(it).into_iter().chain([it.clone()]))
                    .collect(),
            ),
            _ => None,
        };
        let wanted = |node: &NodeName| named.as_ref().is_none_or(|all| all.contains(node));
        self.reports =
            report::shared::read(&self.settings, wanted, std::mem::take(&mut self.reports))?;
        // Read last, so that a publish during the listing cannot pass for convergence.
        let trigger = trigger::read(&self.settings)?;
        let current = self
            .reports
            .values()
            .filter(|it| it.content.as_ref().is_ok_and(|it| answers(it, &trigger)));
        let first_answer = current
            .filter_map(|it| Some(it.stamp?.modified_at.into()))
            .min();
        let newest = (self
            .reports
            .values()
            .filter_map(|it| it.stamp?.changed_at()))
        .chain(trigger.changed_at.map(Into::into))
        .max();
        self.advance_clock(newest);
        let publish = Publish::new(trigger, first_answer, self.now());
        let nodes = self.judge(&publish);
        Ok(Fleet::new(
            publish,
            nodes,
            self.slurm.is_some(),
            self.ignore_silent,
        ))
    }

    /// Where the server cannot be asked, its newest file is the only sign of its clock. That makes
    /// everything look younger, and so leaves out no node too early.
    fn advance_clock(&mut self, newest: Option<Timestamp>) {
        let known = if self.server_clock.is_some() {
            Some(self.now())
        } else {
            clock::now(&self.settings)
        };
        self.server_clock = Some((known.max(newest).unwrap_or_default(), Instant::now()));
    }

    /// By the file server's clock.
    pub fn now(&self) -> Timestamp {
        self.server_clock
            .map_or_else(sys::now, |(time, then)| time.plus(then.elapsed()))
    }

    fn judge(&self, publish: &Publish) -> Vec<Node> {
        let now = self.now();
        let judged = |name: &NodeName, uptime| {
            let reading = self.reports.get(name).map(|it| {
                (
                    it.content.as_ref(),
                    it.stamp
                        .map_or(Duration::ZERO, |it| now.since(it.modified_at.into())),
                )
            });
            Node::judge(name, reading, publish, uptime)
        };
        match (&self.expected, &self.slurm) {
            (Expected::Named(names), _) => {
                let has_report = |name: &NodeName| self.reports.contains_key(name);
                let resolved = |name: &NodeName| {
                    node_list::short(name)
                        .filter(|short| !has_report(name) && has_report(short))
                        .unwrap_or_else(|| name.clone())
                };
                let mut seen = HashSet::new();
                names
                    .iter()
                    .map(resolved)
                    .filter(|it| seen.insert(it.clone()))
                    .map(|it| judged(&it, None))
                    .collect()
            }
            (_, Some((in_slurm, _))) => {
                // slurmctld runs here, so its times are by this machine's clock.
                let here = sys::now();
                let in_slurm: HashMap<_, _> = in_slurm.iter().map(|it| (&it.name, it)).collect();
                let compute = in_slurm.values().map(|it| Node {
                    absence: it.absence,
                    ..judged(&it.name, it.booted_at.map(|time| here.since(time)))
                });
                let others = self
                    .reports
                    .keys()
                    .filter(|it| !in_slurm.contains_key(it))
                    .map(|name| {
                        let node = judged(name, None);
                        Node {
                            absence: (!node.verdict.is_login_node()).then_some(Absence::NotInSlurm),
                            ..node
                        }
                    });
                compute.chain(others).collect()
            }
            _ => self.reports.keys().map(|it| judged(it, None)).collect(),
        }
    }
}
