//! Every change to the gate. Each is made under a local lock, so that none undoes another.

use crate::cluster::gate::{AuditEntry, Gate, GateRead};
use crate::cluster::{folder, gate_file, identity};
use crate::common::context::Context;
use crate::common::error::{Error, Result};
use crate::common::lock::Lock;
use crate::common::version::Version;
use crate::common::{paths, trigger};
use crate::head::rollout::pass::Change;
use crate::sys::{self, atomic};

pub fn audit_entry(reason: Option<String>) -> AuditEntry {
    AuditEntry {
        by: identity::user(),
        at: sys::now(),
        reason,
    }
}

/// Shuts `gate`, and only then publishes its version. `prepare` runs once it is clear that this may be done.
pub fn shut(
    cx: &Context,
    mut gate: Gate,
    may_replace_halted: bool,
    prepare: impl FnOnce() -> Result<()>,
) -> Result<Gate> {
    let _held = lock(cx)?;
    let (read, before) = (gate_file::read_usable(cx)?, trigger::read(cx)?);
    let is_published = gate.version.is_some() && gate.version == before.version;
    // An empty trigger may be about to get the gated version back.
    let open = match read.gate() {
        Some(gate) if gate.version.is_some() && before.version.is_none() => Some(gate),
        _ => read.governing(),
    };
    let replaces_halted =
        may_replace_halted && read.governing().is_some_and(|open| open.halted.is_some());
    if let Some(open) = open
        && !replaces_halted
        && (gate.version.is_none() || is_published || before.version.is_none())
    {
        return Err(Error::Usage(format!(
            "{open}; use `rollout resume`, `rollout release`, or after a halt `rollout start --next --force`"
        )));
    }
    if let Some(version) = &gate.version
        && is_published
    {
        return Err(Error::Usage(format!(
            "{version} is already published, so it is too late to gate it"
        )));
    }
    prepare()?;
    gate.before = before;
    if let Some(open) = open {
        gate.take_over(&read.bound(open));
    }
    write(cx, &gate)?;
    if let Some(version) = &gate.version {
        trigger::replace(cx, version)?;
    }
    Ok(gate)
}

/// Ends a halt. `change` brings the new flags.
pub fn resume(cx: &Context, change: impl FnOnce(&mut Gate) -> Result<()>) -> Result<Gate> {
    let _held = lock(cx)?;
    let read = gate_file::read_usable(cx)?;
    let mut gate = read.gate().cloned().ok_or_else(no_rollout)?;
    if gate.version.is_none() && read.current().is_none() {
        remove(cx)?;
        return Err(Error::Usage(
            "the gate had expired when the next version came, and is now removed".to_owned(),
        ));
    }
    change(&mut gate)?;
    gate.halted = None;
    write(cx, &gate)?;
    // The last driver died between shutting the gate and publishing.
    if let (Some(version), Some(_)) = (&gate.version, read.ahead()) {
        trigger::replace(cx, version)?;
    }
    Ok(gate)
}

pub fn halt(cx: &Context, reason: Option<String>) -> Result<Gate> {
    let _held = lock(cx)?;
    let read = gate_file::read_usable(cx)?;
    let Ok(Some((stored, written_at))) = read.file.clone() else {
        return Err(no_rollout());
    };
    // The version may have come while the gate had no driver, and it is that one which is halted.
    let mut gate = read.governing().map_or(stored, |gate| read.bound(gate));
    // This write must not make the gate last longer.
    let now = folder::server_time(cx).unwrap_or(written_at);
    gate.lasts = gate
        .lasts
        .map(|lasts| lasts.saturating_sub(now.since(written_at)));
    gate.halted = Some(audit_entry(reason));
    write(cx, &gate).map(|()| gate)
}

/// `rollout release`. Returns whether there was a gate.
pub fn lift(cx: &Context) -> Result<bool> {
    let _held = lock(cx)?;
    remove(cx)
}

/// Makes the change that the driver's `rule` asks for. Returns the gate as it was, and as it is.
pub fn apply(
    cx: &Context,
    rule: impl FnOnce(&GateRead) -> Change,
) -> Result<(GateRead, Option<Gate>)> {
    let _held = lock(cx)?;
    let read = gate_file::read(cx)?;
    let after = match rule(&read) {
        Change::Keep => read.gate().cloned(),
        Change::Write(gate) => write(cx, &gate).map(|()| Some(*gate))?,
        Change::Remove => remove(cx).map(|_| None)?,
    };
    Ok((read, after))
}

/// Publishes past any gate of another version. Returns the version that it replaced.
pub fn publish(cx: &Context, version: &Version) -> Result<Option<Version>> {
    let mut read = gate_file::read(cx)?;
    // Most fleets never have a gate, and whoever publishes there need not be able to take the lock.
    let mut _held = None;
    if read.file != Ok(None) {
        _held = Some(lock(cx)?);
        read = gate_file::read(cx)?;
    }
    let is_rewrite = read.published() == Some(version);
    let is_gated = match read.gate() {
        Some(gate) => {
            gate.version.as_ref() == Some(version) || (is_rewrite && read.governing().is_some())
        }
        None => read.file.is_err() && is_rewrite,
    };
    if is_gated {
        return Err(Error::Usage(format!(
            "{version} is gated by a rollout; use `rollout resume` or `rollout release`"
        )));
    }
    // The gate's version may have come while it had no driver, and only the trigger then names it.
    if let Some(gate) = read
        .governing()
        .filter(|gate| gate.version.is_none() && gate.halted.is_some())
    {
        write(cx, &read.bound(gate))?;
        read = gate_file::read(cx)?;
    }
    // In the other order, the gated version would be open to all for a moment.
    let replaced = trigger::replace(cx, version)?;
    let stays = |gate: &Gate| {
        let awaits_next =
            gate.version.is_none() && (read.ahead().is_some() || read.governing().is_none());
        (awaits_next && gate.rollback_version.as_ref() != Some(version))
            || gate.halt_of(version).is_some()
    };
    // An unreadable gate would hold up even a rollback.
    if read.file != Ok(None) && !read.gate().is_some_and(stays) {
        remove(cx)?;
    }
    Ok(replaced)
}

fn lock(cx: &Context) -> Result<Lock> {
    Lock::take_within(cx, paths::GATE_LOCK, cx.settings.read_timeout * 3)
}

fn no_rollout() -> Error {
    Error::Usage("there is no rollout; `rollout start` begins one".to_owned())
}

fn write(cx: &Context, gate: &Gate) -> Result<()> {
    let path = gate_file::path(cx);
    let job = || atomic::PUBLIC.replace(&path, &serde_json::to_vec(gate)?);
    cx.on_shared("write the rollout's gate", &path, job)
}

fn remove(cx: &Context) -> Result<bool> {
    let path = gate_file::path(cx);
    cx.on_shared("remove the rollout's gate", &path, || atomic::remove(&path))
}
