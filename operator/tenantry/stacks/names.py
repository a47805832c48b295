"""The kinds and annotations of stacks."""

from tenantry.kube.objects import Resource

CONFIGURATIONS = Resource(
    "stacks.crossplane.io/v1alpha1", "StackConfiguration", "stackconfigurations"
)
VIRTUAL_CLUSTERS = Resource("tenancy.x-k8s.io/v1alpha1", "VirtualCluster", "virtualclusters")

SUSPEND = "tenantry.dev/suspend"
SKIP_HOOKS = "tenantry.dev/skip-hooks"
ADOPT = "tenantry.dev/adopt"
RETRY = "tenantry.dev/retry"
# The inventory's part for what the templates render. Each Helm hook has a part of its own.
CHILDREN = "children"

# Notes of an instance's inventory that several files read.
HAS_LEFT = "hasLeft"
NAMESPACE_UID = "namespaceUid"
PREDECESSOR = "predecessor"
"""The UID of the instance that this one goes on from, until all has been applied once."""
RENDERED_FOR = "renderedFor"
"""The cluster's earlier name, which is among the inputs of the chart's stored output."""
ROOT = "root"
"""The root namespace of the tenant."""
