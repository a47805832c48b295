# The CRD that the first release installed, which stored anything under `configuration`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: kubevirts.kubevirt.io
spec:
  group: kubevirt.io
  scope: Namespaced
  names: {kind: KubeVirt, plural: kubevirts, singular: kubevirt, shortNames: [kv, kvs], categories: [all]}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns: &columns
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Phase, type: string, jsonPath: .status.phase}
        - {name: Version, type: string, jsonPath: .status.observedKubeVirtVersion}
        - {name: Message, type: string, jsonPath: '.status.conditions[?(@.type=="Available")].message'}
      schema: &schema
        openAPIV3Schema:
          type: object
          description: An install of KubeVirt. A cluster has one.
          required: [spec]
          properties:
            spec:
              type: object
              properties:
                imageTag: {type: string, description: The version of KubeVirt.}
                imageRegistry: {type: string, description: Where its images are.}
                imagePullPolicy: {type: string, enum: ["", Always, IfNotPresent, Never]}
                imagePullSecrets:
                  type: array
                  items: {type: object, properties: {name: {type: string}}}
                uninstallStrategy:
                  type: string
                  description: What deleting this object does while there are virtual machines.
                  enum: ["", RemoveWorkloads, BlockUninstallIfWorkloadsExist]
                certificateRotateStrategy:
                  type: object
                  properties:
                    selfSigned:
                      type: object
                      properties:
                        ca: &lifetime
                          type: object
                          properties: {duration: {type: string}, renewBefore: {type: string}}
                        server: *lifetime
                        caRotateInterval: {type: string}
                        caOverlapInterval: {type: string}
                        certRotateInterval: {type: string}
                customizeComponents:
                  type: object
                  properties:
                    patches:
                      type: array
                      items:
                        type: object
                        required: [resourceType, resourceName, patch, type]
                        properties:
                          resourceType: {type: string, minLength: 1}
                          resourceName: {type: string, minLength: 1}
                          patch: {type: string, description: JSON text.}
                          type: {type: string, enum: [json, merge, strategic]}
                    flags:
                      type: object
                      properties:
                        api: &flags {type: object, additionalProperties: {type: string}}
                        controller: *flags
                        handler: *flags
                infra: &component
                  type: object
                  properties:
                    replicas: {type: integer}
                    nodePlacement:
                      type: object
                      properties:
                        nodeSelector: {type: object, additionalProperties: {type: string}}
                        affinity: &open {type: object, x-kubernetes-preserve-unknown-fields: true}
                        tolerations: {type: array, items: *open}
                workloads: *component
                configuration: *open
                workloadUpdateStrategy: *open
                monitorAccount: {type: string}
                monitorNamespace: {type: string}
                serviceMonitorNamespace: {type: string}
                productComponent: {type: string}
                productName: {type: string}
                productVersion: {type: string}
                synchronizationPort: {type: string}
            status: *open
    - name: v1alpha3
      served: true
      storage: false
      deprecated: true
      subresources: {status: {}}
      additionalPrinterColumns: *columns
      schema: *schema
