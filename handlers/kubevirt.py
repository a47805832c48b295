"""kopf watches KubeVirts."""

from tenantry.kubevirt.api.names import KUBEVIRTS
from tenantry.manager.app import App

from .feed import feed


def register(app: App) -> None:
    feed(app, KUBEVIRTS)
