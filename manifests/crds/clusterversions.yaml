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
                - rule: >-
                    has(self.kubernetesVersion) || ![has(self.imageRegistry), has(self.images),
                    has(self.replicas), has(self.expose), has(self.serviceAnnotations),
                    has(self.storage), has(self.resources), has(self.placement),
                    has(self.extraFlags), has(self.networkPolicy)].exists(set, set)
                  message: bundles are used as they are; the other fields need kubernetesVersion
              properties:
                kubernetesVersion:
                  description: The version to run, such as v1.34.3.
                  type: string
                  maxLength: 16
                  x-kubernetes-validations:
                    - rule: self.matches('^v?1[.](0|[1-9][0-9]*)[.](0|[1-9][0-9]*)$')
                      message: must be a whole version, such as v1.34.3
                imageRegistry:
                  description: Where the three images come from. By default registry.k8s.io.
                  type: string
                  maxLength: 253
                  pattern: '^[a-zA-Z0-9][-a-zA-Z0-9._]*(:[0-9]+)?(/[-a-z0-9._]+)*/?$'
                images:
                  description: Whole image references, in place of those from imageRegistry.
                  type: object
                  properties:
                    etcd: {type: string, minLength: 1}
                    apiServer: {type: string, minLength: 1}
                    controllerManager: {type: string, minLength: 1}
                replicas:
                  description: Of each of the three programs. By default 1.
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
                      type: object
                      properties:
                        requests: &quantities
                          type: object
                          additionalProperties: {x-kubernetes-preserve-unknown-fields: true}
                        limits: *quantities
                    apiServer: *resources
                    controllerManager: *resources
                placement:
                  description: Where the pods run. Each field is as in a pod's spec.
                  type: object
                  properties:
                    nodeSelector: {type: object, additionalProperties: {type: string}}
                    tolerations: &objects
                      type: array
                      items: {type: object, x-kubernetes-preserve-unknown-fields: true}
                    affinity: {type: object, x-kubernetes-preserve-unknown-fields: true}
                    topologySpreadConstraints: *objects
                    priorityClassName: {type: string}
                extraFlags:
                  description: For each program, flags (without dashes) to add or to override.
                  type: object
                  properties:
                    etcd: &flags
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
                  type: object
                  properties:
                    size:
                      description: How many unused control planes to keep running for new tenants.
                      type: integer
                      minimum: 0
                      maximum: 100
                workloads:
                  description: >-
                    What tenants' pods may do on the host. Unset means on, with the defaults. An edit
                    holds at once for all tenants of this version.
                  type: object
                  properties:
                    enabled: {type: boolean, description: By default true.}
                    podSecurity:
                      description: The Pod Security profile that is enforced. By default baseline.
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
                      description: Set on every pod. Each field is as in a pod's spec.
                      type: object
                      properties:
                        nodeSelector: {type: object, additionalProperties: {type: string}}
                        tolerations: *objects
                        priorityClassName: {type: string}
                        runtimeClassName: {type: string}
                    networkPolicy:
                      description: The NetworkPolicy in each of a tenant's namespaces on the host.
                      type: object
                      properties:
                        enabled: {type: boolean, description: By default true.}
                        internet:
                          description: Whether pods may connect to public addresses. By default true.
                          type: boolean
                        ingress: *objects
                        egress: *objects
                    serviceTypes:
                      description: The types that Services may have beside ClusterIP and ExternalName.
                      type: array
                      items: {type: string, enum: [NodePort, LoadBalancer]}
                    endpointRanges:
                      description: What hand-written endpoints may name beside the tenant's own pods.
                      type: array
                      maxItems: 64
                      items:
                        type: string
                        maxLength: 43
                        x-kubernetes-validations:
                          - rule: isCIDR(self) && cidr(self) == cidr(self).masked()
                            message: must be a network, such as 192.0.2.0/24
                    ingresses:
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
              type: object
              properties:
                pool:
                  type: object
                  properties:
                    ready: {type: integer}
                    message: {type: string, description: Why one is not ready.}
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
