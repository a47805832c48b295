# The VirtualCluster `metal` has its own nodes.
apiVersion: example.com/v1
kind: Flannel
metadata:
  name: metal
  namespace: default
spec:
  cluster: metal
