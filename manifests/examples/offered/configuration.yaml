# The kind Database, served on the host by a stack. clusterversion.yaml offers it in tenants.
apiVersion: stacks.crossplane.io/v1alpha1
kind: StackConfiguration
metadata:
  name: database
  namespace: tenantry-system
spec:
  behaviors:
    engine: {type: jinja2}
    crds:
      Database.example.com/v1:
        schema:
          type: object
          required: [passwordSecret]
          properties:
            size: {type: string, enum: [small, large], default: small}
            passwordSecret: {type: string}
        hooks:
          reconcile: [{directory: ""}]
    source:
      files:
        server.yaml.j2: |
          apiVersion: v1
          kind: PersistentVolumeClaim
          metadata:
            name: {{ metadata.name }}-data
          spec:
            accessModes: [ReadWriteOnce]
            resources: {requests: {storage: {{ "10Gi" if spec.size == "large" else "1Gi" }}}}
          ---
          apiVersion: apps/v1
          kind: StatefulSet
          metadata:
            name: {{ metadata.name }}
          spec:
            selector:
              matchLabels: {example.com/database: {{ metadata.name }}}
            template:
              metadata:
                labels: {example.com/database: {{ metadata.name }}}
              spec:
                containers:
                  - name: server
                    image: postgres:17
                    env:
                      - {name: PGDATA, value: /data/postgres}
                      - name: POSTGRES_PASSWORD
                        valueFrom: {secretKeyRef: {name: {{ spec.passwordSecret }}, key: password}}
                    resources: {requests: {cpu: 50m}, limits: {memory: 256Mi}}
                    volumeMounts: [{name: data, mountPath: /data}]
                volumes:
                  - name: data
                    persistentVolumeClaim:
                      claimName: {{ metadata.name }}-data
          ---
          apiVersion: v1
          kind: Service
          metadata:
            name: {{ metadata.name }}
          spec:
            selector: {example.com/database: {{ metadata.name }}}
            ports: [{port: 5432}]
          ---
          apiVersion: v1
          kind: ConfigMap
          metadata:
            name: {{ metadata.name }}-connection
          data:
            PGHOST: {{ metadata.name }}
            PGUSER: postgres
