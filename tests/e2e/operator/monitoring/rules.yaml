# For `promtool test rules`. Every series has one sample a minute, from minute 0.
rule_files: [relsync.rules.yaml]
evaluation_interval: 1m
tests:
- name: the hour of a refusal survives another reason, a restart and a new leader
  interval: 1m
  input_series:
  - series: relsync_release_condition{pod="a", name="p", condition="ReleaseAccepted", reason="RetrievePayload"}
    values: 0x30 stale
  - series: relsync_release_condition{pod="a", name="p", condition="ReleaseAccepted", reason="VerifyPayload"}
    values: _x31 0x25 stale
  - series: relsync_release_unaccepted_since_timestamp_seconds{pod="a", name="p"}
    values: 0x56 stale
  - series: relsync_release_condition{pod="b", name="p", condition="ReleaseAccepted", reason="VerifyPayload"}
    values: _x59 0x5 stale _x6 0x3 stale
  - series: relsync_release_unaccepted_since_timestamp_seconds{pod="b", name="p"}
    values: _x59 0x5 stale _x6 0x3 stale
  - series: relsync_release_condition{pod="b", name="p", condition="ReleaseAccepted", reason="PayloadLoaded"}
    values: _x76 1 stale
  - series: relsync_release_condition{pod="a", name="window", condition="ReleaseAccepted", reason="PreconditionChecks"}
    values: 0x80
  promql_expr_test:
  - {eval_time: 59m, expr: &unaccepted 'count by (name) (ALERTS{alertname="ClusterReleaseNotAccepted", alertstate="firing"})'}
  - {eval_time: 60m, expr: *unaccepted, exp_samples: &p [{labels: '{name="p"}', value: 1}]}
  # Nothing is scraped from 65 to 71.
  - {eval_time: 71m, expr: *unaccepted, exp_samples: *p}
  - {eval_time: 76m, expr: *unaccepted}
  # A restart right after the acceptance does not bring it back.
  - {eval_time: 78m, expr: *unaccepted}
  alert_rule_test:
  - eval_time: 60m
    alertname: ClusterReleaseNotAccepted
    exp_alerts:
    - exp_labels: {name: p, severity: warning}
      exp_annotations:
        summary: A requested release has not been accepted for an hour.
        description: The request of p is not accepted. Any accepted release keeps running. Run `relsync status p`.
        runbook: docs/alerts.md#clusterreleasenotaccepted
        runbook_url: docs/alerts.md#clusterreleasenotaccepted

- name: the operator is down without a leader, whether a standby answers or nothing does
  interval: 1m
  input_series:
  - {series: 'relsync_leader{pod="a"}', values: 1x9 stale}
  - {series: 'relsync_leader{pod="b"}', values: 0x10 1x8 0x9 stale _x9 1}
  promql_expr_test:
  - {eval_time: 15m, expr: &down 'count(ALERTS{alertname="RelsyncOperatorDown", alertstate="firing"})'}
  - {eval_time: 24m, expr: *down}
  - {eval_time: 25m, expr: *down, exp_samples: &one [{labels: '{}', value: 1}]}
  - {eval_time: 39m, expr: *down, exp_samples: *one}
  - {eval_time: 40m, expr: *down}

- name: failing is timed across reasons and leaders, and a short failure is let go
  interval: 1m
  input_series:
  - {series: 'relsync_release_condition{pod="a", name="p", condition="Failing", reason="ApplyFailed"}', values: 1x3 stale}
  - {series: 'relsync_release_condition{pod="b", name="p", condition="Failing", reason="Unhealthy"}', values: _x6 1x13 0}
  - {series: 'relsync_release_condition{pod="a", name="short", condition="Failing"}', values: 1x13 0x10}
  - {series: 'relsync_release_condition{pod="a", name="deleted", condition="Failing"}', values: 1x3 stale}
  promql_expr_test:
  - {eval_time: 14m, expr: &failing 'count by (name) (ALERTS{alertname="ClusterReleaseFailing", alertstate="firing"})'}
  - {eval_time: 15m, expr: *failing, exp_samples: *p}
  - {eval_time: 20m, expr: *failing}

- name: a rollout is stalled only if it is under way and stands still
  interval: 1m
  input_series:
  - {series: 'relsync_release_condition{name="p", condition="Progressing"}', values: 1x40}
  - {series: 'relsync_release_objects{name="p", state="done"}', values: 0+1x5 5x30 6}
  - {series: 'relsync_release_condition{name="slow", condition="Progressing"}', values: 1x40}
  - {series: 'relsync_release_objects{name="slow", state="done"}', values: 1x12 2x19 3x9}
  - {series: 'relsync_release_condition{name="idle", condition="Progressing"}', values: 0x40}
  - {series: 'relsync_release_objects{name="idle", state="done"}', values: 9x40}
  promql_expr_test:
  - {eval_time: 28m, expr: &stalled 'count by (name) (ALERTS{alertname="ClusterReleaseUpdateStalled", alertstate="firing"})'}
  - {eval_time: 30m, expr: *stalled, exp_samples: *p}
  - {eval_time: 37m, expr: *stalled}

