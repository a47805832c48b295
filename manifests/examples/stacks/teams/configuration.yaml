# The kind TeamCluster: a tenant, and a Workspace in it for each team.
# Apply ../addon/configuration.yaml too, which makes the kind Workspace.
apiVersion: stacks.crossplane.io/v1alpha1
kind: StackConfiguration
metadata:
  name: teamcluster
  namespace: tenantry-system
spec:
  behaviors:
    engine: {type: jinja2}
    crds:
      TeamCluster.example.com/v1:
        schema:
          type: object
          properties:
            teams: {type: array, items: {type: string}, default: []}
        hooks:
          reconcile: [{directory: ""}]
    source:
      files:
        cluster.yaml.j2: |
          apiVersion: tenancy.x-k8s.io/v1alpha1
          kind: VirtualCluster
          metadata:
            name: {{ metadata.name }}
          spec:
            clusterVersionName: default
          {% for team in spec.teams %}
          ---
          apiVersion: example.com/v1
          kind: Workspace
          metadata:
            name: {{ metadata.name }}-{{ team }}
          spec:
            cluster: {{ metadata.name }}
            team: {{ team }}
          {% endfor %}
