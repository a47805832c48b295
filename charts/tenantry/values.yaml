image:
  # Build it from the project's Dockerfile, and push it where your nodes can pull it.
  repository: tenantry
  # By default, the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# They divide the tenants and the stack instances among them.
replicas: 2
resources:
  requests: {cpu: 50m, memory: 160Mi}
  limits: {memory: 1Gi}
nodeSelector: {}
tolerations: []
# By default, replicas prefer different nodes.
affinity: {}
priorityClassName: ""
podLabels: {}
podAnnotations: {}
extraEnv: []
serviceAccount:
  # For a workload identity, such as {eks.amazonaws.com/role-arn: ...}.
  annotations: {}

# Together these meet the Pod Security profile "restricted".
podSecurityContext:
  runAsNonRoot: true
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}

snapshots:
  # Mounted at /snapshots in every replica, such as {persistentVolumeClaim: {claimName: snapshots}}.
  volume: {}
podDisruptionBudget:
  enabled: true
serviceMonitor:
  # Needs the Prometheus operator's CRDs.
  enabled: false
  interval: 30s
  labels: {}
prometheusRule:
  # The alerts in docs/reference/metrics.md. Needs the Prometheus operator's CRDs.
  enabled: false
  labels: {}
dashboard:
  # A ConfigMap that Grafana's sidecar loads.
  enabled: false
  labels: {grafana_dashboard: "1"}
  annotations: {}
rbac:
  # Lets everyone with the role "edit" or "admin" in a namespace have tenants there.
  aggregateToDefaultRoles: true
  # For controllers and provisioners that your own image adds.
  extraRules: []
  # More kinds that stacks may have as children, such as
  # [{apiGroups: [cert-manager.io], resources: [certificates]}].
  stackResources: []

# The operator's settings: fooBar is the flag --foo-bar. docs/reference/settings.md explains each.

# By default, the release's namespace. Another must exist already.
namespace: ""
# A list, or one string with commas. The operator's rights follow it.
controllers: "*"
provisioner: native
provisionerTimeout: 10m
# Where StackConfigurations are honoured. By default, only in the operator's namespace.
stackNamespaces: []
# By default, a ClusterRole that the chart makes for it.
stackKindsRole: ""
# A folder under /snapshots with snapshots.volume, or s3://BUCKET/PREFIX with AWS_* in extraEnv.
snapshotUrl: ""
snapshotRetention: 720h
snapshotCheckPeriod: 30s
# By default, the operator's image.
helperImage: ""
stateDir: /tmp/state
# By default, every address that the pod has.
httpAddress: ""
httpPort: 8080
syncerPort: 10250
# The name of the Service that the chart makes for it. By default, the release's with -syncer.
syncerService: ""
leaderElect: true
leaderElectLeaseDuration: 15s
leaderElectRenewDeadline: 10s
leaderElectRetryPeriod: 2s
# The chart installs and upgrades the CRDs, so the operator needs no right to.
installCrds: false
crdTimeout: 60s
apiServerTimeout: 10s
drainTimeout: 5m
workers: 10
controllerStartInterval: 0s
minResyncPeriod: 12h
logFormat: json
logLevel: info
