groups:
  - name: tapp
    rules:
      - alert: TAppStalled
        # The reason is left out, so that a change of reason does not restart the clock.
        expr: max by (namespace, tapp) (tapp_stalled) == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: TApp {{ $labels.namespace }}/{{ $labels.tapp }} is stalled.
          runbook: docs/runbook.md#tappstalled
      - alert: TAppPhaseStuck
        expr: max by (namespace, tapp, phase) (tapp_phase_age_seconds) > 900
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: An instance of {{ $labels.namespace }}/{{ $labels.tapp }} has been {{ $labels.phase }} for over 15 minutes.
          runbook: docs/runbook.md#tappphasestuck
      - alert: TAppNoLeader
        expr: max by (job) (tapp_leader) == 0 or absent(tapp_leader)
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: No TApp controller leads, so lost pods are not replaced.
          runbook: docs/runbook.md#tappnoleader
      - alert: TAppApiErrors
        # Refusals are a TApp's own fault, and stall it.
        expr: |
          sum by (job) (rate(tapp_api_errors_total{cause=~"unknown|throttled"}[5m]))
            / sum by (job) (rate(tapp_api_requests_total[5m])) > 0.1
          or sum by (job) (rate(tapp_watch_errors_total[5m])) > 0.05
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The TApp controller's requests or watches keep failing.
          runbook: docs/runbook.md#tappapierrors
      - alert: TAppDigestSkew
        expr: max by (namespace, tapp) (tapp_digest_skew) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Pods of {{ $labels.namespace }}/{{ $labels.tapp }} run different images under one tag.
          runbook: docs/runbook.md#tappdigestskew
