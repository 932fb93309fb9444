//! A bad version is not green, whatever becomes of the nodes that tried it.

use super::{Command, Moment};
use crate::cluster::Cluster;
use crate::truth::Standing;

checks! {
    FLEET = "`fleet` is green although a node that stumbled is gone";
    WAIT = "`fleet wait` is green although a node that stumbled is gone";
    MOUNTS = "`fleet mounts` is green although a node that stumbled is gone";
    DOCTOR = "`doctor` is green although a node that stumbled is gone";
    DOWN = "green although a node that stumbled is down";
    RUNNING = "green although a node that stumbled is running";
    ROLLBACK = "`fleet wait --next` takes a rollback for the update";
}

pub fn judge(cluster: &Cluster, moment: &Moment) {
    let claims = match *moment {
        Moment::Asked { claims } => claims,
        Moment::Waited {
            has_met_rollback,
            code,
        } => {
            return ROLLBACK.on_fleet(cluster, has_met_rollback, || code != Some(0));
        }
        _ => return,
    };
    let publish = Some(cluster.publishes.len());
    let stumbled = cluster
        .current_words()
        .filter(|it| matches!(it.standing, Standing::Failed | Standing::Applying));
    for node in stumbled.map(|word| &cluster.nodes[word.instance]) {
        let is_down = !node.is_login() && cluster.slots[node.place].is_down();
        let is_vouched_for =
            (cluster.nodes.iter()).any(|it| it.kind == node.kind && it.truth.completed == publish);
        if is_vouched_for || !cluster.has_kind(node.kind) {
            continue;
        }
        for (command, is_green) in claims() {
            let check = match command {
                _ if is_down => DOWN,
                _ if !node.is_terminated => RUNNING,
                Command::Fleet => FLEET,
                Command::Wait | Command::WaitNext => WAIT,
                Command::Mounts => MOUNTS,
                Command::Doctor => DOCTOR,
            };
            check.on_fleet(cluster, true, || !is_green);
        }
    }
}
