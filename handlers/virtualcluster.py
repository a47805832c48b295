"""kopf watches VirtualClusters."""

from tenantry.manager.app import App
from tenantry.tenants.names import VIRTUAL_CLUSTERS

from .feed import feed


def register(app: App) -> None:
    feed(app, VIRTUAL_CLUSTERS)
