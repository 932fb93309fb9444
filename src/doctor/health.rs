//! `doctor`'s checks of how the node and the fleet are doing.

use crate::cluster::status::State;
use crate::common::context::Context;
use crate::doctor::finding::{Finding, Findings, failed, ok, warning};
use crate::head::fleet::fleet_flags::ExpectedNodes;
use crate::head::fleet::member::Member;
use crate::head::fleet::{command, notes, render, screen};
use crate::node::report::snapshot::Snapshot;
use crate::node::tick::admission;
use crate::sys::sensitive::Sensitive;

const PILE_OF_REPORTS: usize = 100;

pub fn node(cx: &Context) -> Finding {
    let read = |node| admission::foresee_status(cx, &node);
    match Snapshot::read_without_lock(cx).and_then(read) {
        Err(error) => failed(error, "correct that first"),
        Ok(status) if status.has_failed() => failed(
            format_args!(
                "this node has failed: {}",
                status.reason.as_ref().map_or("", Sensitive::shown)
            ),
            "`status` shows more; the node retries by itself",
        ),
        Ok(status) if status.state == State::Unknown => warning(
            "this node's state is unknown, because the trigger is gone",
            "check that the shared storage is mounted",
        ),
        Ok(status) => ok(format_args!("this node is {}", status.state)),
    }
}

pub fn fleet(cx: &Context) -> Findings {
    let fleet =
        match command::poller(cx, &ExpectedNodes::default()).and_then(|mut poller| poller.poll()) {
            Ok(fleet) => fleet,
            Err(error) => {
                return vec![(
                    "fleet",
                    warning(error, "run `doctor` again when that works"),
                )];
            }
        };
    let is_obstacle =
        |node: &&Member| node.has_failed() || node.is(State::Paused) || node.is(State::Silent);
    let obstacles = screen::hosts(fleet.present().filter(is_obstacle).map(|node| &node.name));
    let mut troubles = if fleet.converged() {
        fleet.pools.describe()
    } else {
        notes::absent_nodes(&fleet)
    };
    if !obstacles.is_empty() {
        troubles.push(format!(
            "these nodes are paused, failed or silent, and would fail the next update: {obstacles}"
        ));
    }
    if troubles.is_empty() && !fleet.converged() {
        troubles.push(format!(
            "the fleet has not converged ({})",
            render::summary(&fleet)
        ));
    }
    let finding = if troubles.is_empty() {
        ok("the fleet has converged, and no node is paused")
    } else {
        warning(troubles.join("; "), "`fleet` shows why")
    };
    let mut findings = vec![("fleet", finding)];
    // Cloud nodes vanish without notice, and each report that they leave slows `fleet` down.
    let gone = fleet
        .nodes
        .iter()
        .filter(|node| node.is_lost() && node.last_report().is_some())
        .count();
    if gone >= PILE_OF_REPORTS {
        let detail = format!("{gone} reports are of nodes that are silent");
        findings.push((
            "old-reports",
            warning(detail, "pcluster-check-update fleet prune --older-than 1d"),
        ));
    }
    findings
}
