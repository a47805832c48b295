"""Dev workers: machines beside the dev node, each in namespaces of its own, that join a tenant.

This is how they are made and reached from outside. `tenantry.dev.agent.worker` runs inside.
"""
