{{- $name := include "tenantry.name" . }}
{{- $tenants := include "tenantry.runs" (list $ "virtualcluster") }}
{{- $versions := include "tenantry.runs" (list $ "clusterversion") }}
{{- $syncer := include "tenantry.runs" (list $ "syncer") }}
{{- $snapshots := include "tenantry.runs" (list $ "snapshot") }}
{{- $capi := include "tenantry.runs" (list $ "capi") }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "tenantry.metadata" . | nindent 2 }}
  {{- with (.Values.serviceAccount).annotations }}
  annotations: {{ toJson . }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels:
    {{- include "tenantry.labels" . | nindent 4 }}
rules:
  # To wait for our CRDs, and to start a controller when its API arrives.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [{{ include "tenantry.namespace" . | quote }}]
    verbs: [get]
  - apiGroups: [tenantry.dev]
    resources: [locks]
    verbs: [get, create]
  # A workload's replicas are left to its autoscaler, for as long as it has one.
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: [list, watch]
  - apiGroups: [keda.sh]
    resources: [scaledobjects]
    verbs: [list, watch]
  {{- if .Values.installCrds }}
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [clusterversions.tenancy.x-k8s.io, virtualclusters.tenancy.x-k8s.io, locks.tenantry.dev, clustersnapshots.tenantry.dev, storedsnapshots.tenantry.dev, stackconfigurations.stacks.crossplane.io, tenantrycontrolplanes.controlplane.cluster.x-k8s.io, tenantrycontrolplanetemplates.controlplane.cluster.x-k8s.io]
    verbs: [create, patch]
  {{- end }}

  {{- if or $tenants $versions $capi $syncer $snapshots }}
  - apiGroups: [tenancy.x-k8s.io]
    resources: [virtualclusters]
    verbs: [get, list, watch]
  # An event goes into the namespace of what it is about.
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  {{- end }}
  {{- if or $tenants $capi $snapshots (include "tenantry.runs" (list $ "stacks")) }}
  # Beside each tenant and instance, the marker that tells whether it was deleted as an orphan.
  - apiGroups: [apps]
    resources: [controllerrevisions]
    verbs: [get, list, watch, create, patch, delete]
  # Whatever outlives a namespace records that namespace's UID.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
  {{- end }}
  {{- if or $tenants $versions $syncer $capi }}
  - apiGroups: [tenancy.x-k8s.io]
    resources: [clusterversions]
    verbs: [get, list, watch]
  {{- end }}
  {{- if $versions }}
  - apiGroups: [tenancy.x-k8s.io]
    resources: [clusterversions, clusterversions/status]
    verbs: [patch, update]
  {{- end }}
  {{- if or $tenants $capi }}
  - apiGroups: [tenancy.x-k8s.io]
    resources: [virtualclusters, virtualclusters/status]
    verbs: [patch, update]
  {{- end }}

  {{- if $snapshots }}
  - apiGroups: [tenantry.dev]
    resources: [clustersnapshots, clustersnapshots/status, storedsnapshots]
    verbs: [get, list, watch, create, patch, update, delete]
  # What the store keeps for a namespace is shown in it, and counts against its quota.
  - apiGroups: [""]
    resources: [namespaces, resourcequotas]
    verbs: [get, list, watch]
  {{- end }}

  {{- if $tenants }}
  # To delete one whose ttl has ended, and to restore one.
  - apiGroups: [tenancy.x-k8s.io]
    resources: [virtualclusters]
    verbs: [delete]
  - apiGroups: [tenantry.dev]
    resources: [clustersnapshots]
    verbs: [get]
  # Orphans count against a namespace's quota of tenants.
  - apiGroups: [""]
    resources: [resourcequotas]
    verbs: [list]
  {{- if .Values.installCrds }}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
    resourceNames: [tenantry-protection]
    verbs: [get, create, patch]
  {{- end }}
  # Wide: each tenant gets a new namespace, and RBAC cannot match names by pattern. For the same
  # reason everything that goes into those namespaces is granted in all of them.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch, create, patch, delete]
  # Wide: a tenant's keys go into its root namespace, and its kubeconfig beside its VirtualCluster,
  # which may be anywhere. Only metadata of Secrets with our label is watched.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, patch, delete]
  {{- if eq .Values.provisioner "native" }}
  # Wide: these are the control planes. Whoever can write StatefulSets can run any pod anywhere.
  - apiGroups: [apps]
    resources: [statefulsets]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [services]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [get, list, watch, create, patch, delete]
  # For tenants that share an address.
  - apiGroups: [networking.k8s.io]
    resources: [ingresses]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [networking.k8s.io]
    resources: [ingressclasses]
    verbs: [get]
  - apiGroups: [gateway.networking.k8s.io]
    resources: [tlsroutes]
    verbs: [get, list, watch, create, patch, delete]
  # To rehearse an upgrade, to restore a snapshot, and to answer for a tenant that sleeps.
  - apiGroups: [""]
    resources: [persistentvolumeclaims, pods]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [get, list, watch, create, patch, delete]
  # An API server's log tells whether the tenant is in use.
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  # To say why a pod cannot start, and at which address a NodePort answers.
  - apiGroups: [""]
    resources: [events, nodes]
    verbs: [list, watch]
  # Tenants take the host's service range by default.
  - apiGroups: [networking.k8s.io]
    resources: [servicecidrs]
    resourceNames: [kubernetes]
    verbs: [get]
  {{- end }}
  {{- end }}

  {{- if $capi }}
  # Wide: deleting a VirtualCluster deletes its Cluster. The admission policy tenantry-cluster-api
  # keeps users from borrowing this right, and the operator deletes nothing without it.
  - apiGroups: [cluster.x-k8s.io]
    resources: [clusters]
    verbs: [get, list, watch, delete]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
    resourceNames: [tenantry-cluster-api]
    verbs: [get{{ if .Values.installCrds }}, create, patch{{ end }}]
  # Wide: a Cluster's Secrets are in the Cluster's namespace, under names of their own.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [controlplane.cluster.x-k8s.io]
    resources: [tenantrycontrolplanes, tenantrycontrolplanes/status]
    verbs: [get, list, watch, patch, update]
  # The one that runs a TenantryControlPlane.
  - apiGroups: [tenancy.x-k8s.io]
    resources: [virtualclusters]
    verbs: [create, delete]
  # Wide: a Cluster's infrastructure, which is given the endpoint, is of a kind of its provider's.
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: ["*"]
    verbs: [get, patch]
  {{- end }}
  {{- with .Values.rbac.extraRules }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "tenantry.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ include "tenantry.namespace" . | quote }}
  labels:
    {{- include "tenantry.labels" . | nindent 4 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, create, update, patch]
  {{- if $snapshots }}
  # The key of the snapshots, and administrators' consents to hand them over.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch]
  {{- end }}
  {{- if or $tenants $capi (include "tenantry.runs" (list $ "kubevirt")) }}
  # The inventories.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [update]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ include "tenantry.namespace" . | quote }}
  labels:
    {{- include "tenantry.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
