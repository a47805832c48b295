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
              description: >-
                Either kubernetesVersion and the fields that go with it, or upstream's bundles.
              type: object
              x-kubernetes-validations:
                - rule: >-
                    has(self.kubernetesVersion)
                    != (has(self.etcd) || has(self.apiServer) || has(self.controllerManager))
                  message: set either kubernetesVersion, or the bundles etcd and apiServer
                - rule: >-
                    has(self.kubernetesVersion) || ![has(self.imageRegistry), has(self.images),
                    has(self.replicas), has(self.expose), has(self.serviceAnnotations),
                    has(self.storage), has(self.resources), has(self.placement),
                    has(self.extraFlags), has(self.networkPolicy)].exists(set, set)
                  message: bundles are used as they are; the other fields need kubernetesVersion
              properties:
                kubernetesVersion:
                  description: The whole version to run, such as v1.34.3.
                  type: string
                  maxLength: 16
                  x-kubernetes-validations:
                    - rule: self.matches('^v?1[.](0|[1-9][0-9]*)[.](0|[1-9][0-9]*)$')
                      message: must be a whole version, such as v1.34.3
                imageRegistry:
                  description: >-
                    Holds kube-apiserver, kube-controller-manager and etcd:3.6.5-0. Nodes must be
                    able to pull from it with no pull Secret. By default registry.k8s.io.
                  type: string
                  maxLength: 253
                  pattern: '^[a-zA-Z0-9][-a-zA-Z0-9._]*(:[0-9]+)?(/[-a-z0-9._]+)*/?$'
                images:
                  description: Whole image references, in place of those from imageRegistry.
                  type: object
                  properties:
                    etcd: {type: string, minLength: 1, description: For etcd.}
                    apiServer: {type: string, minLength: 1, description: For the API server.}
                    controllerManager:
                      description: For the controller manager.
                      type: string
                      minLength: 1
                replicas:
                  description: >-
                    Of each of the three programs. Three are spread over nodes and zones where
                    possible, and get PodDisruptionBudgets. By default 1.
                  type: integer
                  enum: [1, 3]
                expose:
                  description: The type of the API server's Service. By default ClusterIP.
                  type: string
                  enum: [ClusterIP, NodePort, LoadBalancer]
                serviceAnnotations:
                  description: For that Service, such as those that ask for an internal load balancer.
                  type: object
                  additionalProperties: {type: string}
                storage:
                  description: The volume of each etcd member.
                  type: object
                  properties:
                    size:
                      description: By default 4Gi.
                      type: string
                      maxLength: 32
                      x-kubernetes-validations:
                        - rule: isQuantity(self) && quantity(self).isGreaterThan(quantity('0'))
                          message: must be a size, such as 4Gi
                    storageClassName:
                      description: By default the host's default class.
                      type: string
                resources:
                  description: Each program's requests and limits, in place of the default requests.
                  type: object
                  properties:
                    etcd: &resources
                      description: For that program.
                      type: object
                      properties:
                        requests: &quantities
                          description: As in a container's resources.
                          type: object
                          additionalProperties: {x-kubernetes-preserve-unknown-fields: true}
                        limits: *quantities
                    apiServer: *resources
                    controllerManager: *resources
                placement:
                  description: Where the control plane's pods run.
                  type: object
                  properties:
                    nodeSelector:
                      description: As in a pod's spec.
                      type: object
                      additionalProperties: {type: string}
                    tolerations: &objects
                      description: As in a pod's spec.
                      type: array
                      items: {type: object, x-kubernetes-preserve-unknown-fields: true}
                    affinity:
                      description: As in a pod's spec.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    topologySpreadConstraints: *objects
                    priorityClassName: {type: string, description: As in a pod's spec.}
                extraFlags:
                  description: For each program, flags (without dashes) to add or to override.
                  type: object
                  properties:
                    etcd: &flags
                      description: From a flag's name to its value.
                      type: object
                      maxProperties: 200
                      additionalProperties: {x-kubernetes-preserve-unknown-fields: true}
                    apiServer: *flags
                    controllerManager: *flags
                networkPolicy:
                  description: The NetworkPolicies around the control plane.
                  type: object
                  properties:
                    enabled:
                      description: By default true.
                      type: boolean
                    dnsEgress:
                      description: NetworkPolicy peers that serve DNS outside kube-system.
                      type: array
                      items: {type: object, x-kubernetes-preserve-unknown-fields: true}
                    apiServerEgress:
                      description: NetworkPolicy egress rules for where else the API server may connect.
                      type: array
                      items: {type: object, x-kubernetes-preserve-unknown-fields: true}
                pool:
                  description: Control planes that are started ahead of time. An edit holds at once.
                  type: object
                  properties:
                    size:
                      description: How many unused control planes to keep running for new tenants.
                      type: integer
                      minimum: 0
                      maximum: 100
                workloads:
                  description: >-
                    What tenants' pods may do on the host. Unset means on, with the defaults. An
                    edit holds at once for all tenants of this version, except for pods that already
                    run.
                  type: object
                  properties:
                    enabled:
                      description: >-
                        If false, tenants' pods are not served, as if no operator ran. By default
                        true.
                      type: boolean
                    podSecurity:
                      description: >-
                        The Pod Security profile that the host namespaces enforce. By default
                        baseline.
                      type: string
                      enum: [restricted, baseline, privileged]
                    quota:
                      description: For a tenant as a whole, named as in a ResourceQuota, over the defaults.
                      type: object
                      maxProperties: 64
                      additionalProperties:
                        x-kubernetes-int-or-string: true
                        pattern: '^[0-9]+([.][0-9]+)?(m|k|[MGTPE]|[KMGTPE]i)?$'
                      x-kubernetes-validations:
                        - rule: >-
                            self.all(name, name.startsWith('requests.') || name.startsWith('limits.')
                            || name in ['namespaces', 'pods', 'count/pods', 'persistentvolumeclaims',
                            'services', 'services.nodeports', 'services.loadbalancers', 'endpointslices',
                            'ingresses', 'configmaps', 'secrets'])
                          message: >-
                            can limit requests.*, limits.*, namespaces, pods, count/pods,
                            persistentvolumeclaims, services, services.nodeports, services.loadbalancers,
                            endpointslices, ingresses, configmaps and secrets
                    pods:
                      description: Set on every pod.
                      type: object
                      properties:
                        nodeSelector:
                          description: As in a pod's spec.
                          type: object
                          additionalProperties: {type: string}
                        tolerations: *objects
                        priorityClassName: {type: string, description: As in a pod's spec.}
                        runtimeClassName: {type: string, description: As in a pod's spec.}
                    networkPolicy:
                      description: The NetworkPolicy in each of a tenant's namespaces on the host.
                      type: object
                      properties:
                        enabled:
                          description: >-
                            Pods may then reach the tenant's own pods, API and DNS. By default true.
                          type: boolean
                        internet:
                          description: >-
                            Whether pods may connect to public addresses that are no node's. By
                            default true.
                          type: boolean
                        ingress:
                          description: >-
                            More rules, as in a NetworkPolicy. An ingress controller or a load
                            balancer needs one.
                          type: array
                          items: {type: object, x-kubernetes-preserve-unknown-fields: true}
                        egress:
                          description: More rules, as in a NetworkPolicy.
                          type: array
                          items: {type: object, x-kubernetes-preserve-unknown-fields: true}
                    serviceTypes:
                      description: >-
                        The types that Services may have beside ClusterIP and ExternalName. The host
                        chooses ports and addresses, so tenants should leave nodePort out.
                      type: array
                      items: {type: string, enum: [NodePort, LoadBalancer]}
                    endpointRanges:
                      description: >-
                        Networks that hand-written endpoints may name beside the tenant's own pods.
                      type: array
                      maxItems: 64
                      items:
                        type: string
                        maxLength: 43
                        x-kubernetes-validations:
                          - rule: isCIDR(self) && cidr(self) == cidr(self).masked()
                            message: must be a network, such as 192.0.2.0/24
                    ingresses:
                      description: >-
                        Tenants' Ingresses. A host name belongs to the first on the host to use it.
                      type: object
                      properties:
                        enabled: {type: boolean, description: By default false.}
                        className: {type: string, description: By default the host's default class.}
                        domains:
                          description: If set, every host must be one of these, or under one.
                          type: array
                          items: {type: string}
                    opaquePrefixes:
                      description: More labels and annotations that are kept from the host.
                      type: array
                      items: {type: string, minLength: 1}
                    allowedPrefixes:
                      description: Labels and annotations that reach the host although it acts on them.
                      type: array
                      items: {type: string, minLength: 1}
                    dns:
                      description: Each tenant's own CoreDNS.
                      type: object
                      properties:
                        image:
                          description: By default coredns/coredns:v1.12.1 in imageRegistry.
                          type: string
                        hostDomain:
                          description: The host's cluster domain. By default cluster.local.
                          type: string
                          maxLength: 200
                          pattern: '^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$'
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
              description: What the operator has found.
              type: object
              properties:
                pool:
                  description: Set if the spec has a pool.
                  type: object
                  properties:
                    ready: {type: integer, description: How many control planes can be handed out now.}
                    message: {type: string, description: Why one is not ready.}
                tenants:
                  description: How many VirtualClusters name it. Its deletion waits for them.
                  type: integer
                observedGeneration:
                  description: The generation of the spec that this status is about.
                  type: integer
                  format: int64
                conditions:
                  description: Standard conditions. Ready is the one to wait for.
                  type: array
                  items:
                    type: object
                    required: [status]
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
