//! Which processes must end with an unsuccessful action, so that its retry runs alone.

use std::collections::HashSet;

use crate::base::process::{ProcessIdentity, Sighting};

/// `known` are those that an earlier look found, whose parents may have been ended since.
/// `serves_a_mount` is asked only of an action that runs Chef.
pub fn to_end<'a>(
    leader: &ProcessIdentity,
    runs_chef: bool,
    known: &[ProcessIdentity],
    all: &'a [Sighting],
    mut serves_a_mount: impl FnMut(&Sighting) -> bool,
) -> Vec<&'a Sighting> {
    // An id is reused only after its group has emptied.
    let is_reused = (all.iter())
        .any(|it| it.identity.pid == leader.pid && it.identity.start_ticks != leader.start_ticks);
    let sessions: HashSet<_> = known.iter().chain([leader]).map(|it| it.session).collect();
    let is_root = |it: &Sighting| {
        let ProcessIdentity {
            pid,
            session,
            start_ticks,
            ..
        } = it.identity;
        let in_group = !is_reused
            && (it.group, session) == (leader.pid, leader.session)
            && start_ticks >= leader.start_ticks;
        // An orphan in a session of its own is a daemon, which a custom action may mean to leave.
        in_group
            || (it.is_marked && (runs_chef || sessions.contains(&session)))
            || known
                .iter()
                .any(|known| (known.pid, known.start_ticks) == (pid, start_ticks))
    };
    let family = with_descendants(all, is_root);
    let spared = with_descendants(all, |it| {
        runs_chef && family.contains(&it.identity.pid) && serves_a_mount(it)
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
