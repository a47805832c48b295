apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: locks.tenantry.dev
spec:
  group: tenantry.dev
  scope: Cluster
  names:
    kind: Lock
    listKind: LockList
    plural: locks
    singular: lock
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          description: The record of who owns what. A lock file, not a mutex; there is only one.
          type: object
          x-kubernetes-validations:
            - rule: self.metadata.name == 'lock'
              message: the only Lock is named lock
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            entries:
              description: Each kind that a StackConfiguration serves, with that configuration.
              type: array
              x-kubernetes-list-type: map
              x-kubernetes-list-map-keys: [name]
              items:
                type: object
                required: [name, owner]
                properties:
                  name: {description: What is owned., type: string}
                  owner: {description: Who owns it., type: string}
