{{- if include "tenantry.runs" (list $ "capi") }}
{{ .Files.Get "files/policies/cluster-api.yaml" }}
{{- end }}