- name: a degraded component
  interval: 1m
  input_series:
  - {series: 'relsync_component_condition{name="p", component="db", condition="Degraded"}', values: 1x30 0}
  - {series: 'relsync_component_condition{name="q", component="web", condition="Available"}', values: 1x31}
  promql_expr_test:
  - {eval_time: 29m, expr: &degraded 'count by (name) (ALERTS{alertname="ClusterComponentDegraded", alertstate="firing"})'}
  - {eval_time: 30m, expr: *degraded, exp_samples: *p}
  - {eval_time: 31m, expr: *degraded}

- name: a fight is contested objects, not drift that is only reported
  interval: 1m
  input_series:
  - {series: 'relsync_release_objects{name="p", state="contested"}', values: 2x15 0}
  - {series: 'relsync_release_objects{name="q", state="drifted"}', values: 2x16}
  promql_expr_test:
  - {eval_time: 14m, expr: &fight 'count by (name) (ALERTS{alertname="ClusterReleaseDriftFight", alertstate="firing"})'}
  - {eval_time: 15m, expr: *fight, exp_samples: *p}
  - {eval_time: 16m, expr: *fight}

- name: not upgradeable
  interval: 1m
  input_series:
  - {series: 'relsync_release_condition{name="p", condition="Upgradeable"}', values: 0x60 1}
  - {series: 'relsync_release_condition{name="unknown", condition="Upgradeable"}', values: -1+0x61}
  promql_expr_test:
  - {eval_time: 59m, expr: &blocked 'count by (name) (ALERTS{alertname="ClusterReleaseNotUpgradeable", alertstate="firing"})'}
  - {eval_time: 60m, expr: *blocked, exp_samples: *p}
  - {eval_time: 61m, expr: *blocked}

- name: a recall alerts at once, until the release is left
  interval: 1m
  input_series:
  - {series: 'relsync_release_condition{name="p", condition="Recalled"}', values: 0 1 0}
  - {series: 'relsync_release_condition{name="unknown", condition="Recalled"}', values: -1+0x2}
  promql_expr_test:
  - {eval_time: 0m, expr: &recalled 'count by (name) (ALERTS{alertname="ClusterReleaseRecalled", alertstate="firing"})'}
  - {eval_time: 1m, expr: *recalled, exp_samples: *p}
  - {eval_time: 2m, expr: *recalled}

- name: an unreadable channel alerts, and no channel does not
  interval: 1m
  input_series:
  - {series: 'relsync_release_condition{name="p", condition="RetrievedUpdates", reason="RemoteFailed"}', values: 0x60 1}
  - {series: 'relsync_release_condition{name="q", condition="RetrievedUpdates", reason="NoChannel"}', values: 0x61}
  promql_expr_test:
  - {eval_time: 59m, expr: &channel 'count by (name) (ALERTS{alertname="ClusterReleaseUpdatesNotRetrieved", alertstate="firing"})'}
  - {eval_time: 60m, expr: *channel, exp_samples: *p}
  - {eval_time: 61m, expr: *channel}

- name: each cluster of a central Prometheus has its own alerts
  interval: 1m
  input_series:
  - {series: 'relsync_leader{cluster="north"}', values: 1x9 stale}
  - {series: 'relsync_leader{cluster="south"}', values: 1x30}
  - {series: 'relsync_release_condition{cluster="north", name="p", condition="Failing"}', values: 0x30}
  - {series: 'relsync_release_condition{cluster="south", name="p", condition="Failing"}', values: 1x30}
  promql_expr_test:
  - eval_time: 20m
    expr: count by (alertname, cluster) (ALERTS{alertstate="firing"})
    exp_samples:
    - {labels: '{alertname="RelsyncOperatorDown", cluster="north"}', value: 1}
    - {labels: '{alertname="ClusterReleaseFailing", cluster="south"}', value: 1}

- name: unhealthy alerts unless a rollout or a failure explains it
  interval: 1m
  input_series:
  - {series: 'relsync_release_condition{cluster="c", name="p", condition="Healthy", reason="Missing"}', values: 0x15 1}
  - {series: 'relsync_release_condition{cluster="c", name="p", condition="Failing"}', values: 0x16}
  - {series: 'relsync_release_condition{cluster="c", name="updating", condition="Healthy"}', values: 0x16}
  - {series: 'relsync_release_condition{cluster="c", name="updating", condition="Progressing"}', values: 1x16}
  - {series: 'relsync_release_condition{cluster="c", name="unchecked", condition="Healthy"}', values: -1+0x16}
  promql_expr_test:
  - {eval_time: 14m, expr: &unhealthy 'count by (cluster, name) (ALERTS{alertname="ClusterReleaseUnhealthy", alertstate="firing"})'}
  - {eval_time: 15m, expr: *unhealthy, exp_samples: &cp [{labels: '{cluster="c", name="p"}', value: 1}]}
  - {eval_time: 16m, expr: *unhealthy}

