{{- if include "tenantry.runs" (list $ "capi") }}
{{- $name := printf "%s-kubeadm-bootstrap" (include "tenantry.name" .) }}
# From Cluster API 1.14 its kubeadm bootstrap provider reads a Cluster's control plane, and its own
# role covers only its own kind.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels:
    {{- include "tenantry.labels" . | nindent 4 }}
rules:
  - apiGroups: [controlplane.cluster.x-k8s.io]
    resources: [tenantrycontrolplanes]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "tenantry.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: capi-kubeadm-bootstrap-manager, namespace: capi-kubeadm-bootstrap-system}
{{- end }}
