{{- if include "tenantry.runs" (list $ "capi") }}
{{ .Files.Get "files/policies/cluster-api.yaml" }}
{{- end }}
{{- if include "tenantry.runs" (list $ "kubevirt") }}
---
{{ .Files.Get "files/policies/kubevirt.yaml" }}
---
{{ .Files.Get "files/policies/kubevirt-in-use.yaml" }}
{{- end }}
{{- if include "tenantry.runs" (list $ "stacks") }}
---
{{ .Files.Get "files/policies/stack-requests.yaml" }}
{{- end }}
{{- if include "tenantry.runs" (list $ "virtualcluster") }}
---
{{ .Files.Get "files/policies/protection.yaml" }}
{{- end }}
