apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: tenantry-cluster-api
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [tenancy.x-k8s.io]
        apiVersions: ["*"]
        resources: [virtualclusters]
        operations: [CREATE, UPDATE, DELETE]
  variables:
    - name: before
      expression: >-
        oldObject == null ? '' : oldObject.metadata.?annotations[?'cluster.x-k8s.io/name'].orValue('')
    - name: cluster
      expression: >-
        object == null ? variables.before
        : object.metadata.?annotations[?'cluster.x-k8s.io/name'].orValue('')
    # Whoever gives it an owner can have it deleted by the garbage collector.
    - name: harmless
      expression: >-
        request.operation == 'UPDATE' && variables.cluster == variables.before
        && object.metadata.?ownerReferences.orValue([]) == oldObject.metadata.?ownerReferences.orValue([])
  validations:
    - expression: >-
        variables.cluster == '' || variables.harmless
        || authorizer.group('cluster.x-k8s.io').resource('clusters')
        .namespace(request.namespace).name(variables.cluster).check('delete').allowed()
      reason: Forbidden
      messageExpression: >-
        'deleting this VirtualCluster deletes the Cluster ' + variables.cluster
        + ', which you may not delete'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: tenantry-cluster-api
spec:
  policyName: tenantry-cluster-api
  validationActions: [Deny]
