apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: tenantry-protection
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [tenancy.x-k8s.io]
        apiVersions: ["*"]
        resources: [virtualclusters]
        operations: [DELETE]
  validations:
    - expression: oldObject.metadata.?annotations[?'tenantry.dev/protect'].orValue('false') == 'false'
      reason: Forbidden
      message: it is protected; remove its annotation tenantry.dev/protect first
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: tenantry-protection
spec:
  policyName: tenantry-protection
  validationActions: [Deny]
