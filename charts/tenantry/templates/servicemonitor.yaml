{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "tenantry.metadata" . | fromYaml | mergeOverwrite (dict "labels" (deepCopy .Values.serviceMonitor.labels)) | toYaml | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "tenantry.selector" . | nindent 6 }}
  endpoints:
    - {port: http, path: /metrics, interval: {{ .Values.serviceMonitor.interval | quote }}}
{{- end }}
