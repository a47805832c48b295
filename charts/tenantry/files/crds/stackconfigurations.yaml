apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: stackconfigurations.stacks.crossplane.io
spec:
  group: stacks.crossplane.io
  scope: Namespaced
  names:
    kind: StackConfiguration
    listKind: StackConfigurationList
    plural: stackconfigurations
    singular: stackconfiguration
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Message, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].message'}
        - {name: Source, type: string, jsonPath: .status.sourceDigest, priority: 1}
      schema:
        openAPIV3Schema:
          description: Binds kinds to templates. Each instance is rendered, applied and kept so.
          type: object
          required: [spec]
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              description: The templates, their kinds, and how far instances may reach.
              type: object
              required: [behaviors]
              properties:
                serviceAccountName:
                  description: Apply as this account of each instance's namespace.
                  type: string
                  maxLength: 253
                  pattern: '^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$'
                trustInstances:
                  description: Let a chart run with the operator's rights, whatever its values add.
                  type: boolean
                allowClusterScope:
                  description: Let children be cluster-scoped, or in other namespaces.
                  type: boolean
                rollout:
                  description: Without it, a change reaches all instances at once.
                  type: object
                  required: [batch]
                  properties:
                    batch:
                      description: How many instances get a change at a time, such as 5 or 10%.
                      x-kubernetes-int-or-string: true
                      minimum: 1
                      pattern: '^([1-9][0-9]?%|100%|[1-9][0-9]{0,5})$'
                behaviors:
                  description: What is rendered for which kind.
                  type: object
                  required: [source]
                  properties:
                    engine: &engine
                      description: A hook uses its own engine, or else its kind's, or else this one.
                      type: object
                      required: [type]
                      properties:
                        type:
                          description: What renders the templates.
                          type: string
                          enum: [jinja2, helm, helm2, helm3, kustomize, yaml]
                        kustomize:
                          description: For the engine kustomize.
                          type: object
                          properties:
                            kustomization:
                              description: What the generated overlay starts from.
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            overlays:
                              description: Each becomes a patch to one object of the base.
                              type: array
                              items:
                                type: object
                                required: [apiVersion, kind, name, bindings]
                                properties:
                                  apiVersion: {type: string, description: That object's API version.}
                                  kind: {type: string, description: Its kind.}
                                  name: {type: string, description: Its name in the base.}
                                  bindings:
                                    description: The values to copy into it.
                                    type: array
                                    items:
                                      type: object
                                      required: [from, to]
                                      properties:
                                        from: {type: string, description: A path in the instance.}
                                        to: {type: string, description: A path in the object.}
                    source:
                      description: >-
                        Where the templates are. Exactly one of files, configMap, git, chart and
                        image.
                      type: object
                      x-kubernetes-validations:
                        - rule: >-
                            [has(self.files), has(self.configMap), has(self.git), has(self.chart),
                            has(self.image)].exists_one(set, set)
                          message: must have exactly one of files, configMap, git, chart and image
                      properties:
                        files:
                          description: From each file's path to its text.
                          type: object
                          additionalProperties: {type: string}
                        configMap:
                          description: A ConfigMap beside this configuration.
                          type: object
                          required: [name]
                          properties:
                            name: {type: string, description: Its name.}
                        git:
                          description: A git repository.
                          type: object
                          required: [url]
                          properties:
                            url:
                              description: Its address, without a password.
                              type: string
                            ref:
                              description: A tag, a branch or a commit. By default HEAD.
                              type: string
                        chart:
                          description: A Helm chart in a repository or a registry.
                          type: object
                          required: [repo, name]
                          properties:
                            repo:
                              description: The repository's address, or oci://host/path.
                              type: string
                            name: {type: string, description: The chart's name.}
                            version:
                              description: Exact, or a range. By default the newest release.
                              type: string
                        image:
                          description: An image that holds the files under /.registry/.
                          type: string
                        secretName:
                          description: A Secret beside this configuration, with the credentials.
                          type: string
                        insecure:
                          description: Reach the registry over plain HTTP.
                          type: boolean
                        interval:
                          description: How often a remote source is checked. By default 5m.
                          type: string
                          pattern: '^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$'
                    crds:
                      description: For each kind, under the key Kind.group/version, how it is rendered.
                      type: object
                      maxProperties: 100
                      additionalProperties:
                        type: object
                        required: [hooks]
                        properties:
                          engine: *engine
                          schema:
                            description: The OpenAPI schema of spec. With it, the CRD is created.
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          target:
                            description: Applies the children into a tenant.
                            type: object
                            required: [virtualClusterFrom]
                            properties:
                              virtualClusterFrom:
                                description: The instance's field that names the tenant, such as spec.cluster.
                                type: string
                                minLength: 1
                          hooks:
                            description: Under the key reconcile, the directories to render together.
                            type: object
                            maxProperties: 10
                            x-kubernetes-validations:
                              - rule: size(self) == 1 && 'reconcile' in self
                                message: the only event is reconcile
                            additionalProperties:
                              type: array
                              items:
                                type: object
                                required: [directory]
                                properties:
                                  directory:
                                    description: Within the source. Empty means its root.
                                    type: string
                                  engine: *engine
            status:
              description: What the operator has found.
              type: object
              properties:
                sourceDigest:
                  description: What the source was last resolved to.
                  type: string
                kinds:
                  description: The kinds being served. One with no revision is only being finalized.
                  type: array
                  items:
                    type: object
                    required: [name]
                    properties:
                      name: {type: string, description: The kind.}
                      revision: {type: string, description: What new instances are rendered from.}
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
