//! The login pools. Slurm does not know login nodes, and a replacement has a new name, so only a
//! pool's `Count` says how many must report.

use serde::Serialize;

use crate::cluster::status::State;
use crate::head::fleet::member::Member;
use crate::head::fleet::slurm_nodes::Absence;
use crate::sys::text::counted;

#[derive(Clone, Serialize)]
pub struct Pool {
    pub name: String,
    /// `None` if it cannot be read.
    pub count: Option<usize>,
    /// Its nodes that are not silent.
    pub reporting: usize,
}

#[derive(Clone, Default)]
pub struct Pools {
    pub listed: Vec<Pool>,
    /// Where no pool is listed, as before ParallelCluster 3.16: how many login nodes there should be.
    pub total: Option<usize>,
    /// Nothing says whether the cluster has pools.
    pub are_unknown: bool,
    /// What is wrong with the files that say all this.
    pub problems: Vec<String>,
}

impl Pool {
    pub fn is_short(&self) -> bool {
        self.count.is_none_or(|count| self.reporting < count)
    }

    pub fn missing(&self) -> usize {
        self.count.unwrap_or(0).saturating_sub(self.reporting)
    }
}

impl Pools {
    /// From the `names` that the launch templates list, and the configuration's `counts`.
    pub fn new(
        names: Result<Vec<String>, String>,
        counts: Result<Vec<(String, Option<usize>)>, String>,
    ) -> Self {
        let mut problems: Vec<_> = names
            .clone()
            .err()
            .into_iter()
            .chain(counts.clone().err())
            .collect();
        let are_unknown = problems.len() == 2;
        let total = counts
            .as_ref()
            .ok()
            .and_then(|counts| counts.iter().map(|(_, count)| *count).sum());
        let mut pools = counts.clone().unwrap_or_default();
        if let Ok(names) = names {
            let count = |name: &String| pools.iter().find(|(other, _)| other == name)?.1;
            pools = names
                .iter()
                .map(|name| (name.clone(), count(name)))
                .collect();
        }
        for (name, _) in pools
            .iter()
            .filter(|(_, count)| count.is_none() && counts.is_ok())
        {
            problems.push(format!(
                "cluster-config.yaml has no usable Count for the pool {name}"
            ));
        }
        let listed = pools.into_iter().map(|(name, count)| Pool {
            name,
            count,
            reporting: 0,
        });
        Self {
            listed: listed.collect(),
            total,
            are_unknown,
            problems,
        }
    }

    /// One sentence for each pool that is short, and for each problem.
    pub fn describe(&self) -> Vec<String> {
        let short = |pool: &Pool| {
            let (name, missing, all) = (
                &pool.name,
                pool.missing(),
                counted(pool.count?, "login node"),
            );
            let verb = if missing == 1 { "has" } else { "have" };
            (missing > 0).then(|| format!("Pool {name}: {missing} of {all} {verb} not reported"))
        };
        let problems = self
            .problems
            .iter()
            .map(|problem| format!("The login pools may be miscounted: {problem}"));
        self.listed
            .iter()
            .filter_map(short)
            .chain(problems)
            .collect()
    }

    pub fn are_short(&self) -> bool {
        self.are_unknown || self.listed.iter().any(Pool::is_short)
    }

    /// Counts the login nodes that report, and leaves out the silent ones that others have replaced.
    pub fn count(&mut self, nodes: &mut [Member]) {
        let login_nodes = nodes.iter_mut().filter(|node| node.status.is_login_node());
        let (silent, mut live): (Vec<_>, Vec<_>) =
            login_nodes.partition(|node| node.is(State::Silent));
        // A report without a pool fills a place that is left in any.
        live.sort_by_key(|node| node.status.pool.is_none());
        for node in &live {
            let fits = |pool: &&mut Pool| {
                node.status
                    .pool
                    .as_ref()
                    .map_or(pool.missing() > 0, |name| *name == pool.name)
            };
            if let Some(pool) = self.listed.iter_mut().find(fits) {
                pool.reporting += 1;
            }
        }
        for node in silent {
            let may_be_own = |pool: &&Pool| {
                node.status
                    .pool
                    .as_ref()
                    .is_none_or(|name| *name == pool.name)
            };
            node.absence = match self.total {
                _ if !self.listed.is_empty() => {
                    (!self.listed.iter().filter(may_be_own).any(Pool::is_short))
                        .then_some(Absence::Replaced)
                }
                Some(total) => (live.len() >= total).then_some(Absence::Replaced),
                None => (!node.is_fresh && node.is_gone()).then_some(Absence::Silent),
            };
        }
    }
}
