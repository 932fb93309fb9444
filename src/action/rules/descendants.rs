//! Which processes must end with an unsuccessful action, so that its retry runs alone.

use std::collections::HashSet;

use crate::base::process::{ProcessIdentity, Sighting};
use crate::tick::rules::record::Record;

/// Earlier releases did not record the action's service.
const OWN_SERVICE: &str = "pcluster-check-update.service";

/// `serves_a_mount` is asked only of an action that runs Chef.
pub fn to_end<'a>(
    leader: &ProcessIdentity,
    record: &Record,
    all: &'a [Sighting],
    mut serves_a_mount: impl FnMut(&Sighting) -> bool,
) -> Vec<&'a Sighting> {
    // An earlier look found these, and their parents may have been ended since.
    let (known, runs_chef) = (&record.action_processes, record.action_runs_chef);
    // An id is reused only after its group has emptied.
    let is_reused = (all.iter())
        .any(|it| it.identity.pid == leader.pid && it.identity.start_ticks != leader.start_ticks);
    let sessions: HashSet<_> = known.iter().chain([leader]).map(|it| it.session).collect();
    let in_group = |it: &Sighting| {
        !is_reused
            && (it.group, it.identity.session) == (leader.pid, leader.session)
            && it.identity.start_ticks >= leader.start_ticks
    };
    // An orphan in a session of its own is a daemon, which a custom action or a complete Chef run
    // means to leave. Chef gives every command such a session, so otherwise it may be a hung `mount`.
    // Anyone can copy the mark.
    let is_stray = |it: &Sighting| {
        runs_chef
            && !it.is_anothers
            && (!record.has_chef_completed || it.name.trim_start_matches('u').starts_with("mount"))
    };
    let is_root = |it: &Sighting| {
        in_group(it)
            || (it.is_marked && (is_stray(it) || sessions.contains(&it.identity.session)))
            || known.iter().any(|known| {
                (known.pid, known.start_ticks) == (it.identity.pid, it.identity.start_ticks)
            })
    };
    let in_other_service = |it: &Sighting| {
        !in_group(it)
            && it.service != record.action_service
            && it.service.as_ref().is_some_and(|name| name != OWN_SERVICE)
    };
    let family = with_descendants(all, is_root);
    let spared = with_descendants(all, |it| {
        family.contains(&it.identity.pid)
            && (in_other_service(it) || (runs_chef && serves_a_mount(it)))
    });
    all.iter()
        .filter(|it| family.contains(&it.identity.pid) && !spared.contains(&it.identity.pid))
        .collect()
}

fn with_descendants(all: &[Sighting], mut is_root: impl FnMut(&Sighting) -> bool) -> HashSet<i32> {
    let mut found: HashSet<_> = all
        .iter()
        .filter(|it| is_root(it))
        .map(|it| it.identity.pid)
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
            .any(|it| name.starts_with(it))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn orphan(pid: i32, parent: i32, service: &str, is_anothers: bool) -> Sighting {
        let identity = ProcessIdentity {
            pid,
            session: pid,
            ..ProcessIdentity::default()
        };
        Sighting {
            identity,
            parent,
            group: pid,
            is_marked: true,
            is_anothers,
            service: Some(service.to_owned()),
            ..Sighting::default()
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
            orphan(15, 1, OWN_SERVICE, false),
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
