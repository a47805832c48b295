apiVersion: tenancy.x-k8s.io/v1alpha1
kind: VirtualCluster
metadata:
  name: demo
  namespace: default
spec:
  clusterVersionName: default
