"""Which controllers there are, and which of them `--controllers` turns on."""

from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass
from importlib.metadata import entry_points

from tenantry.kube.objects import Resource
from tenantry.kube.problems import NeedsChange
from tenantry.manager.context import ControllerContext
from tenantry.manager.initializer import Step
from tenantry.manager.settings import Settings


@dataclass(frozen=True, kw_only=True)
class Controller:
    """What an entry point of the group `tenantry.controllers` names."""

    init: Callable[[ControllerContext], Awaitable[None]]
    requires: tuple[Resource, ...] = ()
    """`init` runs once the host serves all of these, however late that is."""
    drains: tuple[Resource, ...] = ()
    """Those of them whose CRD cannot go until it has taken off its finalizers."""
    enabled_by_default: bool = True
    on_every_replica: bool | Callable[[Settings], bool] = False
    """Otherwise only the leader runs `init`. It has to keep to `ControllerContext.shares`."""
    check: Callable[[Settings], object] = lambda settings: None
    """Raises NeedsChange for a bad setting. Every replica runs it as it starts."""
    steps: Callable[[Settings], Sequence[Step]] = lambda settings: ()
    """What the leader's initializer does for it, before any controller starts."""

    def runs_everywhere(self, settings: Settings) -> bool:
        choice = self.on_every_replica
        return choice if isinstance(choice, bool) else choice(settings)


def _installed() -> dict[str, Controller]:
    controllers = {}
    for entry in sorted(entry_points(group="tenantry.controllers"), key=lambda e: e.name):
        try:
            controllers[entry.name] = entry.load()
        except Exception as error:  # Importing a package can raise anything.
            message = f"cannot load the controller {entry.name} from {entry.value}: {error}"
            raise NeedsChange("BrokenPlugin", message) from error
    return controllers


def is_controller_enabled(
    name: str, choices: Sequence[str], disabled_by_default: Collection[str]
) -> bool:
    """The first mention of a name wins. Without one, it takes `*`."""
    for choice in choices:
        if choice.removeprefix("-") == name:
            return choice == name
    return "*" in choices and name not in disabled_by_default


def enabled_controllers(choices: Sequence[str]) -> dict[str, Controller]:
    controllers = _installed()
    for choice in choices:
        if choice != "*" and choice.removeprefix("-") not in controllers:
            known = ", ".join(controllers)
            raise NeedsChange("BadSetting", f"unknown controller {choice!r}; there are: {known}")
    disabled = {name for name, found in controllers.items() if not found.enabled_by_default}
    return {n: c for n, c in controllers.items() if is_controller_enabled(n, choices, disabled)}
