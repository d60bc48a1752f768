# For `promtool test rules`. Each alert fires for a fault, and not for its harmless look-alike.
rule_files: [../helm/tapp/files/alerts.yaml]
tests:
  - name: stalled
    interval: 1m
    input_series:
      - {series: 'tapp_stalled{namespace="shop", tapp="web", reason="ImageUnpullable"}', values: 1x2 stale}
      - {series: 'tapp_stalled{namespace="shop", tapp="web", reason="InstancesFailing"}', values: _x3 1x10}
      - {series: 'tapp_stalled{namespace="shop", tapp="brief", reason="WriteRefused"}', values: 1x2 stale}
    alert_rule_test:
      - {alertname: TAppStalled, eval_time: 4m}
      - alertname: TAppStalled
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, tapp: web}
            exp_annotations: {summary: TApp shop/web is stalled., runbook: "docs/runbook.md#tappstalled"}
  - name: stuck phase
    interval: 1m
    input_series:
      - {series: 'tapp_phase_age_seconds{namespace="shop", tapp="web", phase="Draining"}', values: 0+60x30}
      - {series: 'tapp_phase_age_seconds{namespace="shop", tapp="long-rollout", phase="Draining"}', values: 2x30}
    alert_rule_test:
      - {alertname: TAppPhaseStuck, eval_time: 15m}
      - alertname: TAppPhaseStuck
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, tapp: web, phase: Draining}
            exp_annotations:
              summary: An instance of shop/web has been Draining for over 15 minutes.
              runbook: docs/runbook.md#tappphasestuck
  - name: no leader
    interval: 1m
    input_series:
      - {series: 'tapp_leader{job="tapp", instance="a"}', values: 1x4 0x15 stale}
      - {series: 'tapp_leader{job="tapp", instance="b"}', values: 0x5 1x4 0x9 stale}
    alert_rule_test:
      - {alertname: TAppNoLeader, eval_time: 8m}
      - alertname: TAppNoLeader
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, job: tapp}
            exp_annotations: &no-leader
              summary: No TApp controller leads, so lost pods are not replaced.
              runbook: docs/runbook.md#tappnoleader
      - alertname: TAppNoLeader
        eval_time: 30m
        exp_alerts:
          - {exp_labels: {severity: critical}, exp_annotations: *no-leader}
  - name: API errors
    interval: 1m
    input_series:
      - {series: 'tapp_api_requests_total{job="failing"}', values: 0+10x30}
      - {series: 'tapp_api_errors_total{job="failing", cause="unknown"}', values: 0+5x30}
      - {series: 'tapp_api_requests_total{job="bad-spec"}', values: 0+10x30}
      - {series: 'tapp_api_errors_total{job="bad-spec", cause="refused"}', values: 0+10x30}
      - {series: 'tapp_watch_errors_total{job="blind"}', values: 0+12x30}
    alert_rule_test:
      - {alertname: TAppApiErrors, eval_time: 9m}
      - alertname: TAppApiErrors
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, job: failing}
            exp_annotations: &api-errors
              summary: The TApp controller's requests or watches keep failing.
              runbook: docs/runbook.md#tappapierrors
          - {exp_labels: {severity: warning, job: blind}, exp_annotations: *api-errors}
  - name: digest skew
    interval: 1m
    input_series:
      - {series: 'tapp_digest_skew{namespace="shop", tapp="web"}', values: 1x20}
      - {series: 'tapp_digest_skew{namespace="shop", tapp="passing"}', values: 1x5 0x15}
    alert_rule_test:
      - alertname: TAppDigestSkew
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, tapp: web}
            exp_annotations:
              summary: Pods of shop/web run different images under one tag.
              runbook: docs/runbook.md#tappdigestskew
