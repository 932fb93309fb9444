//! One look at the fleet after another.

use crate::rollout::rules::gate::Gate;
use std::time::{Duration, Instant};

use super::rules::Fleet;
use super::rules::census::{Census, Expected, Filed, Reading};
use crate::base::node_name::NodeName;
use crate::base::time::Timestamp;
use crate::base::version::Trigger;
use crate::config::Settings;
use crate::dna;
use crate::error::{Error, Result};
use crate::node::identity;
use crate::report;
use crate::report::shared::Reports;
use crate::shared::{clock, trigger};
use crate::slurm;
use crate::slurm::rules::nodes::{self, SlurmNode};
use crate::sys;

/// Each answer costs slurmctld a pass over all its nodes.
const ASK_SLURM_EVERY: Duration = Duration::from_secs(3);

/// Looks at the fleet, and remembers the reports for the next look.
pub struct Survey {
    pub settings: Settings,
    pub census: Census,
    pub reports: Reports,
    slurm: Option<(Vec<SlurmNode>, Instant)>,
    /// What the file server's clock showed at the first look.
    first_look: Option<(Timestamp, Instant)>,
}

impl Survey {
    pub fn new(settings: &Settings, expected: Expected, ignore_silent: bool) -> Self {
        let mut census = Census::default();
        (census.expected, census.ignore_silent) = (expected, ignore_silent);
        Self {
            settings: settings.clone(),
            census,
            reports: Reports::new(),
            slurm: None,
            first_look: None,
        }
    }

    pub fn look(&mut self) -> Result<Fleet> {
        let is_cached =
            (self.slurm.as_ref()).is_some_and(|(_, asked)| asked.elapsed() < ASK_SLURM_EVERY);
        if matches!(self.census.expected, Expected::RunningInSlurm) && !is_cached {
            self.slurm = Some((self.ask_slurm().map_err(Error::Slurm)?, Instant::now()));
        }
        let fleet = self.read_and_count()?;
        // A node may have come up since Slurm was asked.
        if is_cached && fleet.converged() {
            self.slurm = None;
            return self.look();
        }
        Ok(fleet)
    }

    /// From now on it looks as the rollout behind this gate must.
    pub fn follow(&mut self, gate: &Gate) {
        self.census.published_after = Some(gate.before.clone());
        self.census.admitted = gate.admitted_nodes();
    }

    fn ask_slurm(&self) -> Result<Vec<SlurmNode>, String> {
        let answer = slurm::client::ask(
            &self.settings,
            "scontrol",
            &["--all", "--oneliner", "show", "node"],
        );
        let mut nodes = nodes::parse(&answer.map_err(|error| error.to_string())?)?;
        // A head node that also runs jobs applies no updates, and so never reports.
        if dna::own::read_or_empty(&self.settings).is_head_node() {
            let own = identity::name(&self.settings);
            nodes.retain(|it| it.name != own && it.host.as_ref() != Some(&own));
        }
        Ok(nodes)
    }

    fn read_and_count(&mut self) -> Result<Fleet> {
        let wanted = self.census.wanted();
        let is_wanted = |node: &NodeName| wanted.as_ref().is_none_or(|all| all.contains(node));
        self.reports =
            report::shared::read(&self.settings, is_wanted, std::mem::take(&mut self.reports))?;
        // Read last, so that a publish during the listing cannot pass for convergence.
        let trigger = trigger::read(&self.settings)?;
        let server_clock = self
            .first_look
            .is_none()
            .then(|| self.read_server_clock(&trigger));
        let (now, began) = *self
            .first_look
            .get_or_insert((server_clock.unwrap_or_default(), Instant::now()));
        let reports = self.reports.iter().map(|(name, it)| {
            let (written_at, arrived_at) = it
                .stamp
                .map_or((now, now), |it| (it.modified_at.into(), it.changed_at()));
            (
                name,
                Filed {
                    content: it.content.as_ref(),
                    written_at,
                    arrived_at,
                },
            )
        });
        Ok(self.census.count(Reading {
            trigger,
            reports: reports.collect(),
            slurm: self.slurm.as_ref().map(|it| &it.0[..]),
            server_clock,
            head_clock: sys::now(),
            steady_clock: began.elapsed(),
        }))
    }

    /// Where the server cannot be asked, its newest file is the only sign of its clock. That makes
    /// everything look younger, and so leaves out no node too early.
    fn read_server_clock(&self, trigger: &Trigger) -> Timestamp {
        let files = self
            .reports
            .values()
            .filter_map(|it| Some(it.stamp?.changed_at()));
        let times = files
            .chain(trigger.changed_at.map(Into::into))
            .chain(clock::now(&self.settings));
        times.max().unwrap_or_default()
    }

    /// By the file server's clock.
    pub fn now(&self) -> Timestamp {
        self.first_look
            .map_or_else(sys::now, |(time, then)| time.plus(then.elapsed()))
    }
}
