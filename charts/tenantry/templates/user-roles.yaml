{{- /* Never /status, which names the root namespace, and never ClusterVersions, which name images. */}}
{{- $roles := dict "view" (list "get" "list" "watch") "edit" (list "get" "list" "watch" "create" "update" "patch" "delete" "deletecollection") }}
{{- range $role, $verbs := $roles }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "tenantry.name" $ }}-{{ $role }}
  labels:
    {{- include "tenantry.labels" $ | nindent 4 }}
    {{- if $.Values.rbac.aggregateToDefaultRoles }}
    rbac.authorization.k8s.io/aggregate-to-{{ $role }}: "true"
    {{- end }}
rules:
  - apiGroups: [tenancy.x-k8s.io]
    resources: [virtualclusters]
    verbs: {{ toJson $verbs }}
  - apiGroups: [tenantry.dev]
    resources: [clustersnapshots]
    verbs: {{ toJson $verbs }}
  - apiGroups: [tenantry.dev]
    resources: [storedsnapshots]
    verbs: [get, list, watch]
{{- end }}
