//! One look at the fleet after another.

use crate::base::node_name::NodeName;
use crate::config::Settings;
use crate::error::Result;
use crate::policy::fleet::{Fleet, judge};
use crate::shared::reports::{self, Reports};
use crate::shared::trigger;
use crate::sys;

/// Looks at the fleet, and remembers the reports for the next look.
pub struct Survey<'a> {
    pub settings: &'a Settings,
    /// In natural order. `None` means every node that has a report.
    expected: Option<Vec<NodeName>>,
    pub ignore_silent: bool,
    pub reports: Reports,
}

impl<'a> Survey<'a> {
    pub fn new(
        settings: &'a Settings,
        expected: Option<Vec<NodeName>>,
        ignore_silent: bool,
    ) -> Self {
        Self {
            settings,
            expected,
            ignore_silent,
            reports: Reports::new(),
        }
    }

    pub fn look(&mut self) -> Result<Fleet> {
        let wanted = |node: &NodeName| {
            self.expected
                .as_ref()
                .is_none_or(|all| all.binary_search(node).is_ok())
        };
        self.reports = reports::read(self.settings, wanted, std::mem::take(&mut self.reports))?;
        // Read last, so that a publish during the listing cannot pass for convergence.
        let trigger = trigger::read(self.settings)?;
        let now = sys::now();
        let judged = |node| {
            judge(
                node,
                self.reports.get(node).map(|stored| &stored.report),
                &trigger,
                now,
            )
        };
        let nodes = match &self.expected {
            Some(expected) => expected.iter().map(judged).collect(),
            None => self.reports.keys().map(judged).collect(),
        };
        Ok(Fleet::new(trigger, nodes, self.ignore_silent, now))
    }
}
