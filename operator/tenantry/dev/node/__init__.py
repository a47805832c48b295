"""The dev node: the embedded cluster with a real kubelet, in Linux namespaces of its own.

`sandbox`, `daemons`, `volumes` and `agent` run inside those namespaces, and the rest outside.
"""
