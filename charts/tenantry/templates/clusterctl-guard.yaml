{{- if or (include "tenantry.runs" (list $ "capi")) (include "tenantry.runs" (list $ "virtualcluster")) }}
# `clusterctl init` would write its own settings over this release. It begins with its Namespace.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: tenantry-installed-by-helm
spec:
  failurePolicy: Fail
  matchConstraints:
    objectSelector:
      matchLabels: {cluster.x-k8s.io/provider: control-plane-tenantry}
    resourceRules:
      - apiGroups: [""]
        apiVersions: ["*"]
        resources: [namespaces]
        operations: [CREATE, UPDATE]
  validations:
    - expression: >-
        oldObject != null
        && oldObject.metadata.?labels[?'cluster.x-k8s.io/provider'].orValue('') == 'control-plane-tenantry'
      reason: Forbidden
      message: >-
        Helm has installed Tenantry here, and that is the control-plane provider too; run clusterctl
        without it
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: tenantry-installed-by-helm
spec:
  policyName: tenantry-installed-by-helm
  validationActions: [Deny]
{{- end }}
