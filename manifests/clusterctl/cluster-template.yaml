# A control plane and nothing else. Machines need an infrastructure provider's objects beside it,
# and until it has those, Cluster API does not call the Cluster Available.
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  name: ${CLUSTER_NAME}
spec:
  controlPlaneRef:
    apiGroup: controlplane.cluster.x-k8s.io
    kind: TenantryControlPlane
    name: ${CLUSTER_NAME}
  clusterNetwork:
    services:
      cidrBlocks: ["${SERVICE_CIDR:=10.112.0.0/16}"]
    pods:
      cidrBlocks: ["${POD_CIDR:=10.113.0.0/16}"]
---
apiVersion: controlplane.cluster.x-k8s.io/v1alpha1
kind: TenantryControlPlane
metadata:
  name: ${CLUSTER_NAME}
spec:
  version: ${KUBERNETES_VERSION}
