{{- if include "tenantry.runs" (list $ "stacks") }}
{{- $name := include "tenantry.name" . }}
{{- $kindsRole := include "tenantry.stackKindsRole" . }}
{{- $all := list "get" "list" "watch" "create" "update" "patch" "delete" | toJson }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-stacks
  labels:
    {{- include "tenantry.labels" . | nindent 4 }}
rules:
  - apiGroups: [stacks.crossplane.io]
    resources: [stackconfigurations, stackconfigurations/status]
    verbs: [get, list, watch, update, patch]
  - apiGroups: [tenantry.dev]
    resources: [locks]
    verbs: [list, watch, update]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  # Wide: the CRDs for `schema` and from charts have names that nobody knows yet.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [create, patch, delete]
  # Wide: nor does anybody know the instances' kinds, so the operator adds each to this one role.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles]
    resourceNames: [{{ $kindsRole | quote }}]
    verbs: [get, update, escalate]
  # Wide: serviceAccountName names an account in each instance's own namespace.
  - apiGroups: [""]
    resources: [serviceaccounts]
    verbs: [impersonate]
  # A stack's `account` gets this group alone, and is bound to roles that are followed for changes.
  - apiGroups: [""]
    resources: [groups]
    resourceNames: ["system:serviceaccounts"]
    verbs: [impersonate]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles]
    verbs: [get, list, watch]
  # Wide: the children, in any namespace. The operator watches and deletes them itself even where
  # it applies as an account, since that account may be deleted first.
  - apiGroups: [""]
    resources: [configmaps, limitranges, persistentvolumeclaims, pods, resourcequotas, secrets, serviceaccounts, services]
    verbs: {{ $all }}
  - apiGroups: [apps]
    resources: [daemonsets, deployments, statefulsets]
    verbs: {{ $all }}
  - apiGroups: [batch]
    resources: [cronjobs, jobs]
    verbs: {{ $all }}
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: {{ $all }}
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: {{ $all }}
  - apiGroups: [networking.k8s.io]
    resources: [ingresses, networkpolicies]
    verbs: {{ $all }}
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [rolebindings, roles]
    verbs: {{ $all }}
  - apiGroups: [tenancy.x-k8s.io]
    resources: [virtualclusters]
    verbs: {{ $all }}
  # Wide: a Namespace or CRD is deleted only if nothing in it has to stay, of whatever kind.
  - apiGroups: ["*"]
    resources: ["*"]
    verbs: [list]
  # `tenantry stack tree` and `diff` are answered only while this policy checks who asks.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
    resourceNames: [tenantry-stack-requests]
    verbs: [get{{ if .Values.installCrds }}, create, patch{{ end }}]
  # A claim is healthy while its class waits for the first consumer.
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses]
    verbs: [get]
  {{- range .Values.rbac.stackResources }}
  - apiGroups: {{ toJson .apiGroups }}
    resources: {{ toJson .resources }}
    verbs: {{ $all }}
  {{- end }}
{{- if not .Values.stackKindsRole }}
---
# The operator writes its rules.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $kindsRole }}
  labels:
    {{- include "tenantry.labels" . | nindent 4 }}
{{- end }}
---
# The rights that `tenantry stack init` prints. The operator can bind a role only if it has them too.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-stack-accounts
  labels:
    {{- include "tenantry.labels" . | nindent 4 }}
aggregationRule:
  clusterRoleSelectors:
    - matchLabels: {tenantry.dev/aggregate-to-operator: "true"}
{{- range $role := list (printf "%s-stacks" $name) (printf "%s-stack-accounts" $name) $kindsRole }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $role | quote }}
  labels:
    {{- include "tenantry.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $role | quote }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
{{- end }}
