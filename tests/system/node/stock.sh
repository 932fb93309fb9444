#!/bin/bash
# Writes stand-ins for what ParallelCluster's cookbook puts on a node at its first boot.
# shellcheck source=tests/system/node/lib.sh
source /project/tests/system/node/lib.sh

touch "$shared/update_trigger" "$checkpoint"
cat >"${action%/*}/$name.sh" <<SCRIPT
#!/bin/bash
echo "stock tick"
wanted=\$(cat $shared/update_trigger)
[[ \$wanted == "\$(cat $checkpoint)" ]] || { echo "\$wanted" >$checkpoint; $action; }
SCRIPT
chmod 700 "${action%/*}/$name.sh"
cat >"/etc/systemd/system/$service" <<UNIT
[Service]
Type=oneshot
TimeoutStartSec=1800
ExecStart=${action%/*}/$name.sh
StandardOutput=append:$log
StandardError=append:$log
UNIT
cat >"/etc/systemd/system/$timer" <<UNIT
[Timer]
OnActiveSec=60
OnUnitActiveSec=60
AccuracySec=20s
[Install]
WantedBy=timers.target
UNIT
systemctl daemon-reload
