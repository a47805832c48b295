# The kind Worker, from a kustomization. Each object's name gets the instance's as a prefix.
apiVersion: stacks.crossplane.io/v1alpha1
kind: StackConfiguration
metadata:
  name: worker
  namespace: tenantry-system
spec:
  behaviors:
    engine:
      type: kustomize
      kustomize:
        # Each binding copies a field of the instance into an object of the base.
        overlays:
          - apiVersion: v1
            kind: ConfigMap
            name: settings
            bindings:
              - {from: spec.queue, to: data.queue}
    crds:
      Worker.example.com/v1:
        schema:
          type: object
          properties:
            queue: {type: string}
        hooks:
          reconcile: [{directory: base}]
    source:
      files:
        base/kustomization.yaml: |
          resources: [settings.yaml]
          labels:
            - pairs: {app.kubernetes.io/component: worker}
        base/settings.yaml: |
          apiVersion: v1
          kind: ConfigMap
          metadata:
            name: settings
          data:
            queue: default
            retries: "3"
