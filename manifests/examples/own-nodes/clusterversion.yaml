# Its tenants run no pod on the host. Machines outside the host also need `expose: LoadBalancer`.
apiVersion: tenancy.x-k8s.io/v1alpha1
kind: ClusterVersion
metadata:
  name: own-nodes
spec:
  kubernetesVersion: v1.34.3
  nodes: {}
