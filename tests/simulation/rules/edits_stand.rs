//! An admin's edit of /etc/fstab stands, and a site's own mount stays.

use super::Moment;
use crate::cluster::Cluster;
use crate::node::SITE;
use crate::stand_ins::{Actor, Deed};
use crate::storage::{Kernel, LOCAL_DISK, Line};
use crate::truth::End;

checks! {
    UNDONE = "a line that an admin has changed or deleted comes back";
    WRITTEN_AGAIN = "a line is written where an admin has deleted one";
    LINE_LOST = "a line has lost the site's option";
    MOUNT_LACKS = "a mount lacks the site's option";
    SITE_LOST = "the site's own mount is lost";
    DISK_UNMOUNTED = "a site's own disk is unmounted";
}

pub fn judge(cluster: &Cluster, moment: &Moment) {
    match *moment {
        Moment::Deed {
            node, actor, deed, ..
        } if actor != Actor::Hand => judge_deed(cluster, node, deed),
        Moment::Ran { node: index, run } => {
            let node = &cluster.nodes[index];
            let (site, lines) = (&node.truth.site, Line::read_all(node.disk()));
            UNDONE.on_node(cluster, index, !site.withdrawn.is_empty(), || {
                lines.iter().all(|it| !site.withdrawn.contains(&it.options))
            });
            WRITTEN_AGAIN.on_node(
                cluster,
                index,
                !site.deleted.is_empty() && !node.truth.was_killed,
                || lines.iter().all(|it| !site.deleted.contains(&it.directory)),
            );
            let is_settled =
                run.end == End::Exited(0) && !node.is_paused && cluster.has_finished(node);
            for (directory, line) in &site.lines {
                let is_there = Kernel::read(node.disk()).shows(directory, &line.filesystem)
                    && cluster.storage(&node.truth.mapped).get(directory) == Some(&line.filesystem);
                LINE_LOST.on_node(cluster, index, is_settled && is_there, || {
                    lines
                        .iter()
                        .find(|it| it.directory == *directory)
                        .is_some_and(|it| it.options == line.options)
                });
            }
            SITE_LOST.on_node(cluster, index, true, || {
                lines.contains(&Line::of(SITE, LOCAL_DISK))
                    && Kernel::read(node.disk()).shows(SITE, LOCAL_DISK)
            });
        }
        _ => {}
    }
}

fn judge_deed(cluster: &Cluster, index: usize, deed: &Deed) {
    match deed {
        Deed::Mounted {
            directory,
            filesystem,
            options,
        } => {
            let line = cluster.nodes[index]
                .truth
                .site
                .lines
                .get(directory)
                .filter(|it| it.filesystem == *filesystem);
            MOUNT_LACKS.on_node(cluster, index, line.is_some(), || {
                line.unwrap().options == *options
            });
        }
        Deed::Unmounted { filesystem, .. } => {
            DISK_UNMOUNTED.on_node(cluster, index, true, || filesystem != LOCAL_DISK)
        }
        _ => {}
    }
}
