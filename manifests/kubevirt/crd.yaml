# Installed only where upstream's is not.
#
# The field names, types and limits are those of KubeVirt v1.9.0's API (Copyright The KubeVirt
# Authors, Apache License 2.0), which has all of v1.8.4's. The descriptions are ours, and so are the
# enums of spec.imagePullPolicy, spec.uninstallStrategy and a patch's type. A test compares the rest.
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
                certificateRotateStrategy:
                  type: object
                  properties:
                    selfSigned:
                      type: object
                      properties:
                        ca: &lifetime
                          type: object
                          properties:
                            duration: {type: string}
                            renewBefore: {type: string}
                        caOverlapInterval: {type: string}
                        caRotateInterval: {type: string}
                        certRotateInterval: {type: string}
                        server: *lifetime
                configuration:
                  type: object
                  properties:
                    additionalGuestMemoryOverheadRatio: {type: string}
                    apiConfiguration: &client
                      type: object
                      properties:
                        restClient:
                          type: object
                          properties:
                            rateLimiter:
                              type: object
                              properties:
                                tokenBucketRateLimiter:
                                  type: object
                                  required: [burst, qps]
                                  properties:
                                    burst: {type: integer}
                                    qps: {type: number}
                    architectureConfiguration:
                      type: object
                      properties:
                        amd64: &architecture
                          type: object
                          properties:
                            emulatedMachines: &atomicStrings
                              type: array
                              x-kubernetes-list-type: atomic
                              items: {type: string}
                            machineType: {type: string}
                            ovmfPath: {type: string}
                        arm64: *architecture
                        defaultArchitecture: {type: string}
                        ppc64le: *architecture
                        s390x: *architecture
                    autoCPULimitNamespaceLabelSelector: &labelSelector
                      type: object
                      x-kubernetes-map-type: atomic
                      properties:
                        matchExpressions: &requirements
                          type: array
                          x-kubernetes-list-type: atomic
                          items:
                            type: object
                            required: [key, operator]
                            properties:
                              key: {type: string}
                              operator: {type: string}
                              values: *atomicStrings
                        matchLabels: {type: object, additionalProperties: {type: string}}
                    changedBlockTrackingLabelSelectors:
                      type: object
                      nullable: true
                      properties:
                        namespaceLabelSelector: *labelSelector
                        virtualMachineLabelSelector: *labelSelector
                    commonInstancetypesDeployment: &switch
                      type: object
                      nullable: true
                      properties:
                        enabled: {type: boolean, nullable: true}
                    confidentialCompute:
                      type: object
                      nullable: true
                      properties:
                        tdx:
                          type: object
                          nullable: true
                          properties:
                            attestation:
                              type: object
                              properties:
                                enforced: {type: boolean, default: false}
                                qgsSocketPath: {type: string, default: /var/run/tdx-qgs/qgs.socket}
                    controllerConfiguration: *client
                    cpuModel: {type: string}
                    cpuRequest: &quantity
                      anyOf: [{type: integer}, {type: string}]
                      pattern: '^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$'
                      x-kubernetes-int-or-string: true
                    defaultRuntimeClass: {type: string}
                    developerConfiguration:
                      type: object
                      properties:
                        clusterProfiler: {type: boolean}
                        cpuAllocationRatio: {type: integer}
                        disabledFeatureGates: *atomicStrings
                        diskVerification:
                          type: object
                          required: [memoryLimit]
                          properties:
                            memoryLimit: *quantity
                        featureGates: *atomicStrings
                        logVerbosity:
                          type: object
                          properties:
                            nodeVerbosity: {type: object, additionalProperties: {type: integer}}
                            virtAPI: {type: integer}
                            virtController: {type: integer}
                            virtHandler: {type: integer}
                            virtLauncher: {type: integer}
                            virtOperator: {type: integer}
                            virtSynchronizationController: {type: integer}
                        memoryOvercommit: {type: integer, minimum: 10}
                        minimumClusterTSCFrequency: {type: integer, format: int64}
                        minimumReservePVCBytes: {type: integer, format: int64}
                        nodeSelectors: {type: object, additionalProperties: {type: string}}
                        pvcTolerateLessSpaceUpToPercent: {type: integer}
                        useEmulation: {type: boolean}
                    emulatedMachines: {type: array, items: {type: string}}
                    evictionStrategy: {type: string}
                    handlerConfiguration: *client
                    hypervisors:
                      type: array
                      maxItems: 1
                      x-kubernetes-list-type: atomic
                      items:
                        type: object
                        properties:
                          name: {type: string, enum: [kvm, hyperv-direct]}
                    imagePullPolicy: {type: string}
                    instancetype:
                      type: object
                      nullable: true
                      properties:
                        referencePolicy:
                          type: string
                          enum: [reference, expand, expandAll]
                          nullable: true
                    ksmConfiguration:
                      type: object
                      properties:
                        nodeLabelSelector: *labelSelector
                    liveUpdateConfiguration:
                      type: object
                      properties:
                        maxCpuSockets: {type: integer, format: int32}
                        maxGuest: *quantity
                        maxHotplugRatio: {type: integer, format: int32}
                    machineType: {type: string}
                    mediatedDevicesConfiguration:
                      type: object
                      properties:
                        enabled: {type: boolean}
                        mediatedDeviceTypes: *atomicStrings
                        mediatedDevicesTypes: *atomicStrings
                        nodeMediatedDeviceTypes:
                          type: array
                          x-kubernetes-list-type: atomic
                          items:
                            type: object
                            required: [nodeSelector]
                            properties:
                              mediatedDeviceTypes: *atomicStrings
                              mediatedDevicesTypes: *atomicStrings
                              nodeSelector: {type: object, additionalProperties: {type: string}}
                    memBalloonStatsPeriod: {type: integer, format: int32}
                    migrations:
                      type: object
                      properties:
                        allowAutoConverge: {type: boolean}
                        allowPostCopy: {type: boolean}
                        allowWorkloadDisruption: {type: boolean}
                        bandwidthPerMigration: *quantity
                        completionTimeoutPerGiB: {type: integer, format: int64}
                        disableTLS: {type: boolean}
                        matchSELinuxLevelOnMigration: {type: boolean}
                        maxDowntimeMs: {type: integer, format: int64, maximum: 2000000, minimum: 1}
                        network: {type: string}
                        nodeDrainTaintKey: {type: string}
                        parallelMigrationsPerCluster: {type: integer, format: int32}
                        parallelOutboundMigrationsPerNode: {type: integer, format: int32}
                        progressTimeout: {type: integer, format: int64}
                        unsafeMigrationOverride: {type: boolean}
                        utilityVolumesTimeout: {type: integer, format: int64}
                    minCPUModel: {type: string}
                    network:
                      type: object
                      properties:
                        binding:
                          type: object
                          additionalProperties:
                            type: object
                            properties:
                              computeResourceOverhead: &resources
                                type: object
                                properties:
                                  limits: &quantities
                                    type: object
                                    additionalProperties: *quantity
                                  requests: *quantities
                              domainAttachmentType: {type: string}
                              downwardAPI: {type: string}
                              migration: {type: object, properties: {method: {type: string}}}
                              networkAttachmentDefinition: {type: string}
                              sidecarImage: {type: string}
                        defaultNetworkInterface: {type: string}
                        permitBridgeInterfaceOnPodNetwork: {type: boolean}
                        permitSlirpInterface: {type: boolean}
                    obsoleteCPUModels: {type: object, additionalProperties: {type: boolean}}
                    ovmfPath: {type: string}
                    permittedHostDevices:
                      type: object
                      properties:
                        mediatedDevices:
                          type: array
                          x-kubernetes-list-type: atomic
                          items:
                            type: object
                            required: [mdevNameSelector, resourceName]
                            properties:
                              externalResourceProvider: {type: boolean}
                              mdevNameSelector: {type: string}
                              resourceName: {type: string}
                        pciHostDevices:
                          type: array
                          x-kubernetes-list-type: atomic
                          items:
                            type: object
                            required: [pciVendorSelector, resourceName]
                            properties:
                              externalResourceProvider: {type: boolean}
                              pciVendorSelector: {type: string}
                              resourceName: {type: string}
                        usb:
                          type: array
                          x-kubernetes-list-type: atomic
                          items:
                            type: object
                            required: [resourceName]
                            properties:
                              externalResourceProvider: {type: boolean}
                              resourceName: {type: string}
                              selectors:
                                type: array
                                x-kubernetes-list-type: atomic
                                items:
                                  type: object
                                  required: [product, vendor]
                                  properties:
                                    product: {type: string}
                                    vendor: {type: string}
                    persistentReservationConfiguration: *switch
                    roleAggregationStrategy: {type: string, enum: [AggregateToDefault, Manual]}
                    seccompConfiguration:
                      type: object
                      properties:
                        virtualMachineInstanceProfile:
                          type: object
                          properties:
                            customProfile:
                              type: object
                              properties:
                                localhostProfile: {type: string}
                                runtimeDefaultProfile: {type: boolean}
                    selinuxLauncherType: {type: string}
                    smbios:
                      type: object
                      properties:
                        family: {type: string}
                        manufacturer: {type: string}
                        product: {type: string}
                        sku: {type: string}
                        version: {type: string}
                    supportContainerResources:
                      type: array
                      x-kubernetes-list-map-keys: [type]
                      x-kubernetes-list-type: map
                      items:
                        type: object
                        required: [resources, type]
                        properties:
                          resources: *resources
                          type: {type: string}
                    supportedGuestAgentVersions: {type: array, items: {type: string}}
                    tlsConfiguration:
                      type: object
                      properties:
                        ciphers: {type: array, x-kubernetes-list-type: set, items: {type: string}}
                        minTLSVersion:
                          type: string
                          enum: [VersionTLS10, VersionTLS11, VersionTLS12, VersionTLS13]
                    virtTemplateDeployment: *switch
                    virtualMachineInstancesPerNode: {type: integer}
                    virtualMachineOptions:
                      type: object
                      properties:
                        disableFreePageReporting: {type: object}
                        disableSerialConsoleLog: {type: object}
                    vmRolloutStrategy: {type: string, enum: [Stage, LiveUpdate], nullable: true}
                    vmStateStorageClass: {type: string}
                    webhookConfiguration: *client
                customizeComponents:
                  type: object
                  properties:
                    flags:
                      type: object
                      properties:
                        api: {type: object, additionalProperties: {type: string}}
                        controller: {type: object, additionalProperties: {type: string}}
                        handler: {type: object, additionalProperties: {type: string}}
                    patches:
                      type: array
                      x-kubernetes-list-type: atomic
                      items:
                        type: object
                        required: [patch, resourceName, resourceType, type]
                        properties:
                          patch: {type: string, description: JSON text.}
                          resourceName: {type: string, minLength: 1}
                          resourceType: {type: string, minLength: 1}
                          type: {type: string, enum: [json, merge, strategic]}
                imagePullPolicy: {type: string, enum: ["", Always, IfNotPresent, Never]}
                imagePullSecrets:
                  type: array
                  x-kubernetes-list-type: atomic
                  items:
                    type: object
                    x-kubernetes-map-type: atomic
                    properties:
                      name: {type: string, default: ""}
                imageRegistry: {type: string, description: Where its images are.}
                imageTag: {type: string, description: The version of KubeVirt.}
                infra: &component
                  type: object
                  properties:
                    nodePlacement:
                      type: object
                      properties:
                        affinity:
                          type: object
                          properties:
                            nodeAffinity:
                              type: object
                              properties:
                                preferredDuringSchedulingIgnoredDuringExecution:
                                  type: array
                                  x-kubernetes-list-type: atomic
                                  items:
                                    type: object
                                    required: [preference, weight]
                                    properties:
                                      preference: &nodeSelectorTerm
                                        type: object
                                        x-kubernetes-map-type: atomic
                                        properties:
                                          matchExpressions: *requirements
                                          matchFields: *requirements
                                      weight: {type: integer, format: int32}
                                requiredDuringSchedulingIgnoredDuringExecution:
                                  type: object
                                  required: [nodeSelectorTerms]
                                  x-kubernetes-map-type: atomic
                                  properties:
                                    nodeSelectorTerms:
                                      type: array
                                      x-kubernetes-list-type: atomic
                                      items: *nodeSelectorTerm
                            podAffinity: &podAffinity
                              type: object
                              properties:
                                preferredDuringSchedulingIgnoredDuringExecution:
                                  type: array
                                  x-kubernetes-list-type: atomic
                                  items:
                                    type: object
                                    required: [podAffinityTerm, weight]
                                    properties:
                                      podAffinityTerm: &podAffinityTerm
                                        type: object
                                        required: [topologyKey]
                                        properties:
                                          labelSelector: *labelSelector
                                          matchLabelKeys: *atomicStrings
                                          mismatchLabelKeys: *atomicStrings
                                          namespaceSelector: *labelSelector
                                          namespaces: *atomicStrings
                                          topologyKey: {type: string}
                                      weight: {type: integer, format: int32}
                                requiredDuringSchedulingIgnoredDuringExecution:
                                  type: array
                                  x-kubernetes-list-type: atomic
                                  items: *podAffinityTerm
                            podAntiAffinity: *podAffinity
                        nodeSelector: {type: object, additionalProperties: {type: string}}
                        tolerations:
                          type: array
                          items:
                            type: object
                            properties:
                              effect: {type: string}
                              key: {type: string}
                              operator: {type: string}
                              tolerationSeconds: {type: integer, format: int64}
                              value: {type: string}
                    replicas: {type: integer}
                monitorAccount: {type: string}
                monitorNamespace: {type: string}
                productComponent: {type: string}
                productName: {type: string}
                productVersion: {type: string}
                serviceMonitorNamespace: {type: string}
                synchronizationPort: {type: string}
                uninstallStrategy:
                  type: string
                  description: What deleting this object does while there are virtual machines.
                  enum: ["", RemoveWorkloads, BlockUninstallIfWorkloadsExist]
                workloadUpdateStrategy:
                  type: object
                  properties:
                    batchEvictionInterval: {type: string}
                    batchEvictionSize: {type: integer}
                    workloadUpdateMethods: *atomicStrings
                workloads: *component
            status:
              type: object
              properties:
                conditions:
                  type: array
                  items:
                    type: object
                    required: [status, type]
                    properties:
                      lastProbeTime: {type: string, format: date-time, nullable: true}
                      lastTransitionTime: {type: string, format: date-time, nullable: true}
                      message: {type: string}
                      reason: {type: string}
                      status: {type: string}
                      type: {type: string}
                defaultArchitecture: {type: string}
                generations:
                  type: array
                  x-kubernetes-list-type: atomic
                  items:
                    type: object
                    required: [group, lastGeneration, name, resource]
                    properties:
                      group: {type: string}
                      hash: {type: string}
                      lastGeneration: {type: integer, format: int64}
                      name: {type: string}
                      namespace: {type: string}
                      resource: {type: string}
                observedDeploymentConfig: {type: string}
                observedDeploymentID: {type: string}
                observedGeneration: {type: integer, format: int64}
                observedKubeVirtRegistry: {type: string}
                observedKubeVirtVersion: {type: string}
                operatorVersion: {type: string}
                outdatedVirtualMachineInstanceWorkloads: {type: integer}
                phase: {type: string}
                synchronizationAddresses: *atomicStrings
                targetDeploymentConfig: {type: string}
                targetDeploymentID: {type: string}
                targetKubeVirtRegistry: {type: string}
                targetKubeVirtVersion: {type: string}
    - name: v1alpha3
      served: true
      storage: false
      deprecated: true
      subresources: {status: {}}
      additionalPrinterColumns: *columns
      schema: *schema
