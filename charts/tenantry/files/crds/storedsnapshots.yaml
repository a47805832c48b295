apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: storedsnapshots.tenantry.dev
spec:
  group: tenantry.dev
  scope: Namespaced
  names: {kind: StoredSnapshot, plural: storedsnapshots, singular: storedsnapshot}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Tenant, type: string, jsonPath: .status.tenant}
        - {name: Taken, type: string, jsonPath: .status.takenAt}
        - {name: Bytes, type: integer, jsonPath: .status.size}
        - {name: State, type: string, jsonPath: .status.state}
        - {name: Expires, type: string, jsonPath: .status.expiresAt}
      schema:
        openAPIV3Schema:
          description: >-
            The operator's view of one snapshot in the store. Changing or deleting it changes
            nothing there.
          type: object
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            status:
              description: What the operator has found.
              type: object
              properties:
                name: {type: string, description: That of the ClusterSnapshot that took it.}
                uniqueName: {type: string, description: What tells it from others of that name.}
                namespace: {type: string, description: Where it can be restored.}
                namespaceUid:
                  description: The UID of the namespace that it belongs to, or unknown.
                  type: string
                needsHandover:
                  description: >-
                    Whether that namespace has gone. It is then shown in the operator's namespace.
                  type: boolean
                tenant: {type: string, description: What it was taken of.}
                takenAt: {type: string, description: When it was taken.}
                kubernetesVersion: {type: string, description: What the tenant ran then.}
                size: {type: integer, format: int64, description: 'In bytes, as stored.'}
                state:
                  description: Ready, Kept, Unclaimed, or the reason why it cannot be restored.
                  type: string
                message: {type: string, description: 'The cause, if it cannot be restored.'}
                expiresAt:
                  description: When it will be deleted, if it is Kept.
                  type: string
                  format: date-time
