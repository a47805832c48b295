# The kind WebApp, from Jinja2 templates. A value never becomes YAML, so none needs quoting.
apiVersion: stacks.crossplane.io/v1alpha1
kind: StackConfiguration
metadata:
  name: webapp
  namespace: tenantry-system
spec:
  behaviors:
    engine: {type: jinja2}
    crds:
      WebApp.example.com/v1:
        # With a schema, the operator creates the CRD.
        schema:
          type: object
          properties:
            greeting: {type: string, default: hello}
            image: {type: string, default: "nginx:1.29"}
            replicas: {type: integer, minimum: 0, default: 1}
        hooks:
          reconcile: [{directory: app}]
    source:
      files:
        app/page.yaml.j2: |
          apiVersion: v1
          kind: ConfigMap
          metadata:
            name: {{ metadata.name }}-page
          data:
            index.html: {{ spec.greeting }}
        app/server.yaml.j2: |
          apiVersion: apps/v1
          kind: Deployment
          metadata:
            name: {{ metadata.name }}
          spec:
            replicas: {{ spec.replicas }}
            selector:
              matchLabels: {app: {{ metadata.name }}}
            template:
              metadata:
                labels: {app: {{ metadata.name }}}
              spec:
                containers:
                  - name: web
                    image: {{ spec.image }}
                    volumeMounts: [{name: page, mountPath: /usr/share/nginx/html}]
                volumes:
                  - name: page
                    configMap:
                      name: {{ metadata.name }}-page
          ---
          apiVersion: v1
          kind: Service
          metadata:
            name: {{ metadata.name }}
          spec:
            selector: {app: {{ metadata.name }}}
            ports: [{port: 80}]
