apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clustersnapshots.tenantry.dev
spec:
  group: tenantry.dev
  scope: Namespaced
  names: {kind: ClusterSnapshot, plural: clustersnapshots, singular: clustersnapshot}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Tenant, type: string, jsonPath: .spec.virtualClusterName}
        - {name: Kubernetes, type: string, jsonPath: .status.kubernetesVersion}
        - {name: Bytes, type: integer, jsonPath: .status.size}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Message, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].message'}
      schema:
        openAPIV3Schema:
          description: >-
            A tenant's etcd data and keys in the snapshot store. Deleting it deletes them, but
            deleting its namespace does not.
          type: object
          required: [spec]
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata:
              type: object
              properties:
                # With its suffix, it has to fit a file's name.
                name: {type: string, maxLength: 200}
            spec:
              description: What to take a snapshot of.
              type: object
              required: [virtualClusterName]
              properties:
                virtualClusterName:
                  description: The tenant, in the same namespace. It cannot be changed.
                  type: string
                  maxLength: 63
                  pattern: '^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$'
                  x-kubernetes-validations:
                    - {rule: self == oldSelf, message: cannot be changed}
            status:
              description: What the operator has found.
              type: object
              properties:
                file: {type: string, description: "Its name in the namespace's folder of the store."}
                takenAt: {type: string, format: date-time, description: When it was taken.}
                kubernetesVersion: {type: string, description: What the tenant ran then.}
                size: {type: integer, format: int64, description: 'In bytes, as stored.'}
                sha256: {type: string, description: Of what is stored.}
                observedGeneration:
                  description: The generation of the spec that this status is about.
                  type: integer
                  format: int64
                conditions:
                  description: Standard conditions. Ready is the one to wait for.
                  type: array
                  items:
                    type: object
                    required: [type, status]
                    properties:
                      type:
                        description: What it is about, such as Ready.
                        type: string
                      status: {type: string, description: Either True or False.}
                      reason:
                        description: Why, in one word for programs.
                        type: string
                      message: {type: string, description: The object and the cause.}
                      observedGeneration:
                        description: The generation of the spec that it is about.
                        type: integer
                        format: int64
                      lastTransitionTime:
                        description: When its status last changed.
                        type: string
                        format: date-time
