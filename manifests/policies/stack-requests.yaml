# `tenantry stack tree` and `diff` can ask the operator, through a Secret beside the instance.
# This is what makes such a Secret proof of a right over that instance.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: tenantry-stack-requests
spec:
  failurePolicy: Fail
  matchConstraints:
    objectSelector:
      matchExpressions:
        - {key: tenantry.dev/stack-request, operator: Exists}
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [secrets]
        operations: [CREATE, UPDATE]
  # The operator takes a request by removing its label.
  matchConditions:
    - name: is-a-request
      expression: object.metadata.?labels[?'tenantry.dev/stack-request'].hasValue()
  variables:
    - name: verb
      expression: object.metadata.labels['tenantry.dev/stack-request']
    # Its group, its plural and its name.
    - name: instance
      expression: object.metadata.?annotations[?'tenantry.dev/instance'].orValue('').split('/')
    - name: isSound
      expression: >-
        variables.verb in ['get', 'patch', 'create'] && size(variables.instance) == 3
        && variables.instance[1] != '' && variables.instance[2] != ''
  validations:
    - expression: variables.isSound
      message: this is not a request that tenantry stack makes
    - expression: >-
        !variables.isSound || authorizer.group(variables.instance[0]).resource(variables.instance[1])
        .namespace(request.namespace).name(variables.instance[2]).check('get').allowed()
      reason: Forbidden
      message: you may not get that instance
    - expression: >-
        !variables.isSound || variables.verb == 'get'
        || authorizer.group(variables.instance[0]).resource(variables.instance[1])
        .namespace(request.namespace).name(variables.verb == 'create' ? '' : variables.instance[2])
        .check(variables.verb).allowed()
      reason: Forbidden
      messageExpression: "'you may not ' + variables.verb + ' that instance'"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: tenantry-stack-requests
spec:
  policyName: tenantry-stack-requests
  validationActions: [Deny]
