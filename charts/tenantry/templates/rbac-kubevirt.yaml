{{- if include "tenantry.runs" (list $ "kubevirt") }}
{{- $name := include "tenantry.name" . }}
{{- $manage := list "get" "list" "watch" "create" "patch" "delete" | toJson }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-kubevirt
  labels:
    {{- include "tenantry.labels" . | nindent 4 }}
rules:
  - apiGroups: [kubevirt.io]
    resources: [kubevirts, kubevirts/status]
    verbs: [get, list, watch, patch, update]
  # Wide, and as good as cluster-admin: each version of KubeVirt brings roles of its own, and
  # `escalate` and `bind` let the operator grant what it does not hold.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles, clusterrolebindings, roles, rolebindings]
    verbs: [get, list, watch, create, patch, delete, escalate, bind]
  # Wide: what an install consists of. It may be in any namespace.
  - apiGroups: [""]
    resources: [configmaps, secrets, serviceaccounts, services]
    verbs: {{ $manage }}
  - apiGroups: [apps]
    resources: [daemonsets, deployments]
    verbs: {{ $manage }}
  - apiGroups: [batch]
    resources: [jobs]
    verbs: {{ $manage }}
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: {{ $manage }}
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: {{ $manage }}
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: {{ $manage }}
  - apiGroups: [apiregistration.k8s.io]
    resources: [apiservices]
    verbs: {{ $manage }}
  - apiGroups: [admissionregistration.k8s.io]
    resources:
      - mutatingwebhookconfigurations
      - validatingwebhookconfigurations
      - validatingadmissionpolicies
      - validatingadmissionpolicybindings
    verbs: {{ $manage }}
  - apiGroups: [instancetype.kubevirt.io]
    resources: [virtualmachineclusterinstancetypes, virtualmachineclusterpreferences]
    verbs: {{ $manage }}
  - apiGroups: [monitoring.coreos.com]
    resources: [prometheusrules, servicemonitors]
    verbs: {{ $manage }}
  - apiGroups: [security.openshift.io]
    resources: [securitycontextconstraints]
    verbs: {{ $manage }}
  - apiGroups: [route.openshift.io]
    resources: [routes, routes/custom-host]
    verbs: {{ $manage }}
  # To tell whether there are virtual machines, and whether a CRD that is no longer needed is empty.
  - apiGroups:
      - kubevirt.io
      {{- range list "backup" "clone" "export" "instancetype" "migrations" "plugin" "pool" "snapshot" "template" }}
      - {{ . }}.kubevirt.io
      {{- end }}
    resources: ["*"]
    verbs: [list, watch]
  # To label KubeVirt's namespace, and to take virt-handler's labels off the nodes at the end.
  - apiGroups: [""]
    resources: [namespaces, nodes]
    verbs: [get, list, watch, patch]
  # To say what a workload waits for, and to see whether virt-operator runs.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [list, create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [virt-operator, virt-synchronization-controller]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}-kubevirt
  labels:
    {{- include "tenantry.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}-kubevirt}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