- name: a suspension is timed across leaders
  interval: 1m
  input_series:
  - {series: 'relsync_release_suspended{cluster="c", pod="a", name="p"}', values: 1x600 stale}
  - {series: 'relsync_release_suspended{cluster="c", pod="b", name="p"}', values: _x605 1x835 0}
  promql_expr_test:
  - {eval_time: 23h59m, expr: &suspended 'count by (cluster, name) (ALERTS{alertname="ClusterReleaseSuspended", alertstate="firing"})'}
  - {eval_time: 24h, expr: *suspended, exp_samples: *cp}
  - {eval_time: 24h1m, expr: *suspended}

- name: an untrusted signer alerts, and a release that needs no signature does not
  interval: 1m
  input_series:
  - {series: 'relsync_release_condition{cluster="c", name="p", condition="SignerTrusted"}', values: 0x15 1}
  - {series: 'relsync_release_condition{cluster="c", name="q", condition="SignerTrusted"}', values: -1+0x16}
  promql_expr_test:
  - {eval_time: 14m, expr: &signer 'count by (cluster, name) (ALERTS{alertname="ClusterReleaseSignerNotTrusted", alertstate="firing"})'}
  - {eval_time: 15m, expr: *signer, exp_samples: *cp}
  - {eval_time: 16m, expr: *signer}

- name: an automatic rollback alerts at once
  interval: 1m
  input_series:
  - {series: 'relsync_release_rolled_back{cluster="c", name="p"}', values: 0 1 0}
  promql_expr_test:
  - {eval_time: 0m, expr: &rolled 'count by (cluster, name) (ALERTS{alertname="ClusterReleaseRolledBack", alertstate="firing"})'}
  - {eval_time: 1m, expr: *rolled, exp_samples: *cp}
  - {eval_time: 2m, expr: *rolled}

- name: the other shards report an unclaimed release and a dead shard, once each
  interval: 1m
  input_series:
  - {series: 'relsync_release_unclaimed{cluster="c", pod="a", name="p"}', values: 1x10 stale}
  - {series: 'relsync_release_unclaimed{cluster="c", pod="b", name="p"}', values: 1x10 stale}
  - {series: 'relsync_release_unclaimed{cluster="c", pod="a", name="moving"}', values: 1 stale}
  - {series: 'relsync_shard_up{cluster="c", pod="a", lease="x"}', values: 0x5 1}
  - {series: 'relsync_shard_up{cluster="c", pod="a", lease="y"}', values: 0x6}
  - {series: 'relsync_shard_up{cluster="c", pod="b", lease="y"}', values: 1x6}
  promql_expr_test:
  - {eval_time: 9m, expr: &unserved 'count by (cluster, name) (ALERTS{alertname="ClusterReleaseNotServed", alertstate="firing"})'}
  - {eval_time: 10m, expr: *unserved, exp_samples: *cp}
  - {eval_time: 13m, expr: *unserved}
  - {eval_time: 4m, expr: &shard 'count by (cluster, lease) (ALERTS{alertname="RelsyncShardDown", alertstate="firing"})'}
  - {eval_time: 5m, expr: *shard, exp_samples: [{labels: '{cluster="c", lease="x"}', value: 1}]}
  - {eval_time: 6m, expr: *shard}

- name: a rollout that stays stalled alerts, whatever its reason, until it goes on
  interval: 1m
  input_series:
  - {series: 'relsync_rollout_condition{cluster="c", name="p", condition="Stalled", reason="TooManyFailures"}', values: 1x5 stale}
  - {series: 'relsync_rollout_condition{cluster="c", name="p", condition="Stalled", reason="RolledBack"}', values: _x6 1x9 stale}
  - {series: 'relsync_rollout_condition{cluster="c", name="p", condition="Stalled", reason="AsExpected"}', values: _x16 0}
  - {series: 'relsync_rollout_condition{cluster="c", name="busy", condition="Reconciling", reason="RollingOut"}', values: 1x16}
  promql_expr_test:
  - {eval_time: 14m, expr: &rollout 'count by (cluster, name) (ALERTS{alertname="ReleaseRolloutStalled", alertstate="firing"})'}
  - {eval_time: 15m, expr: *rollout, exp_samples: *cp}
  - {eval_time: 16m, expr: *rollout}
