//! Flags, the config file and defaults, in that order, as validated settings.

use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::Duration;

use crate::common::config_file::ConfigFile;
use crate::common::duration::Timeout;
use crate::common::error::{Error, Result};
use crate::common::flags::SettingFlags;
use crate::common::node_name::NodeName;
use crate::common::paths::{self, Root, absolute};
use crate::common::values::{Action, DuringJobs, UserPath};

/// Where a field is `None`, its default costs a file read, so it is found only when it is needed.
#[derive(Clone, Debug)]
pub struct Settings {
    pub root: Root,
    pub config_file: PathBuf,
    pub trigger_file: PathBuf,
    pub checkpoint_file: PathBuf,
    action: Option<Action>,
    pub read_timeout: Duration,
    pub node_bootstrap_timeout: Option<Duration>,
    pub kill_grace: Duration,
    pub log_file: PathBuf,
    pub restore_before_retry: Vec<PathBuf>,
    pub node_name: OnceLock<NodeName>,
    pub report: bool,
    pub metrics_file: Option<PathBuf>,
    pub dna_timeout: Duration,
    pub cluster_readiness_check_enabled: bool,
    pub action_runs_chef: Option<bool>,
    pub verify_mounts: bool,
    pub mend_mounts: bool,
    pub ignore_mounts: Vec<PathBuf>,
    pub max_refusals: u16,
    pub prolog_timeout: Duration,
    pub adopt_boot_version: bool,
    pub during_jobs: DuringJobs,
    pub log_idle_ticks: bool,
}

impl Settings {
    pub fn load(flags: &SettingFlags) -> Result<Self> {
        let file = ConfigFile::read(&config_path(flags), flags.config.is_some())?;
        Ok(Self::merge(flags.clone(), file))
    }

    /// Takes what is usable of a broken config file, for commands that need settings even to say that it is broken.
    pub fn load_leniently(flags: &SettingFlags) -> (Self, Option<Error>) {
        match Self::load(flags) {
            Ok(settings) => (settings, None),
            Err(error) => (
                Self::merge(flags.clone(), ConfigFile::salvage(&config_path(flags))),
                Some(error),
            ),
        }
    }

    fn merge(flags: SettingFlags, file: ConfigFile) -> Self {
        let root = root(&flags);
        let path = |given: Option<UserPath>, default| {
            given.map_or_else(|| root.join(default), |given| given.0)
        };
        let time = |given: Option<Timeout>, seconds| {
            given.map_or(Duration::from_secs(seconds), |given| given.0)
        };
        Self {
            config_file: config_path(&flags),
            trigger_file: path(flags.trigger_file.or(file.trigger_file), paths::TRIGGER),
            checkpoint_file: path(
                flags.checkpoint_file.or(file.checkpoint_file),
                paths::CHECKPOINT,
            ),
            action: flags.action.or(file.action),
            read_timeout: time(flags.read_timeout.or(file.read_timeout), 20),
            node_bootstrap_timeout: (flags.node_bootstrap_timeout)
                .or(file.node_bootstrap_timeout)
                .map(|timeout| timeout.0),
            kill_grace: time(flags.kill_grace.or(file.kill_grace), 10),
            log_file: path(flags.log_file.or(file.log_file), paths::LOG),
            restore_before_retry: match file.restore_before_retry {
                Some(given) => given.into_iter().map(|path| path.0).collect(),
                None => vec![root.join(paths::STORAGE_MAPPING)],
            },
            node_name: flags
                .node_name
                .or(file.node_name)
                .map_or_else(OnceLock::new, OnceLock::from),
            report: file.report.unwrap_or(true),
            metrics_file: file.metrics_file.map(|path| path.0),
            dna_timeout: time(flags.dna_timeout.or(file.dna_timeout), 300),
            cluster_readiness_check_enabled: file.cluster_readiness_check_enabled.unwrap_or(true),
            action_runs_chef: file.action_runs_chef,
            verify_mounts: file.verify_mounts.unwrap_or(true),
            mend_mounts: file.mend_mounts.unwrap_or(true),
            ignore_mounts: file
                .ignore_mounts
                .iter()
                .flatten()
                .map(|directory| absolute(directory))
                .collect(),
            max_refusals: file.max_refusals.unwrap_or(3),
            // slurmd loses a prolog that outlasts a reconfigure by 60 s.
            prolog_timeout: time(file.prolog_timeout, 50),
            adopt_boot_version: file.adopt_boot_version.unwrap_or(true),
            during_jobs: file.during_jobs.unwrap_or_default(),
            log_idle_ticks: file.log_idle_ticks.unwrap_or(true),
            root,
        }
    }

    pub fn action(&self) -> Action {
        self.action.clone().unwrap_or_else(|| {
            let [newer, older] =
                paths::STOCK_ACTIONS.map(|name| self.root.join(paths::SCRIPTS).join(name));
            let script = if !newer.exists() && older.exists() {
                older
            } else {
                newer
            };
            Action::Program(script, Vec::new())
        })
    }

    /// Whether an attempt succeeds only with proof from Chef and the mount table.
    pub fn runs_chef(&self) -> bool {
        (self.action_runs_chef).unwrap_or_else(|| {
            self.action().is_parallelclusters() && self.root.join(paths::CHEF_CONFIG).exists()
        })
    }
}

fn root(flags: &SettingFlags) -> Root {
    Root(flags.root.clone().map_or_else(|| "/".into(), |path| path.0))
}

fn config_path(flags: &SettingFlags) -> PathBuf {
    flags
        .config
        .clone()
        .map_or_else(|| root(flags).join(paths::CONFIG), |path| path.0)
}
