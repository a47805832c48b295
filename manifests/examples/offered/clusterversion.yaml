apiVersion: tenancy.x-k8s.io/v1alpha1
kind: ClusterVersion
metadata:
  name: with-databases
spec:
  kubernetesVersion: v1.34.3
  workloads:
    customResources:
      - name: databases.example.com
        limit: 3
        secrets: [spec.passwordSecret]
        exports:
          - {kind: Service, field: metadata.name}
          - {kind: ConfigMap, field: metadata.name, suffix: -connection}
