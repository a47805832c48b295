"""kopf watches StackConfigurations. The kinds that they name are watched by our own informer."""

from tenantry.manager.app import App
from tenantry.stacks.names import CONFIGURATIONS

from .feed import feed


def register(app: App) -> None:
    feed(app, CONFIGURATIONS)
