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
  # Wide: the copies of tenants' objects. Their namespaces come and go, and RBAC cannot match
  # names by pattern.
  - apiGroups: [""]
    resources: [configmaps, namespaces, persistentvolumeclaims, pods, secrets, services]
    verbs: {{ $manage }}
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: {{ $manage }}
  - apiGroups: [networking.k8s.io]
    resources: [ingresses, networkpolicies]
    verbs: {{ $manage }}
  # Wide: to retain a tenant's volume, and bind it to that tenant's next claim. Only the host's
  # provisioners create and delete volumes.
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [get, list, watch, patch]
  # Each tenant's DNS.
  - apiGroups: [apps]
    resources: [deployments]
    verbs: {{ $manage }}
  # Readiness gates.
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  # Wide: logs, exec, attach and port-forward. The operator passes on only those for a tenant's own pods.
  - apiGroups: [""]
    resources: [pods/log, pods/exec, pods/attach, pods/portforward]
    verbs: [get, create]
  # What tenants are shown of the host.
  - apiGroups: [""]
    resources: [events, nodes]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses]
    verbs: [list, watch]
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
