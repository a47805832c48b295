# The kind Login, from a Helm chart. An instance's spec is the values, and its name the release.
apiVersion: stacks.crossplane.io/v1alpha1
kind: StackConfiguration
metadata:
  name: login
  namespace: tenantry-system
spec:
  # Values can make many charts add any object, so a chart gets only this account's rights.
  serviceAccountName: login
  behaviors:
    engine: {type: helm}
    crds:
      Login.example.com/v1:
        schema:
          type: object
          properties:
            user: {type: string}
        hooks:
          reconcile: [{directory: ""}]
    source:
      # A published chart would be `chart: {repo: ..., name: ..., version: ...}`.
      files:
        Chart.yaml: |
          apiVersion: v2
          name: login
          version: 1.0.0
        values.yaml: |
          user: admin
        # The output is stored, so repairs and restarts keep the password. A new spec draws another.
        templates/secret.yaml: |
          apiVersion: v1
          kind: Secret
          metadata:
            name: {{ .Release.Name }}-login
          stringData:
            user: {{ .Values.user | quote }}
            password: {{ randAlphaNum 24 | quote }}
