"""kopf watches ClusterVersions."""

from tenantry.manager.app import App
from tenantry.tenants.names import CLUSTER_VERSIONS

from .feed import feed


def register(app: App) -> None:
    feed(app, CLUSTER_VERSIONS)
