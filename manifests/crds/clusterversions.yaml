apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clusterversions.tenancy.x-k8s.io
spec:
  group: tenancy.x-k8s.io
  scope: Cluster
  names:
    kind: ClusterVersion
    listKind: ClusterVersionList
    plural: clusterversions
    singular: clusterversion
    shortNames: [cv]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Kubernetes, type: string, jsonPath: .spec.kubernetesVersion}
        - {name: Tenants, type: integer, jsonPath: .status.tenants}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Message, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].message'}
      schema:
        openAPIV3Schema:
          description: What tenants' control planes are built from. Only administrators write it.
          type: object
          required: [spec]
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              type: object
              x-kubernetes-validations:
                - rule: >-
                    has(self.kubernetesVersion)
                    != (has(self.etcd) || has(self.apiServer) || has(self.controllerManager))
                  message: set either kubernetesVersion, or the bundles etcd and apiServer
              properties:
                kubernetesVersion:
                  description: The version to run, such as v1.34.3.
                  type: string
                  maxLength: 16
                  x-kubernetes-validations:
                    - rule: self.matches('^v?1[.](0|[1-9][0-9]*)[.](0|[1-9][0-9]*)$')
                      message: must be a whole version, such as v1.34.3
                etcd:
                  description: Upstream's bundle of a StatefulSet and a Service for etcd.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                apiServer:
                  description: Upstream's bundle for the API server.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                controllerManager:
                  description: Upstream's bundle for the controller manager.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
            status:
              type: object
              properties:
                tenants:
                  description: How many VirtualClusters name it. It cannot go while any does.
                  type: integer
                observedGeneration:
                  type: integer
                  format: int64
                conditions:
                  type: array
                  items:
                    type: object
                    required: [status]
                    properties:
                      type: {type: string}
                      status: {type: string}
                      reason: {type: string}
                      message: {type: string}
                      observedGeneration: {type: integer, format: int64}
                      lastTransitionTime: {type: string, format: date-time}
