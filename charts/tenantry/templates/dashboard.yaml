{{- if .Values.dashboard.enabled }}
{{- $name := printf "%s-dashboard" (include "tenantry.name" .) }}
{{- $dashboard := include "tenantry.monitoring" (list $ "dashboard.yaml") | fromYaml }}
{{- /* Grafana wants each dashboard's UID and title to be its own. */}}
{{- $release := printf "%s/%s" .Release.Namespace .Release.Name }}
{{- $_ := set $dashboard "uid" (printf "tenantry-%s" (sha256sum $release | trunc 12)) }}
{{- $_ := set $dashboard "title" (printf "Tenantry (%s)" $release) }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- $own := set (include "tenantry.metadata" . | fromYaml) "name" $name }}
  {{- mergeOverwrite (pick .Values.dashboard "labels" "annotations" | deepCopy) $own | toYaml | nindent 2 }}
data:
  {{ $name }}.json: {{ toJson $dashboard | quote }}
{{- end }}
