# The VirtualCluster `metal` has its own nodes, and `joinSecret: {}` in its spec.
apiVersion: example.com/v1
kind: NodePool
metadata:
  name: workers
  namespace: default
spec:
  cluster: metal
  count: 2
  size: small
