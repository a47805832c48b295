"""The `native` provisioner: each control plane is three StatefulSets in its root namespace."""
