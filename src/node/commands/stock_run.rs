//! Chef's result in an attempt that is still running. The stock script sleeps for 60 s after Chef,
//! which is longer than a prolog waits.

use crate::chef::chef_log::ChefLog;
use crate::chef::log_reader::ChefResult;
use crate::cluster::incident::Incident;
use crate::common::context::Context;
use crate::common::failure::{Failure, FailureKind};
use crate::common::paths;
use crate::common::values::Action;
use crate::mounts::state::{self, MountState};
use crate::node::report::failures;
use crate::node::tick::closing;
use crate::sys;
use crate::sys::sensitive::Sensitive;
use crate::update::child::Ending;
use crate::update::facts::Facts;
use crate::update::record::Attempt;

/// A running attempt of the stock script at the published version.
pub struct StockRun<'a> {
    facts: &'a Facts,
    attempt: &'a Attempt,
    log: ChefLog,
    seen: ChefResult,
}

pub enum EarlyResult {
    /// Chef has applied the version, and no mount is owed.
    Applied,
    Failed(Box<Incident>),
}

impl<'a> StockRun<'a> {
    /// `None` unless the record has such an attempt.
    pub fn follow(cx: &Context, facts: &'a Facts) -> Option<Self> {
        let (attempt, run) = facts.record.running()?;
        let is_stock = matches!(cx.settings.action(), Action::Program(program, _) if paths::is_stock_action(&program));
        if !is_stock || !facts.record.action_runs_chef || facts.target() != Some(&attempt.version) {
            return None;
        }
        let log = ChefLog::resume(cx, run.chef_log.clone()?);
        Some(Self {
            facts,
            attempt,
            log,
            seen: ChefResult::default(),
        })
    }

    /// `None` while Chef runs, and if only the rest of the tick can say how the node ends up.
    pub fn read_result(&mut self, cx: &Context) -> Option<EarlyResult> {
        let evidence = closing::gather_evidence(
            cx,
            self.facts,
            &self.attempt.version,
            &Ending::Exited(0),
            &self.log.read(),
        );
        self.seen = evidence.chef.clone();
        if evidence.chef.fatal.is_some() {
            let cause = evidence.chefs_fault()?;
            let failure = Failure {
                at: sys::now(),
                kind: Some(FailureKind::Chef),
                reason: Sensitive::new("Chef failed", format!("Chef failed: {cause}")),
                cause: Some(Sensitive::new("Chef failed", cause)),
                last_output: Vec::new(),
            };
            return Some(EarlyResult::Failed(Box::new(failures::incident(
                cx,
                self.attempt,
                &failure,
            ))));
        }
        if !evidence.is_success() {
            return None;
        }
        let mut facts = self.facts.clone();
        facts.record.mounts = state::ledger_after(cx, &facts, &evidence).0;
        let owed = state::owed(cx, &facts, &MountState::read(cx, &facts));
        owed.serious.is_none().then_some(EarlyResult::Applied)
    }

    /// Whether Chef has logged a result since `read_result`.
    pub fn has_new_result(&mut self) -> bool {
        self.log
            .read()
            .own_run()
            .is_some_and(|run| run.result() != self.seen)
    }
}
