# Waits for the tenant of ../../virtualcluster.yaml, which `make demo` creates.
apiVersion: example.com/v1
kind: Workspace
metadata:
  name: demo-shop
  namespace: default
spec:
  cluster: demo
  team: shop
