apiVersion: tenancy.x-k8s.io/v1alpha1
kind: ClusterVersion
metadata:
  name: default
spec:
  kubernetesVersion: v1.34.3
