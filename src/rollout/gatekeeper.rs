//! Every change to the gate. Each is made under a local lock, so that none undoes another.

use super::gate_file;
use super::rules::gate::{Act, Found, Gate};
use super::rules::pass::Change;
use crate::base::version::Version;
use crate::config::{Settings, paths};
use crate::error::{Error, Result};
use crate::node::identity;
use crate::node::lock::Lock;
use crate::shared::{clock, trigger};
use crate::sys::{self, atomic, worker};

pub fn act(reason: Option<String>) -> Act {
    Act {
        by: identity::user(),
        at: sys::now(),
        reason,
    }
}

/// Shuts `gate`, and only then publishes its version. `prepare` runs once it is clear that this may be done.
pub fn shut(
    settings: &Settings,
    mut gate: Gate,
    prepare: impl FnOnce() -> Result<()>,
) -> Result<Gate> {
    let _held = lock(settings)?;
    let (found, before) = (gate_file::read_usable(settings)?, trigger::read(settings)?);
    let is_published = gate.version.is_some() && gate.version == before.version;
    // An empty trigger may be about to get the gated version back.
    let open = found.governing().or(found
        .gate()
        .filter(|it| it.version.is_some() && before.version.is_none()));
    if let Some(open) =
        open.filter(|_| gate.version.is_none() || is_published || before.version.is_none())
    {
        return Err(Error::Usage(format!(
            "{open}; use `rollout resume` or `rollout release`"
        )));
    }
    if let Some(version) = gate.version.as_ref().filter(|_| is_published) {
        return Err(Error::Usage(format!(
            "{version} is already published, so it is too late to gate it"
        )));
    }
    prepare()?;
    (gate.before, gate.holds_before) = (before, open.is_some());
    write(settings, &gate)?;
    gate.version
        .iter()
        .try_for_each(|it| trigger::replace(settings, it).map(drop))?;
    Ok(gate)
}

/// Ends a halt. `change` brings the new flags.
pub fn resume(settings: &Settings, change: impl FnOnce(&mut Gate) -> Result<()>) -> Result<Gate> {
    let _held = lock(settings)?;
    let found = gate_file::read_usable(settings)?;
    let mut gate = found.gate().cloned().ok_or_else(no_rollout)?;
    if gate.version.is_none() && found.current().is_none() {
        remove(settings)?;
        return Err(Error::Usage(
            "the gate had expired when the next version came, and is now removed".to_owned(),
        ));
    }
    change(&mut gate)?;
    gate.halted = None;
    write(settings, &gate)?;
    // The last driver died between shutting the gate and publishing.
    if let (Some(version), Some(_)) = (&gate.version, found.ahead()) {
        trigger::replace(settings, version)?;
    }
    Ok(gate)
}

pub fn halt(settings: &Settings, reason: Option<String>) -> Result<Gate> {
    let _held = lock(settings)?;
    let found = gate_file::read_usable(settings)?;
    let Ok(Some((mut gate, written_at))) = found.file.clone() else {
        return Err(no_rollout());
    };
    // This write must not make the gate last longer.
    let now = clock::now(settings).unwrap_or(written_at);
    gate.lasts = gate
        .lasts
        .map(|it| it.saturating_sub(now.since(written_at)));
    gate.halted = Some(act(reason));
    write(settings, &gate).map(|()| gate)
}

/// `rollout release`. Returns whether there was a gate.
pub fn lift(settings: &Settings) -> Result<bool> {
    let _held = lock(settings)?;
    remove(settings)
}

/// Makes the change that the driver's `rule` asks for. Returns the gate as it was, and as it is.
pub fn apply(
    settings: &Settings,
    rule: impl FnOnce(&Found) -> Change,
) -> Result<(Found, Option<Gate>)> {
    let _held = lock(settings)?;
    let found = gate_file::read(settings)?;
    let after = match rule(&found) {
        Change::Keep => found.gate().cloned(),
        Change::Write(gate) => write(settings, &gate).map(|()| Some(*gate))?,
        Change::Remove => remove(settings).map(|_| None)?,
    };
    Ok((found, after))
}

/// Publishes past any gate of another version. Returns the version that it replaced.
pub fn publish(settings: &Settings, version: &Version) -> Result<Option<Version>> {
    let mut found = gate_file::read(settings)?;
    // Most fleets never have a gate, and whoever publishes there need not be able to take the lock.
    let _held = (found.file != Ok(None))
        .then(|| lock(settings))
        .transpose()?;
    if found.file != Ok(None) {
        found = gate_file::read(settings)?;
    }
    let is_rewrite = found.published() == Some(version);
    let is_gated = match found.gate() {
        Some(gate) => {
            gate.version.as_ref() == Some(version) || (is_rewrite && found.governing().is_some())
        }
        None => found.file.is_err() && is_rewrite,
    };
    if is_gated {
        return Err(Error::Usage(format!(
            "{version} is gated by a rollout; use `rollout resume` or `rollout release`"
        )));
    }
    // In the other order, the gated version would be open to all for a moment.
    let replaced = trigger::replace(settings, version)?;
    // An unreadable gate would hold up even a rollback. One that still waits for its version stays.
    if found.file.is_err()
        || found.gate().is_some_and(|it| it.version.is_some())
        || found.governing().is_some()
    {
        remove(settings)?;
    }
    Ok(replaced)
}

fn lock(settings: &Settings) -> Result<Lock> {
    Lock::take_within(settings, paths::GATE_LOCK, settings.read_timeout * 3)
}

fn no_rollout() -> Error {
    Error::Usage("there is no rollout; `rollout start` begins one".to_owned())
}

fn write(settings: &Settings, gate: &Gate) -> Result<()> {
    let path = gate_file::path(settings);
    let job = || atomic::PUBLIC.replace(&path, &serde_json::to_vec(gate)?);
    worker::run(settings.limit(&path), job)
        .map_err(Error::shared("write the rollout's gate", &path))
}

fn remove(settings: &Settings) -> Result<bool> {
    let path = gate_file::path(settings);
    worker::run(settings.limit(&path), || atomic::remove(&path))
        .map_err(Error::shared("remove the rollout's gate", &path))
}
