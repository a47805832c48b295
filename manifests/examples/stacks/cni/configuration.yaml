# The kind Flannel: the pod network of a tenant with its own nodes, from Flannel's chart.
apiVersion: stacks.crossplane.io/v1alpha1
kind: StackConfiguration
metadata:
  name: flannel
  namespace: tenantry-system
spec:
  behaviors:
    engine: {type: helm}
    crds:
      Flannel.example.com/v1:
        target: {virtualClusterFrom: spec.cluster, namespace: kube-flannel}
        schema:
          type: object
          required: [cluster]
          properties:
            cluster:
              description: A VirtualCluster in this namespace, with its own nodes.
              type: string
              x-kubernetes-validations:
                - {rule: self == oldSelf, message: that would leave its tenant with no pod network}
            backend:
              type: string
              enum: [vxlan, host-gw, wireguard]
              default: vxlan
              x-kubernetes-validations:
                - {rule: self == oldSelf, message: Flannel cannot change it on running nodes}
        values: |
          {% if not tenant.podCidr %}
          {{ none | required("the tenant has no nodes of its own") }}
          {% endif %}
          podCidr: {{ tenant.podCidr }}
          flannel:
            backend: {{ spec.backend }}
        hooks:
          reconcile: [{directory: ""}]
    source:
      chart:
        repo: https://flannel-io.github.io/flannel
        name: flannel
        version: v0.28.9
