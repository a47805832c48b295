"""The kinds and annotations of stacks."""

from tenantry.kube.objects import Resource

CONFIGURATIONS = Resource(
    "stacks.crossplane.io/v1alpha1", "StackConfiguration", "stackconfigurations"
)
VIRTUAL_CLUSTERS = Resource("tenancy.x-k8s.io/v1alpha1", "VirtualCluster", "virtualclusters")

SUSPEND = "tenantry.dev/suspend"
SKIP_HOOKS = "tenantry.dev/skip-hooks"
# The inventory's part for what the templates render. Each Helm hook has a part of its own.
CHILDREN = "children"
RENDERED_FOR = "renderedFor"
"""The name of the cluster under which the charts' output is stored, if it has another now."""
