# The account that the configuration names, with rights over what the chart creates.
apiVersion: v1
kind: ServiceAccount
metadata: {name: login, namespace: default}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: login, namespace: default}
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, create, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: login, namespace: default}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: login}
subjects: [{kind: ServiceAccount, name: login, namespace: default}]
---
apiVersion: example.com/v1
kind: Login
metadata:
  name: reports
  namespace: default
spec:
  user: reporter
