apiVersion: v1
kind: Service
metadata:
  {{- include "tenantry.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "tenantry.selector" . | nindent 4 }}
  ports:
    - {name: http, port: {{ .Values.httpPort }}, targetPort: http}
---
# Tenants' API servers call this one, and its endpoints also answer for tenants that sleep.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "tenantry.syncerService" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "tenantry.labels" . | nindent 4 }}
spec:
  selector:
    {{- include "tenantry.selector" . | nindent 4 }}
    {{- /* In an upgrade, the pods of a release in which only the leader listens must get no calls. */}}
    tenantry.dev/answers-tenants: "true"
  ports:
    - {name: syncer, port: {{ .Values.syncerPort }}, targetPort: syncer}
