# The kind Guardrail, from plain files: the same objects in the namespace of each instance.
apiVersion: stacks.crossplane.io/v1alpha1
kind: StackConfiguration
metadata:
  name: guardrail
  namespace: tenantry-system
spec:
  behaviors:
    engine: {type: yaml}
    crds:
      Guardrail.example.com/v1:
        schema: {type: object}
        hooks:
          reconcile: [{directory: ""}]
    source:
      files:
        limits.yaml: |
          apiVersion: v1
          kind: LimitRange
          metadata:
            name: default-requests
          spec:
            limits:
              - type: Container
                defaultRequest: {cpu: 10m, memory: 32Mi}
