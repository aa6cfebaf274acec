# Each alert has a section in docs/troubleshooting.md and cases in alerts.test.yaml.
# Every expression drops the Pod's labels, so that a change of leader is no new alert.
groups:
  - name: quorate
    rules:
      - alert: QuorateNoLeader
        # The range remembers a shard whose Pods have all gone; absent() covers the loss of every shard.
        expr: |
          (
            max by (lease) (max_over_time(quorate_leader[6h]))
            unless max by (lease) (quorate_leader) == 1
          )
          or absent(max_over_time(quorate_leader[6h]))
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Quorate has no leader{{ with $labels.lease }} for Lease {{ . }}{{ end }}

      - alert: QuorateControlPlaneUnavailable
        expr: max by (cluster_namespace, cluster_name, control_plane) (quorate_control_plane_available) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The control plane of {{ $labels.cluster_namespace }}/{{ $labels.cluster_name }} is not available

      - alert: QuorateQuorumAtRisk
        # Fewer than three replicas bear no failure by design.
        expr: |
          min by (cluster_namespace, cluster_name, control_plane) (quorate_etcd_failures_tolerated) < 0
          or (
            min by (cluster_namespace, cluster_name, control_plane) (quorate_etcd_failures_tolerated) == 0
            and on (cluster_namespace, cluster_name, control_plane) quorate_control_plane_replicas{state="desired"} >= 3
          )
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: etcd of {{ $labels.cluster_namespace }}/{{ $labels.cluster_name }} can bear no further failure

      - alert: QuorateRolloutStuck
        # An hour without progress; or half a day in all, since Machines that fail and are replaced look like progress.
        expr: |
          (
            max by (cluster_namespace, cluster_name, control_plane) (quorate_control_plane_rollout_age_seconds) > 3600
            and
              max by (cluster_namespace, cluster_name, control_plane) (
                max_over_time(quorate_control_plane_replicas{state="up_to_date"}[1h])
              )
              ==
              min by (cluster_namespace, cluster_name, control_plane) (
                min_over_time(quorate_control_plane_replicas{state="up_to_date"}[1h])
              )
            or
            max by (cluster_namespace, cluster_name, control_plane) (quorate_control_plane_rollout_age_seconds) > 12 * 3600
          )
          unless on (cluster_namespace, cluster_name, control_plane)
            max_over_time(quorate_control_plane_waiting{reason=~"Paused|WaitingForBudget|RolloutPaused|OutsideWindow|Soaking"}[1h])
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The rollout of {{ $labels.cluster_namespace }}/{{ $labels.cluster_name }} is stuck

      - alert: QuorateEtcdNearlyFull
        expr: |
          max by (cluster_namespace, cluster_name, control_plane) (
            quorate_etcd_size_bytes / (quorate_etcd_quota_bytes > 0)
          ) > 0.8
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            etcd of {{ $labels.cluster_namespace }}/{{ $labels.cluster_name }} has used
            {{ $value | humanizePercentage }} of its quota

      - alert: QuorateCertificateExpiring
        expr: |
          min by (cluster_namespace, cluster_name, control_plane, certificate) (
            quorate_certificate_expiry_timestamp_seconds
          ) - time() < 30 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            Certificate {{ $labels.certificate }} of {{ $labels.cluster_namespace }}/{{ $labels.cluster_name }}
            has less than 30 days left

      - alert: QuorateReconcilePanicked
        # A panic that goes on is tried again at least every 30 s, so the alert lasts as long as its cause.
        expr: sum(increase(quorate_reconcile_panics_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Quorate has panicked in the last 15 minutes, and a cluster may not be reconciled
