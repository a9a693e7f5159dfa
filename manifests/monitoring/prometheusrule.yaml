apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: relsync
  namespace: relsync-system
  labels:
    app.kubernetes.io/name: relsync
spec:
  groups:
  - name: relsync
    rules:
    # An alert's timer restarts when its series changes labels or goes missing. So these records
    # drop the reason and the Pod, and the alerts read them through last_over_time, which bridges a
    # restart or a change of leader and still sees a recovery at once.
    - record: name_condition:relsync_release_condition:max
      expr: max by (cluster, namespace, name, condition) (relsync_release_condition{reason!="NoChannel"})
    - record: name_state:relsync_release_objects:max
      expr: max by (cluster, namespace, name, state) (relsync_release_objects)
    - record: name_component:relsync_component_degraded:max
      expr: max by (cluster, namespace, name, component) (relsync_component_condition{condition="Degraded"})
    - record: name:relsync_release_suspended:max
      expr: max by (cluster, namespace, name) (relsync_release_suspended)
    - record: name:relsync_release_rolled_back:max
      expr: max by (cluster, namespace, name) (relsync_release_rolled_back)
    - record: name:relsync_rollout_stalled:max
      expr: max by (cluster, namespace, name) (relsync_rollout_condition{condition="Stalled"})
    # Zero for an accepted release, to tell it from one that is not being scraped.
    - record: name:relsync_release_unaccepted_seconds:max
      expr: |
        time() - min by (cluster, namespace, name) (relsync_release_unaccepted_since_timestamp_seconds)
        or
        0 * count by (cluster, namespace, name) (relsync_release_condition{condition="ReleaseAccepted"})

    - alert: RelsyncOperatorDown
      # absent() alone would lose the cluster, and stay quiet while any other cluster has a leader.
      expr: |
        group by (cluster) (last_over_time(relsync_leader[1d])) unless on (cluster) relsync_leader == 1
        or
        absent_over_time(relsync_leader[1d])
      for: 5m
      labels:
        severity: critical
      annotations:
        summary: No relsync operator is in charge.
        description: No replica has reported holding the lease for 5 minutes, so nothing is rolled out or repaired.
        runbook: docs/alerts.md#relsyncoperatordown
        runbook_url: docs/alerts.md#relsyncoperatordown

    # The operator keeps the timer, so it also outlasts a restart of Prometheus.
    - alert: ClusterReleaseNotAccepted
      expr: last_over_time(name:relsync_release_unaccepted_seconds:max[10m]) >= 3600
      labels:
        severity: warning
      annotations:
        summary: A requested release has not been accepted for an hour.
        description: The request of {{ $labels.name }} is not accepted. Any accepted release keeps running. Run `relsync status {{ $labels.name }}`.
        runbook: docs/alerts.md#clusterreleasenotaccepted
        runbook_url: docs/alerts.md#clusterreleasenotaccepted

    - alert: ClusterReleaseFailing
      expr: last_over_time(name_condition:relsync_release_condition:max{condition="Failing"}[10m]) == 1
      for: 15m
      labels:
        severity: critical
      annotations:
        summary: An accepted release is failing.
        description: The accepted release of {{ $labels.name }} cannot be applied, is unhealthy or is past its deadline. Run `relsync status {{ $labels.name }}`.
        runbook: docs/alerts.md#clusterreleasefailing
        runbook_url: docs/alerts.md#clusterreleasefailing

    - alert: ClusterReleaseUpdateStalled
      expr: |
        last_over_time(name_condition:relsync_release_condition:max{condition="Progressing"}[10m]) == 1
        and on (cluster, namespace, name)
        changes(name_state:relsync_release_objects:max{state="done"}[10m]) == 0
      for: 15m
      labels:
        severity: warning
      annotations:
        summary: A rollout makes no progress.
        description: No further object of {{ $labels.name }} is getting done. Run `relsync status {{ $labels.name }}`.
        runbook: docs/alerts.md#clusterreleaseupdatestalled
        runbook_url: docs/alerts.md#clusterreleaseupdatestalled

    - alert: ClusterComponentDegraded
      expr: last_over_time(name_component:relsync_component_degraded:max[10m]) == 1
      for: 30m
      labels:
        severity: warning
      annotations:
        summary: A component reports that it is degraded.
        description: Component {{ $labels.component }} of {{ $labels.name }} is degraded. Run `kubectl describe clustercomponent {{ $labels.component }}`.
        runbook: docs/alerts.md#clustercomponentdegraded
        runbook_url: docs/alerts.md#clustercomponentdegraded

    - alert: ClusterReleaseDriftFight
      expr: last_over_time(name_state:relsync_release_objects:max{state="contested"}[10m]) > 0
      for: 15m
      labels:
        severity: warning
      annotations:
        summary: Something keeps undoing relsync's repairs.
        description: Objects of {{ $labels.name }} are edited again after each repair. Run `relsync status {{ $labels.name }}`.
        runbook: docs/alerts.md#clusterreleasedriftfight
        runbook_url: docs/alerts.md#clusterreleasedriftfight

    - alert: ClusterReleaseNotUpgradeable
      expr: last_over_time(name_condition:relsync_release_condition:max{condition="Upgradeable"}[10m]) == 0
      for: 60m
      labels:
        severity: info
      annotations:
        summary: Minor and major updates are blocked.
        description: A component or an override blocks minor and major updates of {{ $labels.name }}. Run `relsync status {{ $labels.name }}`.
        runbook: docs/alerts.md#clusterreleasenotupgradeable
        runbook_url: docs/alerts.md#clusterreleasenotupgradeable

    - alert: ClusterReleaseRecalled
      expr: last_over_time(name_condition:relsync_release_condition:max{condition="Recalled"}[10m]) == 1
      labels:
        severity: critical
      annotations:
        summary: The publisher has recalled the running release.
        description: The release that {{ $labels.name }} runs is recalled. Run `relsync status {{ $labels.name }}`.
        runbook: docs/alerts.md#clusterreleaserecalled
        runbook_url: docs/alerts.md#clusterreleaserecalled

    - alert: ClusterReleaseUpdatesNotRetrieved
      expr: last_over_time(name_condition:relsync_release_condition:max{condition="RetrievedUpdates"}[10m]) == 0
      for: 60m
      labels:
        severity: warning
      annotations:
        summary: A release's channel cannot be read.
        description: New versions for {{ $labels.name }} go unnoticed. Run `relsync status {{ $labels.name }}`.
        runbook: docs/alerts.md#clusterreleaseupdatesnotretrieved
        runbook_url: docs/alerts.md#clusterreleaseupdatesnotretrieved

    - alert: ClusterReleaseUnhealthy
      expr: |
        last_over_time(name_condition:relsync_release_condition:max{condition="Healthy"}[10m]) == 0
        unless on (cluster, namespace, name)
        last_over_time(name_condition:relsync_release_condition:max{condition=~"Progressing|Failing"}[10m]) == 1
      for: 15m
      labels:
        severity: warning
      annotations:
        summary: A release has objects that are missing, unhealthy or flapping.
        description: Not every object of {{ $labels.name }} is healthy. Run `relsync status {{ $labels.name }}`.
        runbook: docs/alerts.md#clusterreleaseunhealthy
        runbook_url: docs/alerts.md#clusterreleaseunhealthy

    - alert: ClusterReleaseSuspended
      expr: last_over_time(name:relsync_release_suspended:max[10m]) == 1
      for: 24h
      labels:
        severity: warning
      annotations:
        summary: A release has been suspended for a day.
        description: Nothing of {{ $labels.name }} is rolled out or repaired. Run `relsync status {{ $labels.name }}`.
        runbook: docs/alerts.md#clusterreleasesuspended
        runbook_url: docs/alerts.md#clusterreleasesuspended

    - alert: ClusterReleaseSignerNotTrusted
      expr: last_over_time(name_condition:relsync_release_condition:max{condition="SignerTrusted"}[10m]) == 0
      for: 15m
      labels:
        severity: warning
      annotations:
        summary: A running release has no trusted signature.
        description: The signer of the release that {{ $labels.name }} runs is not trusted. Run `relsync status {{ $labels.name }}`.
        runbook: docs/alerts.md#clusterreleasesignernottrusted
        runbook_url: docs/alerts.md#clusterreleasesignernottrusted

    - alert: ClusterReleaseRolledBack
      expr: last_over_time(name:relsync_release_rolled_back:max[10m]) == 1
      labels:
        severity: warning
      annotations:
        summary: An update was rolled back automatically.
        description: An update of {{ $labels.name }} passed its progress deadline. Run `relsync status {{ $labels.name }}`.
        runbook: docs/alerts.md#clusterreleaserolledback
        runbook_url: docs/alerts.md#clusterreleaserolledback

    - alert: ClusterReleaseNotServed
      expr: max by (cluster, name) (last_over_time(relsync_release_unclaimed[2m])) == 1
      for: 10m
      labels:
        severity: critical
      annotations:
        summary: No operator serves a release.
        description: No shard selects {{ $labels.name }}, so it is not rolled out or repaired. Run `relsync status {{ $labels.name }}`.
        runbook: docs/alerts.md#clusterreleasenotserved
        runbook_url: docs/alerts.md#clusterreleasenotserved

    - alert: RelsyncShardDown
      expr: max by (cluster, lease) (last_over_time(relsync_shard_up[2m])) == 0
      for: 5m
      labels:
        severity: critical
      annotations:
        summary: A shard that has releases is not running.
        description: Nobody renews the Lease {{ $labels.lease }}, so its releases are not rolled out or repaired. Run `relsync status`.
        runbook: docs/alerts.md#relsyncsharddown
        runbook_url: docs/alerts.md#relsyncsharddown

    - alert: ReleaseRolloutStalled
      expr: last_over_time(name:relsync_rollout_stalled:max[10m]) == 1
      for: 15m
      labels:
        severity: warning
      annotations:
        summary: Too many members of a rollout fail.
        description: The rollout {{ $labels.name }} has stopped or was rolled back. Run `relsync rollout status {{ $labels.name }}`.
        runbook: docs/alerts.md#releaserolloutstalled
        runbook_url: docs/alerts.md#releaserolloutstalled
