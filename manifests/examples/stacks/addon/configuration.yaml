# The kind Workspace, an add-on: its instances are on the host, and their objects in a tenant.
apiVersion: stacks.crossplane.io/v1alpha1
kind: StackConfiguration
metadata:
  name: workspace
  namespace: tenantry-system
spec:
  behaviors:
    engine: {type: jinja2}
    crds:
      Workspace.example.com/v1:
        # The field that names a VirtualCluster in the instance's namespace.
        target: {virtualClusterFrom: spec.cluster}
        schema:
          type: object
          required: [cluster, team]
          properties:
            cluster: {type: string}
            team: {type: string}
        hooks:
          reconcile: [{directory: ""}]
    source:
      files:
        workspace.yaml.j2: |
          apiVersion: v1
          kind: Namespace
          metadata:
            name: {{ spec.team }}
          ---
          apiVersion: rbac.authorization.k8s.io/v1
          kind: RoleBinding
          metadata:
            name: team
            namespace: {{ spec.team }}
          roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: edit}
          subjects:
            - apiGroup: rbac.authorization.k8s.io
              kind: Group
              name: {{ spec.team }}
