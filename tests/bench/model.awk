# What a job with frequent barriers loses; docs/performance.md explains it. Times are in microseconds.
# The input has the NFS server's rates.
/^opens/ { opens["cpu"] = $4; opens["wall"] = $10 }
/^writes/ { writes["cpu"] = $4; writes["wall"] = $10 }

# Nodes tick at unrelated moments.
function apart(lost, nodes) { return 100 * (1 - (1 - lost / period) ^ nodes) }
# All nodes tick at once, and the job waits until the server has answered the last.
function burst(lost, nodes, rate) { return lost + spread + 1e6 * nodes / opens[rate] }
function reports(nodes, rate) { return 1e6 * nodes / writes[rate] }
function aligned(nodes, rate) {
    return 100 * (29 * burst(tick, nodes, rate) + burst(heartbeat, nodes, rate) + reports(nodes, rate)) / 1800e6
}

END {
    printf "ms lost for each tick: baseline %.1f, /bin/true %.1f, this program %.1f, its heartbeat %.1f, that under wait %.1f\n",
        baseline / 1e3, empty / 1e3, tick / 1e3, heartbeat / 1e3, waiting / 1e3
    printf "aligned ticks begin within %.0f ms\n", spread / 1e3
    split("200 2000 10000", sizes)
    for (size = 1; size <= 3; size++) {
        nodes = sizes[size]
        theirs = apart(baseline, nodes)
        printf "model, %d nodes: baseline %.1f%%, default %.3f%% (%.0f times less; %.0f by the wall clock's rates), ",
            nodes, theirs, aligned(nodes, "cpu"), theirs / aligned(nodes, "cpu"), theirs / aligned(nodes, "wall")
        printf "opted out %.1f%%, wait %.4f%%\n",
            apart((29 * tick + heartbeat) / 30, nodes), 100 * (burst(waiting, nodes, "cpu") + reports(nodes, "cpu")) / 1800e6
    }
}
