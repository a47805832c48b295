apiVersion: example.com/v1
kind: WebApp
metadata:
  name: hello
  namespace: default
spec:
  greeting: Hello from a stack
  replicas: 0  # The plain development cluster has no node. Raise it on one that has.
