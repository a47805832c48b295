"""The NetworkPolicies around a control plane. They are a part of their own, and restart nothing."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial

from tenantry.apply.applier import OwnedObjects
from tenantry.controlplane.components import api_clients, control_plane_templates
from tenantry.kube import clock
from tenantry.kube.objects import Object
from tenantry.kube.rest.client import Client
from tenantry.tenants.provisioners.native.host import egress
from tenantry.tenants.provisioners.native.manifests import ensure
from tenantry.tenants.provisioners.protocol import ControlPlane

_PART = "network"
_REMEMBERED_SECONDS = 300


def policies(
    plane: ControlPlane, operator_namespace: str, to_resolvers: list[Object]
) -> list[Object]:
    if not plane.version.has_network_policies:
        return []
    values = {
        "plane": plane,
        "clients": [*api_clients().values()],
        "operator_namespace": operator_namespace,
        "to_resolvers": to_resolvers,
    }
    return control_plane_templates().render("network-policies.yaml.j2", values)


class Network:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._found: dict[str, tuple[float, list[Object]]] = {}
        self._finding = asyncio.Lock()

    async def ensure(self, plane: ControlPlane, owned: OwnedObjects) -> None:
        namespace, rules = self._client.connection.namespace, []
        if plane.version.has_network_policies:
            rules = await self._rules("resolvers", partial(egress.rules_to_resolvers, self._client))
        render = partial(policies, plane, namespace, rules)
        await ensure(owned, _PART, plane, [namespace, rules], render)

    async def _rules(self, name: str, find: Callable[[], Awaitable[list[Object]]]) -> list[Object]:
        """They are the same for every tenant, and finding them reads all of the host's Services."""
        async with self._finding:
            if name not in self._found or clock.monotonic() >= self._found[name][0]:
                rules = await find()
                self._found[name] = clock.monotonic() + _REMEMBERED_SECONDS, rules
        return self._found[name][1]
