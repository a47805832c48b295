# While there are virtual machines, the operator labels what would take them or their components with
# it: KubeVirt's namespace, and the CRDs of the KubeVirt and of the machines. It outlasts the chart,
# as the machines do.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: tenantry-kubevirt-in-use
  annotations: {helm.sh/resource-policy: keep}
spec:
  failurePolicy: Fail
  matchConstraints:
    objectSelector:
      matchLabels: {tenantry.dev/has-workloads: "true"}
    resourceRules:
      - apiGroups: [""]
        apiVersions: ["*"]
        resources: [namespaces]
        operations: [DELETE]
      - apiGroups: [apiextensions.k8s.io]
        apiVersions: ["*"]
        resources: [customresourcedefinitions]
        operations: [DELETE]
  validations:
    - expression: "false"
      reason: Forbidden
      message: >-
        virtual machines depend on it: delete them first, or uninstall by deleting the KubeVirt. If
        Tenantry no longer runs, remove the label tenantry.dev/has-workloads once they are gone
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: tenantry-kubevirt-in-use
  annotations: {helm.sh/resource-policy: keep}
spec:
  policyName: tenantry-kubevirt-in-use
  validationActions: [Deny]
