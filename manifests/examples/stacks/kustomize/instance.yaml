# Gives the ConfigMap mail-settings.
apiVersion: example.com/v1
kind: Worker
metadata:
  name: mail
  namespace: default
spec:
  queue: outgoing
