{{- if and (include "tenantry.runs" (list $ "syncer")) (eq .Values.provisioner "native") }}
{{- $name := include "tenantry.name" . }}
{{- $manage := list "get" "list" "watch" "create" "patch" "delete" | toJson }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-syncer
  labels:
    {{- include "tenantry.labels" . | nindent 4 }}
rules:
  # A rule for each synced kind, which `make generate` makes from operator/tenantry/syncer/kinds.
  # Wide: the copies of tenants' objects. Their namespaces come and go, and RBAC cannot match
  # names by pattern.
  # Wide: persistentvolumes, to retain a tenant's volume, and bind it to that tenant's next claim.
  {{- .Files.Get "files/syncer-rules.yaml" | trim | nindent 2 }}
  # Each tenant's DNS.
  - apiGroups: [apps]
    resources: [deployments]
    verbs: {{ $manage }}
  # Readiness gates, resizing and `kubectl debug`.
  - apiGroups: [""]
    resources: [pods/status, pods/resize, pods/ephemeralcontainers]
    verbs: [patch]
  # `kubectl top` and autoscalers in tenants.
  - apiGroups: [metrics.k8s.io]
    resources: [pods]
    verbs: [list]
  # Wide: logs, exec, attach and port-forward. The operator passes on only those for a tenant's own pods.
  - apiGroups: [""]
    resources: [pods/log, pods/exec, pods/attach, pods/portforward]
    verbs: [get, create]
  # The host's service range.
  - apiGroups: [networking.k8s.io]
    resources: [servicecidrs]
    resourceNames: [kubernetes]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}-syncer
  labels:
    {{- include "tenantry.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}-syncer}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
