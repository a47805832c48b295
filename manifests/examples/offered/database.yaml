# Apply this inside a tenant of the ClusterVersion with-databases, beside a Secret with the key `password`.
apiVersion: example.com/v1
kind: Database
metadata:
  name: orders
spec:
  passwordSecret: orders-login
