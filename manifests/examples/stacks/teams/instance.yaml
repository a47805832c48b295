# Ready when the tenant is, and has been filled. See `tenantry stack tree teamcluster/staging`.
apiVersion: example.com/v1
kind: TeamCluster
metadata:
  name: staging
  namespace: default
spec:
  teams: [shop, billing]
