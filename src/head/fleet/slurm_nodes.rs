//! Which nodes Slurm says are running, from `scontrol --oneliner show node` in UTC.

use chrono::NaiveDateTime;
use derive_more::Display;
use serde::Serialize;

use crate::common::node_name::NodeName;
use crate::sys::text::shorten;
use crate::sys::time::Timestamp;

#[derive(Debug, PartialEq)]
pub struct SlurmNode {
    pub name: NodeName,
    pub absence: Option<Absence>,
    pub booted_at: Option<Timestamp>,
    /// A new instance has its name, and has not yet registered.
    pub is_unregistered: bool,
    /// When it got its reason. Slurm keeps that time for as long as the reason stays the same.
    pub reason_given_at: Option<Timestamp>,
    pub host: Option<NodeName>,
    pub state: SlurmState,
}

/// Why a node is not expected to have the version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Display)]
#[serde(rename_all = "kebab-case")]
#[display(rename_all = "kebab-case")]
pub enum Absence {
    PoweredDown,
    Booting,
    Down,
    NotInSlurm,
    NotListed,
    /// A site's own machine in Slurm, which ParallelCluster does not update.
    Unmanaged,
    /// A login node whose pool is complete without it.
    Replaced,
    Silent,
}

/// What matters of a node, beyond whether it runs.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SlurmState {
    pub has_job: bool,
    pub is_drained: bool,
    /// Also if it is powered down, as a static node is that has found no capacity.
    pub is_down: bool,
    /// Why it is drained or down, unless that is only a scale-down or a queue's update strategy.
    pub fault_reason: Option<String>,
}

const UPDATE_STRATEGY: &str = "updating node state during cluster update";

/// An answer that is not understood must not pass for a cluster with no running node.
pub fn parse(answer: &str) -> Result<Vec<SlurmNode>, String> {
    // An admin's comment on a node can span lines.
    let lines = answer.lines().filter(|line| line.starts_with("NodeName="));
    let unexpected = |text: &str| {
        format!(
            "scontrol gave an unexpected answer: {:?}",
            shorten(text, 100)
        )
    };
    let nodes: Vec<_> = lines
        .map(|line| node(line).ok_or_else(|| unexpected(line)))
        .collect::<Result<_, _>>()?;
    if nodes.is_empty() && !answer.starts_with("No nodes in the system") {
        return Err(unexpected(answer));
    }
    Ok(nodes)
}

fn node(line: &str) -> Option<SlurmNode> {
    // The free text, which could hold anything, comes after these keys.
    let value = |key: &str| line.split(' ').find_map(|word| word.strip_prefix(key));
    let state = value("State=")?;
    let has = |flags: &[&str]| {
        state
            .split('+')
            .any(|flag| flags.contains(&flag.trim_end_matches('*')))
    };
    let absence = if has(&["POWERING_UP", "REBOOT_ISSUED"]) {
        Some(Absence::Booting)
    } else if has(&["POWERED_DOWN", "POWERING_DOWN", "FUTURE"]) {
        Some(Absence::PoweredDown)
    } else {
        has(&["DOWN"]).then_some(Absence::Down)
    };
    let time = |text: &str| {
        let time = NaiveDateTime::parse_from_str(text, "%Y-%m-%dT%H:%M:%S").ok()?;
        Some(Timestamp::from(time.and_utc()))
    };
    // A reason ends with who gave it, and when: `Not responding [root@2026-01-02T03:04:05]`.
    let signed = line.split_once(" Reason=").map(|(_, rest)| rest);
    let reason = signed.map(|rest| rest.split(" [").next().unwrap_or(rest).trim());
    let mut signatures = signed.into_iter().flat_map(|rest| rest.split('@').skip(1));
    let reason_given_at = signatures.find_map(|rest| time(rest.split_once(']')?.0));
    let fault_reason = reason
        .filter(|reason| !["", "(null)"].contains(reason) && !reason.starts_with(UPDATE_STRATEGY));
    Some(SlurmNode {
        host: value("NodeHostName=").and_then(|host| host.split('.').next()?.parse().ok()),
        state: SlurmState {
            has_job: has(&["ALLOCATED", "MIXED", "COMPLETING"])
                || value("CPUAlloc=").is_some_and(|count| count != "0"),
            is_drained: has(&["DRAIN", "FAIL", "POWER_DOWN"]),
            is_down: absence == Some(Absence::Down) || (has(&["DOWN"]) && has(&["POWERED_DOWN"])),
            fault_reason: fault_reason.map(|reason| shorten(reason, 200)),
        },
        name: value("NodeName=")?.parse().ok()?,
        absence,
        booted_at: value("BootTime=").and_then(time),
        is_unregistered: absence.is_none()
            && has(&["NOT_RESPONDING"])
            && value("BootTime=") == Some("None"),
        reason_given_at,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_flags_leave_a_node_out() {
        for (state, absence) in [
            ("MIXED+CLOUD+DRAIN", None),
            ("IDLE+CLOUD+POWER_DOWN", None),
            ("UNKNOWN+NOT_RESPONDING", None),
            ("IDLE+MAINTENANCE+RESERVED", None),
            (
                "IDLE+CLOUD+MAINTENANCE+POWERED_DOWN+RESERVED",
                Some(Absence::PoweredDown),
            ),
            (
                "ALLOCATED+CLOUD+NOT_RESPONDING+POWERING_UP",
                Some(Absence::Booting),
            ),
            ("DOWN+DRAIN", Some(Absence::Down)),
        ] {
            let line = format!(
                "NodeName=n1 OS=Linux 6.1 State={state} BootTime=None Reason=was State=DOWN\nmore text"
            );
            assert_eq!(parse(&line).unwrap()[0].absence, absence, "{state}");
        }
        assert!(parse("").is_err() && parse("NodeName=n1").is_err());
    }
}
