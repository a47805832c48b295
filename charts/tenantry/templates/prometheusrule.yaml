{{- if .Values.prometheusRule.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "tenantry.metadata" . | fromYaml | mergeOverwrite (dict "labels" (deepCopy .Values.prometheusRule.labels)) | toYaml | nindent 2 }}
spec:
  {{- include "tenantry.monitoring" (list $ "alerts.yaml") | nindent 2 }}
{{- end }}
