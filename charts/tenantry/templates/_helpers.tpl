{{- define "tenantry.name" -}}
{{- ternary .Release.Name (printf "%s-tenantry" .Release.Name) (contains "tenantry" .Release.Name) | trunc 63 | trimSuffix "-" -}}
{{- end }}

{{- define "tenantry.selector" -}}
app.kubernetes.io/name: tenantry
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "tenantry.labels" -}}
{{ include "tenantry.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* The metadata of the objects that are named after the release, in its namespace. */}}
{{- define "tenantry.metadata" -}}
name: {{ include "tenantry.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "tenantry.labels" . | nindent 2 }}
{{- end }}

{{/* Takes (list $ file), of monitoring/. RELEASE there stands for the labels that the ServiceMonitor gives our series. */}}
{{- define "tenantry.monitoring" -}}
{{- $root := first . -}}
{{- $series := printf "job=%q, namespace=%q" (include "tenantry.name" $root) $root.Release.Namespace -}}
{{- $root.Files.Get (printf "monitoring/%s" (last .)) | replace "RELEASE" $series -}}
{{- end }}

{{- define "tenantry.namespace" -}}
{{- .Values.namespace | default .Release.Namespace -}}
{{- end }}

{{- define "tenantry.stackKindsRole" -}}
{{- .Values.stackKindsRole | default (printf "%s-stack-kinds" (include "tenantry.name" .)) -}}
{{- end }}

{{- define "tenantry.syncerService" -}}
{{- .Values.syncerService | default (printf "%s-syncer" (include "tenantry.name" . | trunc 56 | trimSuffix "-")) -}}
{{- end }}

{{- define "tenantry.controllers" -}}
{{- .Values.controllers | join "," | nospace -}}
{{- end }}

{{/* Takes (list $ name), and is empty unless that controller runs. As in the operator, the first mention wins. */}}
{{- define "tenantry.runs" -}}
{{- $name := last . -}}
{{- $choices := include "tenantry.controllers" (first .) | splitList "," -}}
{{- $mentions := list -}}
{{- range $choices -}}
{{- if eq (trimPrefix "-" .) $name }}{{ $mentions = append $mentions . }}{{ end -}}
{{- end -}}
{{- if eq ($mentions | first | default "") $name }}true{{ else if and (empty $mentions) (has "*" $choices) (ne $name "kubevirt") }}true{{ end -}}
{{- end }}

{{- define "tenantry.milliseconds" -}}
{{- (toDate "2006 MST" "1970 UTC" | mustDateModify .).UnixMilli -}}
{{- end }}
