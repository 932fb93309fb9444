//! `doctor`'s checks of shared storage.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::cluster::dna::Dna;
use crate::cluster::{folder, gate_file, history, identity, reports};
use crate::common::context::Context;
use crate::common::trigger;
use crate::doctor::finding::{Finding, Findings, Grade, failed, in_worker, ok, warning};
use crate::doctor::permissions;
use crate::node::report::reporter;
use crate::sys::time::format_duration;
use crate::sys::{self, file, mount_table, worker};

const SLOW_READ: Duration = Duration::from_secs(1);
const NETWORK_FILESYSTEMS: [&str; 6] = ["nfs", "nfs4", "lustre", "gpfs", "beegfs", "ceph"];
const CHECK_STORAGE: &str =
    "check the head node's NFS server or the EFS mount target, and the network between";

pub fn check(cx: &Context, dna: &Dna) -> Findings {
    let path = &cx.settings.trigger_file;
    let started = Instant::now();
    let read = trigger::read(cx);
    let latency = started.elapsed();
    let trigger = match read {
        // Each further look would cost another timeout.
        Err(error) if worker::has_timed_out() => {
            return vec![("trigger", failed(error, CHECK_STORAGE))];
        }
        Err(error) => failed(
            error,
            "on the head node, make it a file with mode 0644 that holds one version",
        ),
        Ok(trigger) => {
            let content = match (&trigger.version, trigger.modified_at) {
                (Some(version), _) => format!("holds {version}"),
                (None, Some(_)) => "is empty".to_owned(),
                (None, None) => "does not exist, so nothing is published".to_owned(),
            };
            let detail = format!(
                "{} {content}; read in {} ms",
                path.display(),
                latency.as_millis()
            );
            let slow = SLOW_READ.min(cx.settings.read_timeout / 2);
            if latency > slow {
                warning(
                    format_args!("{detail}, over {}", format_duration(slow)),
                    CHECK_STORAGE,
                )
            } else {
                ok(detail)
            }
        }
    };
    vec![
        ("trigger", trigger),
        ("trigger-permissions", permissions::check(cx, path)),
        ("shared-mount", mount(cx, dna)),
        ("reports", reports(cx, dna)),
        ("rollout", rollout(cx)),
    ]
}

fn rollout(cx: &Context) -> Finding {
    match gate_file::read_usable(cx).map(|read| read.current().cloned()) {
        Ok(None) => ok("no rollout is under way"),
        Ok(Some(gate)) => warning(
            gate.describe(gate_file::has_driver(cx)),
            "unless `rollout start` is still running, run `rollout resume` or `rollout release` on the head node",
        ),
        Err(error) => failed(
            format_args!("{error}; no node starts a new version"),
            "`rollout release` on the head node",
        ),
    }
}

fn reports(cx: &Context, dna: &Dna) -> Finding {
    let must_write = cx.settings.report && !dna.is_head_node();
    let check = |directory: PathBuf, grade| {
        in_worker(cx, &directory, CHECK_STORAGE, || {
            shared_folder(&directory, must_write, grade)
        })
    };
    let findings = [
        check(reports::directory(cx), Grade::Failed),
        check(history::directory(cx), Grade::Warning),
    ];
    let own = folder::path(&reports::directory(cx), &identity::name(cx));
    let is_gone = || worker::run(cx.limit(&own), || own.try_exists()).is_ok_and(|exists| !exists);
    match findings {
        [finding, _] | [_, finding] if finding.result != Grade::Ok => finding,
        _ if must_write && reporter::has_reported(cx) && is_gone() => warning(
            format_args!(
                "{} is gone, so the head node calls this node silent",
                own.display()
            ),
            "none is needed: the node writes it again within half an hour",
        ),
        [finding, _] => finding,
    }
}

/// `result` is that of a folder which cannot be written.
fn shared_folder(directory: &Path, must_write: bool, result: Grade) -> io::Result<Finding> {
    let (shown, found) = (directory.display(), file::if_present(directory.metadata())?);
    if found
        .as_ref()
        .is_some_and(|found| found.mode() & 0o002 != 0)
    {
        return Ok(failed(
            format_args!("any user can write to {shown}, and so forge or remove what a node says"),
            format_args!(
                "chmod o-w {shown}; under root_squash, give it to the user that root becomes"
            ),
        ));
    }
    if !must_write {
        return Ok(ok(format_args!("{shown} is closed to other users")));
    }
    // Only a real write shows `root_squash` and a full disk. It goes to a file without a name.
    let existing = found.map_or(file::directory_of(directory), |_| directory);
    let write = |mut file: File| file.write_all(b"\n").and_then(|()| file.sync_all());
    Ok(match tempfile::tempfile_in(existing).and_then(write) {
        Ok(()) => ok(format_args!(
            "{shown} can be written, and is closed to other users"
        )),
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied && !sys::is_root() => {
            warning(
                format_args!("{shown} was not checked: Permission denied"),
                "run `doctor` as root to check this",
            )
        }
        Err(error) => Finding {
            result,
            ..failed(
                format_args!("this node cannot write to {shown}: {error}"),
                "export and mount the shared directory read-write with no_root_squash, or else make this directory and give it to the user that root becomes; and free space there",
            )
        },
    })
}

fn mount(cx: &Context, dna: &Dna) -> Finding {
    let directory = file::directory_of(&cx.settings.trigger_file);
    let shown = directory.display();
    let remedy = "mount it from the head node or EFS; before ParallelCluster 3.16, login nodes do not mount it from EFS";
    in_worker(cx, directory, remedy, || {
        let directory = directory.canonicalize()?;
        let holding = mount_table::with_rows(|rows| {
            let above = rows.iter().filter(|row| directory.starts_with(&row.point));
            // Of several mounts at one path this takes the last, which covers the others.
            let row = above.max_by_key(|row| row.point.as_os_str().len())?;
            Some((row.filesystem_type.to_owned(), row.point.clone()))
        })?;
        if let Some((kind, point)) = holding
            && (point == directory || NETWORK_FILESYSTEMS.contains(&kind.as_str()))
        {
            let point = point.display();
            return Ok(ok(format_args!("{shown} is on the {kind} mount {point}")));
        }
        Ok(match dna.node_type().as_deref() {
            Some("HeadNode") => ok(format_args!(
                "{shown} is local, as it may be on a head node"
            )),
            Some(_) => failed(
                format_args!("{shown} is not a mount, so its trigger never changes"),
                remedy,
            ),
            None => warning(
                format_args!("{shown} is not a mount"),
                "mount it, unless this host serves it",
            ),
        })
    })
}
