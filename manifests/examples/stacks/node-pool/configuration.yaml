# The kind NodePool: KubeVirt virtual machines that join a tenant with its own nodes.
apiVersion: stacks.crossplane.io/v1alpha1
kind: StackConfiguration
metadata:
  name: nodepool
  namespace: tenantry-system
spec:
  account:
    roles: ["stack:nodepools.example.com:account"]
  behaviors:
    engine: {type: jinja2}
    crds:
      NodePool.example.com/v1:
        schema:
          type: object
          required: [cluster, count]
          properties:
            cluster:
              description: A VirtualCluster in this namespace, with spec.joinSecret.
              type: string
              x-kubernetes-validations:
                - {rule: self == oldSelf, message: its machines cannot move to another tenant}
            count: {type: integer, minimum: 0, maximum: 100}
            size: {type: string, enum: [small, medium, large], default: small}
            image:
              description: A container disk with cloud-init, containerd, the kubelet and kubeadm.
              type: string
              minLength: 1
              default: quay.io/capk/ubuntu-2404-container-disk:v1.34.1
        hooks:
          reconcile:
            # A kubelet takes over the Node of its name. Making that here is what lets the pool
            # remove it with its machine.
            - name: nodes
              directory: nodes
              target: {virtualClusterFrom: spec.cluster}
            - name: machines
              directory: machines
              after: [nodes]
              valuesFrom:
                - {kind: Secret, name: "{{ spec.cluster }}-join", valuesKey: server, targetPath: join.server}
                - {kind: Secret, name: "{{ spec.cluster }}-join", valuesKey: token, targetPath: join.token}
                - {kind: Secret, name: "{{ spec.cluster }}-join", valuesKey: caCertHashes, targetPath: join.hashes}
        health:
          # The machines must not wait for their Nodes to be Ready.
          - {kind: Node, field: metadata.uid}
          - {kind: VirtualMachine.kubevirt.io, condition: Ready}
        outputs:
          readyNodes: >-
            {{ (children.Node | default({})).values() | map(attribute="status.conditions", default=[])
               | sum(start=[]) | selectattr("type", "eq", "Ready") | selectattr("status", "eq", "True")
               | list | length }}
        columns: [readyNodes]
    source:
      files:
        nodes/nodes.yaml.j2: |
          {% if not tenant.podCidr %}
          {{ none | required("the tenant has no nodes of its own") }}
          {% endif %}
          {# A machine's host name, and so its Node's, ends at a dot or after 63 characters. #}
          {% if "." in metadata.name or metadata.name | length > 60 %}
          {{ none | required("a NodePool's name can have 60 characters, and no dot") }}
          {% endif %}
          {% for number in range(spec.count) %}
          ---
          apiVersion: v1
          kind: Node
          metadata:
            name: {{ metadata.name }}-{{ number }}
            labels: {example.com/node-pool: {{ metadata.name }}}
          {% endfor %}
        # Only this changes with the token. KubeVirt reads it when a machine starts.
        machines/cloud-init.yaml.j2: |
          {% set join = ["kubeadm", "join", values.join.server, "--token", values.join.token,
                         "--discovery-token-ca-cert-hash", values.join.hashes.split() | join(",")] %}
          apiVersion: v1
          kind: Secret
          metadata:
            name: {{ metadata.name }}-cloud-init
          stringData:
            userdata: |
              #cloud-config
              runcmd:
                - {{ join | to_json }}
              # If it has not joined, KubeVirt starts it again, with a new disk and the newest token.
              power_state:
                mode: poweroff
                delay: 1
                condition: [test, "!", -s, /var/lib/kubelet/pki/kubelet-client-current.pem]
        machines/machines.yaml.j2: |
          {% set cores, memory = {"small": [2, "4Gi"], "medium": [4, "8Gi"], "large": [8, "16Gi"]}[spec.size] %}
          {% for number in range(spec.count) %}
          ---
          apiVersion: kubevirt.io/v1
          kind: VirtualMachine
          metadata:
            name: {{ metadata.name }}-{{ number }}
            labels: {example.com/node-pool: {{ metadata.name }}}
          spec:
            runStrategy: Always
            template:
              metadata:
                labels: {example.com/node-pool: {{ metadata.name }}}
              spec:
                {# With a bridge it cannot migrate, and must not hold up a drain of the host. #}
                evictionStrategy: None
                domain:
                  cpu: {cores: {{ cores }}}
                  memory: {guest: {{ memory }}}
                  devices:
                    disks:
                      - {name: root, disk: {bus: virtio}}
                      - {name: cloud-init, disk: {bus: virtio}}
                    {# With masquerade, every node would have the address 10.0.2.2. #}
                    interfaces: [{name: default, bridge: {}}]
                networks: [{name: default, pod: {}}]
                volumes:
                  - name: root
                    containerDisk: {image: {{ spec.image }}}
                  - name: cloud-init
                    cloudInitNoCloud:
                      secretRef:
                        name: {{ metadata.name }}-cloud-init
          {% endfor %}
---
# Each pool's account gets this in that pool's namespace. The operator watches and deletes with it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: stack:nodepools.example.com:account
  labels: {tenantry.dev/aggregate-to-operator: "true"}
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, create, patch, delete]
  - apiGroups: [kubevirt.io]
    resources: [virtualmachines]
    verbs: [get, list, watch, create, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: stack:nodepools.example.com:view
  labels: {rbac.authorization.k8s.io/aggregate-to-view: "true"}
rules:
  - apiGroups: [example.com]
    resources: [nodepools]
    verbs: [get, list, watch]
---
# KubeVirt already lets `edit` make virtual machines, so a pool gives its author no new right.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: stack:nodepools.example.com:edit
  labels:
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - apiGroups: [example.com]
    resources: [nodepools]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
