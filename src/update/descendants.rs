//! Which processes must end with an unsuccessful action, so that its retry runs alone.

use std::collections::HashSet;

use crate::common::systemd;
use crate::sys::process::{ProcessIdentity, ProcessInfo};
use crate::update::record::Record;

/// `serves_a_mount` is asked only of an action that runs Chef.
pub fn to_end<'a>(
    leader: &ProcessIdentity,
    record: &Record,
    all: &'a [ProcessInfo],
    mut serves_a_mount: impl FnMut(&ProcessInfo) -> bool,
) -> Vec<&'a ProcessInfo> {
    // An earlier look found these, and their parents may have been ended since.
    let (known, runs_chef) = (&record.action_processes, record.action_runs_chef);
    // An id is reused only after its group has emptied.
    let is_reused = (all.iter()).any(|process| {
        process.identity.pid == leader.pid && process.identity.start_ticks != leader.start_ticks
    });
    let sessions: HashSet<_> = known
        .iter()
        .chain([leader])
        .map(|process| process.session)
        .collect();
    let in_group = |process: &ProcessInfo| {
        !is_reused
            && (process.group, process.identity.session) == (leader.pid, leader.session)
            && process.identity.start_ticks >= leader.start_ticks
    };
    // An orphan in a session of its own is a daemon, which a custom action or a complete Chef run
    // means to leave. Chef gives every command such a session, so otherwise it may be a hung `mount`.
    // Anyone can copy the mark.
    let is_stray = |process: &ProcessInfo| {
        runs_chef
            && !process.is_other_user
            && (!record.has_chef_completed
                || process.name.trim_start_matches('u').starts_with("mount"))
    };
    let is_root = |process: &ProcessInfo| {
        in_group(process)
            || (process.is_marked
                && (is_stray(process) || sessions.contains(&process.identity.session)))
            || known.iter().any(|known| {
                (known.pid, known.start_ticks)
                    == (process.identity.pid, process.identity.start_ticks)
            })
    };
    let in_other_service = |process: &ProcessInfo| {
        !in_group(process)
            && process.service != record.action_service
            && process
                .service
                .as_ref()
                .is_some_and(|name| name != systemd::SERVICE)
    };
    let family = with_descendants(all, is_root);
    let spared = with_descendants(all, |process| {
        family.contains(&process.identity.pid)
            && (in_other_service(process) || (runs_chef && serves_a_mount(process)))
    });
    all.iter()
        .filter(|process| {
            family.contains(&process.identity.pid) && !spared.contains(&process.identity.pid)
        })
        .collect()
}

fn with_descendants(
    all: &[ProcessInfo],
    mut is_root: impl FnMut(&ProcessInfo) -> bool,
) -> HashSet<i32> {
    let mut found: HashSet<_> = all
        .iter()
        .filter(|process| is_root(process))
        .map(|process| process.identity.pid)
        .collect();
    loop {
        let before = found.len();
        for process in all {
            if found.contains(&process.parent) {
                found.insert(process.identity.pid);
            }
        }
        if found.len() == before {
            return found;
        }
    }
}

/// An EFS mount with TLS hangs without its tunnel, and the watchdog restarts the tunnels.
pub fn serves_a_mount(command_line: &[String]) -> bool {
    let mut names = command_line
        .iter()
        .map(|word| word.rsplit('/').next().unwrap_or_default());
    let program = names.find(|name| !name.starts_with("python") && !name.starts_with('-'));
    // The kernel keeps 15 bytes of `amazon-efs-mount-watchdog` as the name.
    program.is_some_and(|name| {
        ["stunnel", "efs-proxy", "amazon-efs-moun"]
            .iter()
            .any(|helper| name.starts_with(helper))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn orphan(pid: i32, parent: i32, service: &str, is_other_user: bool) -> ProcessInfo {
        let identity = ProcessIdentity {
            pid,
            session: pid,
            ..ProcessIdentity::default()
        };
        ProcessInfo {
            identity,
            parent,
            group: pid,
            is_marked: true,
            is_other_user,
            service: Some(service.to_owned()),
            ..ProcessInfo::default()
        }
    }

    #[test]
    fn the_mark_condemns_neither_another_service_nor_an_ordinary_user() {
        let all = [
            orphan(10, 1, "sshd.service", false),
            orphan(11, 10, "sshd.service", true),
            orphan(12, 1, "sshd.service", true),
            orphan(13, 1, "slurmd.service", false),
            orphan(14, 13, "sshd.service", true),
            orphan(15, 1, systemd::SERVICE, false),
        ];
        let record = Record {
            action_runs_chef: true,
            action_service: Some("sshd.service".to_owned()),
            ..Record::default()
        };
        let doomed = to_end(&orphan(5, 1, "", false).identity, &record, &all, |_| false);
        assert_eq!(
            doomed.iter().map(|it| it.identity.pid).collect::<Vec<_>>(),
            [10, 11, 15]
        );
    }
}
