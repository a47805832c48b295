schemaVersion: 39
tags: [tenantry]
time: {from: now-6h, to: now}
refresh: 1m
templating:
  list:
    - {name: datasource, label: Data source, type: datasource, query: prometheus}
panels:
  - id: 1
    title: Leaders
    type: stat
    gridPos: {x: 0, "y": 0, w: 6, h: 4}
    datasource: &source {type: prometheus, uid: "${datasource}"}
    fieldConfig: {defaults: {unit: short, color: {mode: fixed, fixedColor: text}}}
    targets:
      - refId: A
        expr: sum(tenantry_leader{RELEASE}) or vector(0)
        instant: true
  - id: 2
    title: Tenants
    type: stat
    gridPos: {x: 6, "y": 0, w: 6, h: 4}
    datasource: *source
    fieldConfig: {defaults: {unit: short, color: {mode: fixed, fixedColor: text}}}
    targets:
      - refId: A
        expr: sum(tenantry_tenants{RELEASE})
        instant: true
  - id: 3
    title: Not Ready, and not on purpose
    type: stat
    gridPos: {x: 12, "y": 0, w: 6, h: 4}
    datasource: *source
    fieldConfig: {defaults: {unit: short, color: {mode: fixed, fixedColor: text}}}
    targets:
      - refId: A
        expr: sum(tenantry_not_ready_objects{RELEASE, reason!~"Asleep|FallingAsleep|Suspended"}) or vector(0)
        instant: true
  - id: 4
    title: First certificate ends in
    type: stat
    gridPos: {x: 18, "y": 0, w: 6, h: 4}
    datasource: *source
    fieldConfig: {defaults: {unit: dtdurations, color: {mode: fixed, fixedColor: text}}}
    targets:
      - refId: A
        expr: min(tenantry_certificate_expiry_timestamp_seconds{RELEASE}) - time()
        instant: true
  - id: 5
    title: Tenants by phase
    type: timeseries
    gridPos: {x: 0, "y": 4, w: 12, h: 8}
    datasource: *source
    fieldConfig: {defaults: {unit: short}}
    targets:
      - refId: A
        expr: sum by (phase) (tenantry_tenants{RELEASE})
        legendFormat: "{{phase}}"
  - id: 6
    title: Objects that are not Ready
    type: timeseries
    gridPos: {x: 12, "y": 4, w: 12, h: 8}
    datasource: *source
    fieldConfig: {defaults: {unit: short}}
    targets:
      - refId: A
        expr: sum by (kind, reason) (tenantry_not_ready_objects{RELEASE})
        legendFormat: "{{kind}}: {{reason}}"
  - id: 7
    title: Passes
    type: timeseries
    gridPos: {x: 0, "y": 12, w: 12, h: 8}
    datasource: *source
    fieldConfig: {defaults: {unit: ops}}
    targets:
      - refId: A
        expr: sum by (controller) (rate(tenantry_reconcile_seconds_count{RELEASE}[$__rate_interval]))
        legendFormat: "{{controller}}"
  - id: 8
    title: Failed passes
    type: timeseries
    gridPos: {x: 12, "y": 12, w: 12, h: 8}
    datasource: *source
    fieldConfig: {defaults: {unit: ops}}
    targets:
      - refId: A
        expr: sum by (controller) (rate(tenantry_reconcile_errors_total{RELEASE}[$__rate_interval]))
        legendFormat: "{{controller}}"
  - id: 9
    title: Time of a pass, 95th percentile
    type: timeseries
    gridPos: {x: 0, "y": 20, w: 12, h: 8}
    datasource: *source
    fieldConfig: {defaults: {unit: s}}
    targets:
      - refId: A
        expr: histogram_quantile(0.95, sum by (controller, le) (rate(tenantry_reconcile_seconds_bucket{RELEASE}[$__rate_interval])))
        legendFormat: "{{controller}}"
  - id: 10
    title: Queue depth
    type: timeseries
    gridPos: {x: 12, "y": 20, w: 12, h: 8}
    datasource: *source
    fieldConfig: {defaults: {unit: short}}
    targets:
      - refId: A
        expr: sum by (controller) (tenantry_queue_depth{RELEASE})
        legendFormat: "{{controller}}"
  - id: 11
    title: Requests to the host
    type: timeseries
    gridPos: {x: 0, "y": 28, w: 12, h: 8}
    datasource: *source
    fieldConfig: {defaults: {unit: reqps}}
    targets:
      - refId: A
        expr: sum by (method, code) (rate(tenantry_api_requests_total{RELEASE}[$__rate_interval]))
        legendFormat: "{{method}} {{code}}"
  - id: 12
    title: Objects changed
    type: timeseries
    gridPos: {x: 12, "y": 28, w: 12, h: 8}
    datasource: *source
    fieldConfig: {defaults: {unit: ops}}
    targets:
      - refId: A
        expr: sum by (action) (rate(tenantry_applied_objects_total{RELEASE}[$__rate_interval]))
        legendFormat: "{{action}}"
  - id: 13
    title: Memory
    type: timeseries
    gridPos: {x: 0, "y": 36, w: 12, h: 8}
    datasource: *source
    fieldConfig: {defaults: {unit: bytes}}
    targets:
      - refId: A
        expr: sum by (pod) (process_resident_memory_bytes{RELEASE})
        legendFormat: "{{pod}}"
  - id: 14
    title: CPU, of one core
    type: timeseries
    gridPos: {x: 12, "y": 36, w: 12, h: 8}
    datasource: *source
    fieldConfig: {defaults: {unit: percentunit}}
    targets:
      - refId: A
        expr: sum by (pod) (rate(process_cpu_seconds_total{RELEASE}[$__rate_interval]))
        legendFormat: "{{pod}}"
  - id: 15
    title: The ten fullest etcd stores
    type: timeseries
    gridPos: {x: 0, "y": 44, w: 24, h: 8}
    datasource: *source
    fieldConfig: {defaults: {unit: percentunit}}
    targets:
      - refId: A
        expr: topk(10, max by (tenant) (tenantry_etcd_size_bytes{RELEASE} / tenantry_etcd_quota_bytes{RELEASE}))
        legendFormat: "{{tenant}}"
  - id: 16
    title: Objects of each replica
    type: timeseries
    gridPos: {x: 0, "y": 52, w: 24, h: 8}
    datasource: *source
    fieldConfig: {defaults: {unit: short}}
    targets:
      - refId: A
        expr: sum by (pod) (tenantry_objects{RELEASE})
        legendFormat: "{{pod}}"
