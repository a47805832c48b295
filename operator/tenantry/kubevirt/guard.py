"""`BlockUninstallIfWorkloadsExist`: whether there are any, and the marker that says so.

The admission policy in `manifests/policies/kubevirt.yaml` reads the marker and refuses the delete.
It can be a moment old, so the reconciler looks again before it removes anything.
"""

from collections.abc import Callable

from tenantry.kube.client import Client, Selection
from tenantry.kube.discovery import Discovery
from tenantry.kube.informer import Informer, InformerFactory
from tenantry.kube.objects import Key, Object, Resource, dig
from tenantry.kube.store import presence_only
from tenantry.kubevirt.definitions import first_of

MARKER = "tenantry.dev/has-workloads"
_KINDS = ("VirtualMachine", "VirtualMachineInstance", "VirtualMachineInstanceReplicaSet")


def is_blocking(kubevirt: Object) -> bool:
    """A misspelt strategy blocks too."""
    return dig(kubevirt, "spec", "uninstallStrategy", default="") not in ("", "RemoveWorkloads")


class UninstallGuard:
    def __init__(
        self,
        client: Client,
        discovery: Discovery,
        informers: InformerFactory,
        on_change: Callable[[], None],
    ) -> None:
        self._client = client
        self._discovery = discovery
        self._factory = informers
        self._on_change = on_change
        self._informers: dict[Resource, Informer] = {}

    async def obstacle(self, kubevirt: Object) -> str | None:
        """A workload that keeps it from being deleted. `on_change` is called when that may flip."""
        served = [r for kind in _KINDS for r in self._discovery.versions("kubevirt.io", kind)[:1]]
        self.watch(served if is_blocking(kubevirt) else [])
        for resource in list(self._informers):
            if workload := await first_of(self._client, resource):
                return f"{resource.kind} {Key.of(workload)}"
        return None

    def watch(self, resources: list[Resource]) -> None:
        for resource in self._informers.keys() - resources:
            self._factory.stop(self._informers.pop(resource))
        for resource in resources - self._informers.keys():
            self._informers[resource] = self._start(resource)

    def _start(self, resource: Resource) -> Informer:
        informer = self._factory.informer(
            Selection(resource, metadata_only=True), trim=presence_only
        )
        informer.subscribe(lambda *_: self._on_change() if len(informer.objects) <= 1 else None)
        return informer
