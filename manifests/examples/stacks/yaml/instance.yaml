# The objects' names are fixed, so a namespace has room for one instance.
apiVersion: example.com/v1
kind: Guardrail
metadata:
  name: standard
  namespace: default
