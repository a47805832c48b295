apiVersion: v1
kind: Service
metadata:
  {{- include "tenantry.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "tenantry.selector" . | nindent 4 }}
  ports:
    - {name: http, port: {{ .Values.httpPort }}, targetPort: http}
