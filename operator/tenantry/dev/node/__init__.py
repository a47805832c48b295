"""The dev node: the embedded cluster with a real kubelet, in Linux namespaces of its own.

This is how it is made and reached from outside. `tenantry.dev.agent` runs inside.
"""
