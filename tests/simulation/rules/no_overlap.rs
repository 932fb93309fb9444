//! No two actions or mends overlap on a node.

use super::Moment;
use crate::cluster::Cluster;
use crate::stand_ins::Deed;

checks! {
    OVERLAP = "two actions or mends overlap";
    SECOND_RUN = "a run goes on beside another";
}

pub fn judge(cluster: &Cluster, moment: &Moment) {
    match *moment {
        Moment::Deed { node, deed, .. } => {
            OVERLAP.on_node(cluster, node, true, || !matches!(deed, Deed::Overlapped))
        }
        Moment::SecondRun { node, code } => SECOND_RUN.on_node(cluster, node, true, || code == 5),
        _ => {}
    }
}
