# The kind Environment: a tenant, a database chart in it, and an application that uses the database.
# The database only serves files, behind a password, so that one small image is enough.
apiVersion: stacks.crossplane.io/v1alpha1
kind: StackConfiguration
metadata:
  name: environment
  namespace: tenantry-system
spec:
  behaviors:
    engine: {type: jinja2}
    crds:
      Environment.platform.example.com/v1:
        schema:
          type: object
          properties:
            size:
              type: string
              enum: [small, large]
              default: small
              x-kubernetes-validations:
                - {rule: "self == oldSelf || self == 'large'", message: its volume cannot shrink}
        hooks:
          reconcile:
            - {name: tenant, directory: tenant}
            - name: database
              directory: database
              engine: {type: helm}
              after: [tenant]
              target: {virtualClusterFrom: metadata.name, namespace: data}
              values: |
                storage: {{ "10Gi" if spec.size == "large" else "100Mi" }}
            - name: application
              directory: application
              after: [database]
              target: {virtualClusterFrom: metadata.name, namespace: shop}
        outputs:
          # Within the tenant. To open it from outside, the application would need an Ingress.
          url: >-
            {% set web = children.Service.web %}
            http://{{ web.metadata.name }}.{{ web.metadata.namespace }}.svc:{{ web.spec.ports[0].port }}
          kubeconfig: "{{ metadata.name }}-kubeconfig"
        secretOutputs:
          databasePassword: "{{ children.Secret.database.data.password | b64decode }}"
        columns: [url]
    source:
      files:
        tenant/tenant.yaml.j2: |
          apiVersion: tenancy.x-k8s.io/v1alpha1
          kind: VirtualCluster
          metadata:
            name: {{ metadata.name }}
          spec:
            clusterVersionName: default
        database/Chart.yaml: |
          apiVersion: v2
          name: database
          version: 1.0.0
        database/templates/NOTES.txt: |
          Log in as shop, with the password in the Secret {{ .Release.Namespace }}/database.
        database/templates/database.yaml: |
          {{- $old := lookup "v1" "Secret" .Release.Namespace "database" }}
          apiVersion: v1
          kind: Secret
          metadata: {name: database}
          data:
            password: {{ dig "data" "password" (randAlphaNum 24 | b64enc) $old }}
          ---
          apiVersion: v1
          kind: PersistentVolumeClaim
          metadata: {name: database}
          spec:
            accessModes: [ReadWriteOnce]
            resources: {requests: {storage: {{ .Values.storage }}}}
          ---
          apiVersion: v1
          kind: Service
          metadata: {name: database}
          spec:
            selector: {app: database}
            ports: [{port: 5000}]
          ---
          apiVersion: apps/v1
          kind: Deployment
          metadata: {name: database}
          spec:
            strategy: {type: Recreate}
            selector: {matchLabels: {app: database}}
            template:
              metadata: {labels: {app: database}}
              spec:
                terminationGracePeriodSeconds: 1
                volumes: [{name: data, persistentVolumeClaim: {claimName: database}}]
                containers:
                  - name: database
                    image: busybox:stable
                    command: [sh, -ec]
                    args:
                      - |
                        test -e /data/greeting || echo "Hello from the database" > /data/greeting
                        echo "/:shop:$PASSWORD" > /tmp/httpd.conf
                        exec httpd -f -p 5000 -h /data -c /tmp/httpd.conf
                    env:
                      - {name: PASSWORD, valueFrom: {secretKeyRef: {name: database, key: password}}}
                    volumeMounts: [{name: data, mountPath: /data}]
                    readinessProbe: {tcpSocket: {port: 5000}, periodSeconds: 2}
        application/web.yaml.j2: |
          {% set database = children.Service.database.spec %}
          apiVersion: v1
          kind: Secret
          metadata: {name: web}
          data:
            password: {{ children.Secret.database.data.password }}
          ---
          apiVersion: v1
          kind: Service
          metadata: {name: web}
          spec:
            selector: {app: web}
            ports: [{port: 8080}]
          ---
          apiVersion: apps/v1
          kind: Deployment
          metadata: {name: web}
          spec:
            replicas: {{ 3 if spec.size == "large" else 1 }}
            selector: {matchLabels: {app: web}}
            template:
              metadata: {labels: {app: web}}
              spec:
                terminationGracePeriodSeconds: 1
                containers:
                  - name: web
                    image: busybox:stable
                    command: [sh, -ec]
                    args:
                      - |
                        mkdir -p /tmp/www
                        wget -O /tmp/www/index.html "http://shop:$PASSWORD@$DATABASE/greeting"
                        exec httpd -f -p 8080 -h /tmp/www
                    env:
                      - name: DATABASE
                        value: "{{ database.clusterIP }}:{{ database.ports[0].port }}"
                      - {name: PASSWORD, valueFrom: {secretKeyRef: {name: web, key: password}}}
                    readinessProbe: {httpGet: {port: 8080}, periodSeconds: 2}
