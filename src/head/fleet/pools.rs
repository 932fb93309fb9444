//! The login pools. Slurm does not know login nodes, and a replacement has a new name, so only a
//! pool's `Count` says how many must report.

use serde::Serialize;
use serde_json::Value;

use crate::cluster::status::State;
use crate::head::fleet::member::Member;
use crate::head::fleet::slurm_nodes::Absence;
use crate::sys::text::counted;

#[derive(Clone, Default, Serialize)]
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
    /// From one of `LoginNodes.Pools` in the cluster's configuration.
    pub fn of(pool: &Value) -> Self {
        let count = pool["Count"].as_str().and_then(|count| count.parse().ok());
        Self {
            name: pool["Name"].as_str().unwrap_or_default().to_owned(),
            count: count.map(|count: u16| count.into()),
            reporting: 0,
        }
    }

    pub fn is_short(&self) -> bool {
        self.count.is_none_or(|count| self.reporting < count)
    }

    pub fn missing(&self) -> usize {
        self.count.unwrap_or(0).saturating_sub(self.reporting)
    }
}

impl Pools {
    /// From the `names` that the launch templates list, and the `configured` pools. Where that list is
    /// unusable, those stand in for it.
    pub fn new(names: Result<Vec<String>, String>, configured: Result<Vec<Pool>, String>) -> Self {
        let mut pools = Self {
            are_unknown: names.is_err() && configured.is_err(),
            ..Self::default()
        };
        match configured {
            Ok(configured) => {
                pools.total = configured.iter().map(|pool| pool.count).sum();
                pools.listed = configured;
            }
            Err(problem) => pools.problems.push(problem),
        }
        let listed = |name: String| {
            let configured = pools.listed.iter().find(|pool| pool.name == name);
            Pool {
                name,
                ..configured.cloned().unwrap_or_default()
            }
        };
        match names {
            Ok(names) => pools.listed = names.into_iter().map(listed).collect(),
            Err(problem) => pools.problems.push(problem),
        }
        pools
    }

    /// One sentence for each pool that is short, and for each problem.
    pub fn describe(&self) -> Vec<String> {
        let mut sentences = Vec::new();
        for pool in self.listed.iter().filter(|pool| pool.is_short()) {
            let (name, missing) = (&pool.name, pool.missing());
            let verb = if missing == 1 { "has" } else { "have" };
            sentences.push(match pool.count.map(|count| counted(count, "login node")) {
                Some(all) => format!("Pool {name}: {missing} of {all} {verb} not reported"),
                None => format!("Pool {name}: cluster-config.yaml gives no usable Count"),
            });
        }
        for problem in &self.problems {
            sentences.push(format!("The login pools may be miscounted: {problem}"));
        }
        sentences
    }

    pub fn are_short(&self) -> bool {
        self.are_unknown || self.listed.iter().any(Pool::is_short)
    }

    /// Whether the pool of that name, or with `None` any pool, is to have a node. In doubt it is.
    pub fn may_have(&self, name: Option<&str>) -> bool {
        if self.listed.is_empty() {
            return self.total != Some(0);
        }
        let is_meant = |pool: &&Pool| name.is_none_or(|name| name == pool.name);
        self.listed
            .iter()
            .filter(is_meant)
            .any(|pool| pool.count != Some(0))
    }

    /// Counts the login nodes that report, and leaves out the silent ones that others have replaced.
    pub fn count(&mut self, nodes: &mut [Member]) {
        let login_nodes = nodes.iter_mut().filter(|node| node.is_login_node());
        let (silent, mut live): (Vec<_>, Vec<_>) =
            login_nodes.partition(|node| node.is(State::Silent));
        // A report without a pool fills a place that is left in any.
        live.sort_by_key(|node| pool_of(node).is_none());
        for node in &live {
            let fits = |pool: &&mut Pool| match pool_of(node) {
                Some(name) => name == pool.name,
                None => pool.missing() > 0,
            };
            if let Some(pool) = self.listed.iter_mut().find(fits) {
                pool.reporting += 1;
            }
        }
        for node in silent {
            let own = pool_of(node);
            let is_needed_by =
                |pool: &Pool| pool.is_short() && own.is_none_or(|own| own == pool.name);
            let is_replaced = match self.total {
                _ if !self.listed.is_empty() => !self.listed.iter().any(is_needed_by),
                Some(total) => live.len() >= total,
                None => {
                    node.absence = (!node.is_fresh() && node.is_lost()).then_some(Absence::Silent);
                    continue;
                }
            };
            node.absence = is_replaced.then_some(Absence::Replaced);
        }
    }
}

fn pool_of(node: &Member) -> Option<&str> {
    node.last_report()?.pool.as_deref()
}
