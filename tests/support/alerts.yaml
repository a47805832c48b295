# For `promtool test rules`. A sample is a minute. The test turns each case into promtool's form:
# at minute `at`, exactly the alerts under `fires` are firing, with these labels and this summary.
- name: no series at all
  series: {}
  fires:
    TenantryNoLeader: [{summary: No replica of Tenantry leads.}]
- name: only standbys, beside another release's leader
  series:
    tenantry_leader{RELEASE, pod="a"}: 0x40
    tenantry_leader{job="tenantry", namespace="other"}: 1x40
  fires:
    TenantryNoLeader: [{summary: No replica of Tenantry leads.}]
- name: a handover, with a gap and then an overlap of old samples
  at: [11, 13, 15, 17, 30]
  series:
    tenantry_leader{RELEASE, pod="a"}: 1x9 0x3 1x2 0x30
    tenantry_leader{RELEASE, pod="b"}: 0x13 1x30
- name: two leaders
  series:
    tenantry_leader{RELEASE, pod="a"}: 1x40
    tenantry_leader{RELEASE, pod="b"}: 1x40
  fires:
    TenantrySeveralLeaders: [{summary: 2 replicas of Tenantry lead at once.}]
- name: a replica that never gets to serve its shares
  series:
    tenantry_leader{RELEASE, pod="a"}: 1x40
    tenantry_shares{RELEASE, pod="a"}: 60x40
    tenantry_shares{RELEASE, pod="b"}: 0x40
  fires:
    TenantrySharesUnserved: [{summary: No replica of Tenantry serves 60 of the 120 shares.}]
- name: ordinary life
  at: [10, 20, 30]
  series:
    tenantry_shares{RELEASE, pod="a"}: 60x8 60x1 120x30
    tenantry_shares{RELEASE, pod="b"}: 60x8 0x32
    tenantry_leader{RELEASE}: 1x40
    process_start_time_seconds{RELEASE}: 1x9 2x30
    tenantry_not_ready_objects{RELEASE, kind="VirtualCluster", reason="Asleep"}: 3x40
    tenantry_not_ready_objects{RELEASE, kind="VirtualCluster", reason="Starting"}: 1x11 stale
    tenantry_not_ready_objects{RELEASE, kind="WebApp", reason="Suspended"}: 1x40
    tenantry_reconcile_errors_total{RELEASE, controller="stacks"}: 0+1x40
    tenantry_reconcile_seconds_count{RELEASE, controller="stacks"}: 0+10x40
    tenantry_reconcile_errors_total{RELEASE, controller="idle"}: 5x40
    tenantry_reconcile_seconds_count{RELEASE, controller="idle"}: 5x40
    tenantry_queue_depth{RELEASE, controller="stacks"}: 500x11 0x30
    tenantry_api_requests_total{RELEASE, code="200"}: 0+100x40
    tenantry_api_requests_total{RELEASE, code="404"}: 0+100x40
    tenantry_api_requests_total{RELEASE, code="409"}: 0+100x40
    tenantry_api_requests_total{RELEASE, code="500"}: 0+1x40
    # Its certificates last for minutes, and are renewed in time.
    tenantry_certificate_renewal_timestamp_seconds{RELEASE, tenant="a/b"}: 40+60x40
    tenantry_certificate_expiry_timestamp_seconds{RELEASE, tenant="a/b", kind="leaf"}: 60+60x40
    tenantry_certificate_expiry_timestamp_seconds{RELEASE, tenant="a/b", kind="ca"}: 2700000x40
    # It is defragmented soon after it has grown.
    tenantry_etcd_size_bytes{RELEASE, tenant="a/b"}: 95x9 40x30
    tenantry_etcd_quota_bytes{RELEASE, tenant="a/b"}: 100x40
- name: a leader in every kind of trouble
  series:
    tenantry_leader{RELEASE}: 1x40
    process_start_time_seconds{RELEASE}: 1x4 2x4 3x4 4x4 5x20
    # The reason changes, and the tenant stays broken.
    tenantry_not_ready_objects{RELEASE, kind="VirtualCluster", reason="Starting"}: 2x19 stale
    tenantry_not_ready_objects{RELEASE, kind="VirtualCluster", reason="ProgramExited"}: _x20 2x20
    tenantry_reconcile_errors_total{RELEASE, controller="stacks"}: 0+6x40
    tenantry_reconcile_seconds_count{RELEASE, controller="stacks"}: 0+10x40
    tenantry_queue_depth{RELEASE, controller="syncer"}: 50x40
    tenantry_api_requests_total{RELEASE, code="200"}: 0+70x40
    tenantry_api_requests_total{RELEASE, code="0"}: 0+10x40
    tenantry_api_requests_total{RELEASE, code="429"}: 0+10x40
    tenantry_api_requests_total{RELEASE, code="503"}: 0+10x40
    tenantry_certificate_renewal_timestamp_seconds{RELEASE, tenant="a/b"}: 300x40
    tenantry_certificate_expiry_timestamp_seconds{RELEASE, tenant="a/b", kind="ca"}: 2500000x40
    tenantry_etcd_size_bytes{RELEASE, tenant="a/b"}: 85x40
    tenantry_etcd_quota_bytes{RELEASE, tenant="a/b"}: 100x40
  fires:
    TenantryRestarting: [{summary: A replica of Tenantry has restarted 4 times in 30 minutes.}]
    TenantryObjectsNotReady:
      - {kind: VirtualCluster, summary: "Objects of the kind VirtualCluster are not Ready: 2."}
    TenantryPassesFailing:
      - {controller: stacks, summary: Most passes of the controller stacks fail.}
    TenantryQueueBacklog:
      - {controller: syncer, summary: 50 objects wait for the controller syncer.}
    TenantryAPIRequestsFailing:
      - {summary: The host's API server fails 30% of Tenantry's requests.}
    TenantryCertificateNotRenewed:
      - {tenant: a/b, summary: A certificate of the tenant a/b is overdue for renewal.}
    TenantryStoreNearlyFull:
      - {tenant: a/b, summary: The etcd of the tenant a/b is at 85% of its limit.}
    TenantryCAExpiring:
      - {tenant: a/b, summary: A CA of the tenant a/b ends in less than 30 days.}
