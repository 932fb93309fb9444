//! Reads the reports, the trigger and Slurm's nodes, again and again.

use std::time::{Duration, Instant};

use crate::cluster::gate::Gate;
use crate::cluster::reports::{self, Reports};
use crate::cluster::{cluster_config, dna, folder, identity, slurm};
use crate::common::context::Context;
use crate::common::error::{Error, Result};
use crate::common::trigger::{self, Trigger};
use crate::common::yaml;
use crate::head::fleet::Fleet;
use crate::head::fleet::pools::{Pool, Pools};
use crate::head::fleet::slurm_nodes::{self, SlurmNode};
use crate::head::fleet::tracker::{Expected, Sample, Tracker};
use crate::head::launch_templates;
use crate::sys::time::Timestamp;
use crate::sys::{self, worker};

/// Each answer costs slurmctld a pass over all its nodes.
const ASK_SLURM_EVERY: Duration = Duration::from_secs(3);

/// The most by which this machine's clock is taken to be ahead of the file server's.
const CLOCK_ERROR: Duration = Duration::from_mins(5);

/// It remembers the reports, so that the next poll reads only those that have changed.
pub struct Poller<'a> {
    pub cx: &'a Context,
    pub tracker: Tracker,
    pub reports: Reports,
    slurm: Option<(Vec<SlurmNode>, Instant)>,
    /// What the file server's clock showed at the first poll.
    first_poll: Option<(Timestamp, Instant)>,
    pools: Pools,
}

impl<'a> Poller<'a> {
    pub fn new(cx: &'a Context, expected: Expected, ignore_silent: bool) -> Self {
        let mut tracker = Tracker::default();
        (tracker.expected, tracker.ignore_silent) = (expected, ignore_silent);
        Self {
            cx,
            tracker,
            reports: Reports::new(),
            slurm: None,
            first_poll: None,
            pools: Pools::default(),
        }
    }

    pub fn poll(&mut self) -> Result<Fleet> {
        let is_cached = (self.slurm.as_ref())
            .is_some_and(|(_, asked)| sys::instant() - *asked < ASK_SLURM_EVERY);
        if matches!(self.tracker.expected, Expected::RunningInSlurm) && !is_cached {
            self.slurm = Some((self.ask_slurm().map_err(Error::Slurm)?, sys::instant()));
            self.pools = read_pools(self.cx);
        }
        let fleet = self.read_and_count()?;
        // A node may have come up since Slurm was asked.
        if is_cached && fleet.converged() {
            self.slurm = None;
            return self.poll();
        }
        Ok(fleet)
    }

    /// From now on, polls count the nodes as the rollout behind this gate needs them counted.
    pub fn follow(&mut self, gate: &Gate) {
        self.tracker.published_after = Some(gate.before.clone());
        self.tracker.admitted = gate.admitted_nodes();
    }

    fn ask_slurm(&self) -> Result<Vec<SlurmNode>, String> {
        let answer = slurm::ask(
            self.cx,
            "scontrol",
            &["--local", "--all", "--oneliner", "show", "node"],
        );
        let mut nodes = slurm_nodes::parse(&answer.map_err(|error| error.to_string())?)?;
        // A head node that also runs jobs applies no updates, and so never reports.
        if dna::read_or_empty(self.cx).is_head_node() {
            let own = identity::name(self.cx);
            nodes.retain(|node| node.name != own && node.host.as_ref() != Some(&own));
        }
        Ok(nodes)
    }

    fn read_and_count(&mut self) -> Result<Fleet> {
        let wanted = self.tracker.wanted();
        let is_wanted = |node: &_| wanted.as_ref().is_none_or(|all| all.contains(node));
        self.reports = reports::read(self.cx, is_wanted, std::mem::take(&mut self.reports))?;
        // Read last, so that a publish during the listing cannot pass for convergence.
        let trigger = trigger::read(self.cx)?;
        let server_clock = self
            .first_poll
            .is_none()
            .then(|| self.read_server_clock(&trigger));
        let (_, began) = *self
            .first_poll
            .get_or_insert((server_clock.unwrap_or_default(), sys::instant()));
        Ok(self.tracker.count(Sample {
            trigger,
            reports: &self.reports,
            pools: self.pools.clone(),
            slurm: self.slurm.as_ref().map(|(nodes, _)| nodes.as_slice()),
            server_clock,
            head_clock: sys::now(),
            steady_clock: sys::instant() - began,
        }))
    }

    /// Where the server cannot be asked, this is the later of its newest file's time and our own clock less `CLOCK_ERROR`.
    fn read_server_clock(&self, trigger: &Trigger) -> Timestamp {
        let files = self
            .reports
            .values()
            .filter_map(|report| Some(report.stamp?.changed_at.into()));
        let times = files
            .chain(trigger.changed_at.map(Into::into))
            .chain([folder::server_time(self.cx).unwrap_or_else(|| sys::now().minus(CLOCK_ERROR))]);
        times.max().unwrap_or_default()
    }

    /// By the file server's clock.
    pub fn now(&self) -> Timestamp {
        self.first_poll
            .map_or_else(sys::now, |(time, then)| time.plus(sys::instant() - then))
    }
}

fn read_pools(cx: &Context) -> Pools {
    let templates = launch_templates::read_list(cx).unwrap_or_else(|error| Err(error.to_string()));
    let names = templates.map(|list| {
        list.into_iter()
            .filter_map(|template| template.pool)
            .collect()
    });
    let config = cluster_config::read(cx, yaml::parse).map_err(|error| error.to_string());
    // A cluster that is not ParallelCluster's has neither file.
    let files = [launch_templates::LIST, cluster_config::NAME].map(|name| cx.shared(name));
    let has_either = || Ok(files[0].try_exists()? || files[1].try_exists()?);
    if config.is_err() && matches!(worker::run(cx.limit(&files[0]), has_either), Ok(false)) {
        return Pools::default();
    }
    let pools = |mut config| {
        cluster_config::login_pools(&mut config)
            .iter()
            .map(Pool::of)
            .collect()
    };
    Pools::new(names, config.map(pools))
}
