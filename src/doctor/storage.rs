//! `doctor`'s checks of shared storage.

use std::time::{Duration, Instant};

use crate::cluster::dna::Dna;
use crate::cluster::{folder, gate_file, history, identity, reports};
use crate::common::context::Context;
use crate::common::trigger;
use crate::doctor::files::permissions;
use crate::doctor::finding::{Finding, Findings, Grade, failed, ok, warning};
use crate::doctor::ownership::{self, Folder};
use crate::node::report::reporter;
use crate::sys::time::format_duration;
use crate::sys::{self, file, worker};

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
        ("trigger-permissions", permissions(cx, path)),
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
    for (directory, grade) in [
        (reports::directory(cx), Grade::Failed),
        (history::directory(cx), Grade::Warning),
    ] {
        let shown = directory.display();
        let finding = match ownership::folder(&directory, must_write, cx.limit(&directory)) {
            Ok(Folder {
                is_open_to_all: true,
                ..
            }) => failed(
                format_args!(
                    "any user can write to {shown}, and so forge or remove what a node says"
                ),
                format_args!(
                    "chmod o-w {shown}; under root_squash, give it to the user that root becomes"
                ),
            ),
            Ok(Folder {
                is_denied: true, ..
            }) if !sys::is_root() => warning(
                format_args!("{shown} was not checked: Permission denied"),
                "run `doctor` as root to check this",
            ),
            Ok(Folder { refusal: None, .. }) => continue,
            Ok(Folder {
                refusal: Some(cause),
                ..
            }) => Finding {
                result: grade,
                ..failed(
                    format_args!("this node cannot write to {shown}: {cause}"),
                    "export and mount the shared directory read-write with no_root_squash, and free space there",
                )
            },
            Err(error) => failed(format_args!("{shown}: {error}"), CHECK_STORAGE),
        };
        return finding;
    }
    let own = folder::path(&reports::directory(cx), &identity::name(cx));
    if must_write
        && reporter::has_reported(cx)
        && worker::run(cx.limit(&own), || own.try_exists()).is_ok_and(|exists| !exists)
    {
        return warning(
            format_args!(
                "{} is gone, so the head node calls this node silent",
                own.display()
            ),
            "none is needed: the node writes it again within half an hour",
        );
    }
    let writable = if must_write {
        "can be written, and "
    } else {
        ""
    };
    ok(format_args!(
        "{} {writable}is closed to other users",
        reports::directory(cx).display()
    ))
}

fn mount(cx: &Context, dna: &Dna) -> Finding {
    let directory = file::directory_of(&cx.settings.trigger_file);
    let shown = directory.display();
    let remedy = "mount it from the head node or EFS; before ParallelCluster 3.16, login nodes do not mount it from EFS";
    match ownership::mount(directory, cx.limit(directory)) {
        Err(error) => failed(format_args!("{shown}: {error}"), remedy),
        Ok(Some(mount))
            if mount.exact || NETWORK_FILESYSTEMS.contains(&mount.filesystem.as_str()) =>
        {
            ok(format_args!(
                "{shown} is on the {} mount {}",
                mount.filesystem,
                mount.point.display()
            ))
        }
        Ok(_) => match dna.node_type().as_deref() {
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
        },
    }
}
