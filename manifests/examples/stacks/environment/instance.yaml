# Ready when the tenant is, and has been filled. See `tenantry stack tree environment/staging`.
apiVersion: example.com/v1
kind: Environment
metadata:
  name: staging
  namespace: default
spec:
  teams: [shop, billing]
