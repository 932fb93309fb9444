# Prometheus rules for the metrics that pcluster-check-update writes to `metrics_file`.
groups:
  - name: pcluster-check-update
    rules:
      # A retry shows as `applying`, and the kind of the last failure stays through it.
      - alert: PclusterUpdateFailed
        expr: >-
          max without (state, failure_kind)
          (pcluster_check_update_state{state="failed"} == 1 or pcluster_check_update_failure_info)
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "An update fails on {{ $labels.instance }}; `pcluster-check-update fleet` shows why."

      # The file is not written while an action runs quietly, and only each 30 minutes during a job.
      - alert: PclusterUpdateTickStale
        expr: >-
          time() - pcluster_check_update_last_tick_timestamp_seconds > 35 * 60
          unless pcluster_check_update_deadline_timestamp_seconds + 5 * 60 > time()
        labels:
          severity: warning
        annotations:
          summary: "No tick has run on {{ $labels.instance }}; run `pcluster-check-update doctor` there."

      - alert: PclusterMountDrift
        expr: pcluster_check_update_mount_drift > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "A mount is not right on {{ $labels.instance }}; `pcluster-check-update fleet mounts` shows which."

      - alert: PclusterUpdateBehind
        expr: pcluster_check_update_has_target == 0
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} has lacked the published version for an hour."
