groups:
  - name: tenantry
    rules:
      - alert: TenantryNoLeader
        expr: absent(sum(tenantry_leader{RELEASE}) > 0)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of Tenantry leads.
      - alert: TenantrySeveralLeaders
        expr: sum(tenantry_leader{RELEASE}) > 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} replicas of Tenantry lead at once."
      - alert: TenantrySharesUnserved
        expr: 120 - sum(tenantry_shares{RELEASE}) > 0 and sum(tenantry_leader{RELEASE}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of Tenantry serves {{ $value }} of the 120 shares.
      - alert: TenantryRestarting
        expr: max(changes(process_start_time_seconds{RELEASE}[30m])) > 3
        labels: {severity: warning}
        annotations:
          summary: A replica of Tenantry has restarted {{ $value }} times in 30 minutes.
      - alert: TenantryObjectsNotReady
        expr: sum by (kind) (tenantry_not_ready_objects{RELEASE, reason!~"Asleep|FallingAsleep|Suspended"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Objects of the kind {{ $labels.kind }} are not Ready: {{ $value }}."
      - alert: TenantryPassesFailing
        expr: |
          sum by (controller) (rate(tenantry_reconcile_errors_total{RELEASE}[10m]))
            / sum by (controller) (rate(tenantry_reconcile_seconds_count{RELEASE}[10m])) > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Most passes of the controller {{ $labels.controller }} fail.
      - alert: TenantryQueueBacklog
        expr: sum by (controller) (tenantry_queue_depth{RELEASE}) > 10
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} objects wait for the controller {{ $labels.controller }}."
      - alert: TenantryAPIRequestsFailing
        expr: |
          sum(rate(tenantry_api_requests_total{RELEASE, code=~"0|429|5.."}[5m]))
            / sum(rate(tenantry_api_requests_total{RELEASE}[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The host's API server fails {{ $value | humanizePercentage }} of Tenantry's requests.
      - alert: TenantryCertificateNotRenewed
        expr: time() > max by (tenant) (tenantry_certificate_renewal_timestamp_seconds{RELEASE})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A certificate of the tenant {{ $labels.tenant }} is overdue for renewal.
      - alert: TenantryStoreNearlyFull
        expr: |
          max by (tenant) (tenantry_etcd_size_bytes{RELEASE} / tenantry_etcd_quota_bytes{RELEASE}) > 0.8
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The etcd of the tenant {{ $labels.tenant }} is at {{ $value | humanizePercentage }} of its limit.
      - alert: TenantryCAExpiring
        expr: max by (tenant) (tenantry_certificate_expiry_timestamp_seconds{RELEASE, kind="ca"}) - time() < 30 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A CA of the tenant {{ $labels.tenant }} ends in less than 30 days.
