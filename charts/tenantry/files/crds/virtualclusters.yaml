apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: virtualclusters.tenancy.x-k8s.io
spec:
  group: tenancy.x-k8s.io
  scope: Namespaced
  names:
    kind: VirtualCluster
    listKind: VirtualClusterList
    plural: virtualclusters
    singular: virtualcluster
    shortNames: [vc]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Phase, type: string, jsonPath: .status.phase}
        - {name: ClusterVersion, type: string, jsonPath: .spec.clusterVersionName}
        - {name: Kubernetes, type: string, jsonPath: .status.kubernetesVersion}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Message, type: string, jsonPath: .status.message}
        - {name: Expires, type: string, jsonPath: .status.expiresAt, priority: 1}
        - {name: ClusterNamespace, type: string, jsonPath: .status.clusterNamespace, priority: 1}
        - {name: Endpoint, type: string, jsonPath: .status.endpoint, priority: 1}
      schema:
        openAPIV3Schema:
          description: >-
            A tenant cluster, with a name of up to 63 characters. Its kubeconfig is in the Secret
            <name>-kubeconfig beside it.
          type: object
          required: [spec]
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata:
              type: object
              properties:
                name: {type: string, maxLength: 63}
            spec:
              description: The tenant that is wanted.
              type: object
              required: [clusterVersionName]
              x-kubernetes-validations:
                - rule: >-
                    has(self.serviceCidr) == has(oldSelf.serviceCidr)
                    && (!has(self.serviceCidr) || self.serviceCidr == oldSelf.serviceCidr)
                  message: cannot be changed, since Services already have their addresses
                  fieldPath: .serviceCidr
                - rule: >-
                    has(self.restoreFrom) == has(oldSelf.restoreFrom)
                    && (!has(self.restoreFrom) || self.restoreFrom == oldSelf.restoreFrom)
                  message: cannot be changed; restore in place, or into a new tenant
                  fieldPath: .restoreFrom
              properties:
                clusterVersionName:
                  description: >-
                    The ClusterVersion to build from, for which the tenant waits. Changing it
                    upgrades the tenant.
                  type: string
                  maxLength: 253
                  pattern: '^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$'
                clusterDomain:
                  description: >-
                    The tenant's DNS domain, which is in its certificate and in the issuer of its
                    tokens. It cannot be changed.
                  type: string
                  default: cluster.local
                  maxLength: 200
                  pattern: '^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?(\.[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?)*$'
                  x-kubernetes-validations:
                    - rule: self == oldSelf
                      message: cannot be changed, since tokens name it as their issuer
                serviceCidr:
                  description: >-
                    The range of the tenant's Service IPs, IPv4 from /12 to /28. By default the
                    host's, or 10.96.0.0/16 with the provisioner local. It cannot be changed.
                  type: string
                  maxLength: 43
                  x-kubernetes-validations:
                    - rule: >-
                        isCIDR(self) && cidr(self).ip().family() == 4
                        && cidr(self).ip().isGlobalUnicast() && cidr(self) == cidr(self).masked()
                        && cidr(self).prefixLength() >= 12 && cidr(self).prefixLength() <= 28
                      message: must be an IPv4 network from /12 to /28, such as 10.96.0.0/16
                pkiExpireDays:
                  description: >-
                    The life of every certificate but the CAs. They are renewed after two thirds of
                    it.
                  type: integer
                  format: int64
                  default: 365
                  minimum: 1
                  maximum: 3650
                certificateLifetime:
                  description: In place of pkiExpireDays, for less than a day.
                  type: string
                  maxLength: 32
                  x-kubernetes-validations:
                    - rule: >-
                        self.matches('^([0-9]{1,6}([.][0-9]+)?[hms])+$')
                        && duration(self) >= duration('1m') && duration(self) <= duration('87600h')
                      message: must be a duration from 1m to 87600h, in h, m and s
                ttl:
                  description: How long after its creation it is deleted.
                  type: string
                  maxLength: 32
                  x-kubernetes-validations:
                    - rule: >-
                        self.matches('^([0-9]{1,6}([.][0-9]+)?[hms])+$')
                        && duration(self) >= duration('1s') && duration(self) <= duration('87600h')
                      message: must be a duration from 1s to 87600h, in h, m and s
                sleepAfter:
                  description: It sleeps when no user has made a request for this long.
                  type: string
                  maxLength: 32
                  x-kubernetes-validations:
                    - rule: >-
                        self.matches('^([0-9]{1,6}([.][0-9]+)?[hms])+$')
                        && duration(self) >= duration('5s') && duration(self) <= duration('87600h')
                      message: must be a duration from 5s to 87600h, in h, m and s
                sleep:
                  description: Stops it and its workloads once its Jobs have ended, and keeps its data.
                  type: boolean
                snapshots:
                  description: Snapshots that are taken on a schedule.
                  type: object
                  required: [schedule]
                  properties:
                    schedule:
                      description: The five fields of cron, in UTC.
                      type: string
                      minLength: 1
                      maxLength: 100
                      # These two rules let a stored value stay, whatever else is written.
                      x-kubernetes-validations:
                        - rule: >-
                            !self.matches(r'(\S+\s+){5}\S')
                            || (oldSelf.hasValue() && oldSelf.value() == self)
                          optionalOldSelf: true
                          message: must have five fields, such as '0 3 * * *', and none for seconds
                    keep:
                      description: How many good ones to keep, up to 366.
                      type: integer
                      default: 7
                      minimum: 1
                      x-kubernetes-validations:
                        - rule: self <= 366 || (oldSelf.hasValue() && oldSelf.value() == self)
                          optionalOldSelf: true
                          message: must be at most 366
                restoreFrom:
                  description: A snapshot in this namespace to start from. It cannot be changed.
                  type: string
                  maxLength: 200
                  pattern: '^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$'
                extraSANs:
                  description: More DNS names and IP addresses for the API server's certificate.
                  type: array
                  maxItems: 64
                  items:
                    type: string
                    maxLength: 253
                    x-kubernetes-validations:
                      - rule: >-
                          isIP(self) || self.matches('^([*][.])?[a-zA-Z0-9]([-a-zA-Z0-9]{0,61}[a-zA-Z0-9])?([.][a-zA-Z0-9]([-a-zA-Z0-9]{0,61}[a-zA-Z0-9])?)*$')
                        message: must be a DNS name or an IP address, with no scheme or port
                transparentMetaPrefixes:
                  description: Labels and annotations that are copied up from the host's objects.
                  type: array
                  items: {type: string}
                opaqueMetaPrefixes:
                  description: Labels and annotations that are kept from the host's objects.
                  type: array
                  items: {type: string}
            status:
              description: What the operator has found.
              type: object
              properties:
                phase:
                  description: Pending, Running, Updating, Sleeping or Error. Error is never final.
                  type: string
                reason:
                  description: Why it is in this phase, in upstream's words where upstream has some.
                  type: string
                message: {type: string, description: The same for people.}
                clusterNamespace:
                  description: The root namespace, by which alone the control plane is known.
                  type: string
                  maxLength: 63
                  pattern: '^[a-z0-9]([-a-z0-9]*[a-z0-9])?$'
                provisioner:
                  description: The provisioner that built the control plane.
                  type: string
                clusterVersion:
                  description: The ClusterVersion as it was when the tenant was built from it.
                  type: object
                  properties:
                    name: {type: string, description: Its name.}
                    recordedAt: {type: string, format: date-time, description: When it was copied.}
                    adoptedUnder:
                      description: For a tenant that was taken over as it ran, a hash of the ClusterVersion then.
                      type: string
                    spec:
                      description: Its spec, without workloads and pool.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                spare:
                  description: Set if the control plane came from a pool. Its inventory has this name.
                  type: string
                origin:
                  description: Set if it took back an orphan, to the UID of the VirtualCluster that built that.
                  type: string
                upgrade:
                  description: Set while the programs are being replaced.
                  type: object
                  properties:
                    from: {type: string, description: The Kubernetes version before.}
                    startedAt:
                      description: When the first program was replaced.
                      type: string
                      format: date-time
                caRotation:
                  description: The last replacement of the CA.
                  type: object
                  properties:
                    request:
                      description: The value of the annotation tenantry.dev/rotate-ca that asked for it.
                      type: string
                    overlapEndsAt:
                      description: When the old CA stops being trusted.
                      type: string
                      format: date-time
                    finishedAt:
                      description: When every program had dropped the old CA.
                      type: string
                      format: date-time
                sleep:
                  description: Set while it sleeps.
                  type: object
                  properties:
                    reason: {type: string, description: Requested or Idle.}
                    asked: {type: string, description: A hash of what would wake it if it changed.}
                    cronJob: {type: string, description: The tenant's CronJob that is due first.}
                    wakeAt:
                      description: When it wakes for that, if it fell asleep by itself.
                      type: string
                      format: date-time
                dataId:
                  description: The UID of its namespace kube-system, by which its data is known.
                  type: string
                restore:
                  description: The last restore in place, or the last loss of data that was accepted.
                  type: object
                  properties:
                    request:
                      description: The value of the annotation tenantry.dev/restore that asked for it.
                      type: string
                    refusal: {type: string, description: Why that request is not carried out.}
                    snapshot: {type: string, description: The snapshot that is restored.}
                    snapshotBefore: {type: string, description: The snapshot that was taken first.}
                    startedAt: {type: string, format: date-time, description: When it was told to stop.}
                    filledAt: {type: string, format: date-time, description: When etcd had the data.}
                    finishedAt: {type: string, format: date-time, description: When it served again.}
                wokeAt: {type: string, format: date-time, description: When it last woke.}
                lastActivity:
                  description: With sleepAfter, the last request of a user that the operator has seen.
                  type: string
                  format: date-time
                expiresAt:
                  description: With ttl, when it is deleted.
                  type: string
                  format: date-time
                adopted:
                  description: Whether upstream's manager built the control plane.
                  type: boolean
                endpoint:
                  description: The address of the tenant's API server.
                  type: string
                serviceCidr:
                  description: The service range in use.
                  type: string
                kubernetesVersion:
                  description: What the tenant's API server says of itself. Set once it has run.
                  type: string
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
