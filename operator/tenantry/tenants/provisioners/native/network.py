"""The NetworkPolicies around a control plane. They are a part of their own, and restart nothing."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable
from functools import partial

from tenantry.apply.applier import OwnedObjects
from tenantry.controller.requeue import requeue_after
from tenantry.controlplane import tunnel
from tenantry.controlplane.components import (
    API_SERVER,
    COMPONENTS,
    api_clients,
    control_plane_templates,
)
from tenantry.kube import clock
from tenantry.kube.kinds import NETWORK_POLICIES
from tenantry.kube.objects import Key, Object
from tenantry.kube.rest.client import Client
from tenantry.tenants.provisioners.native.host import egress
from tenantry.tenants.provisioners.native.manifests import ensure
from tenantry.tenants.provisioners.protocol import ControlPlane

_PART, _TO_ISSUER = "network", "issuer"
_NO_ISSUER = "IssuerNotFound"
_REMEMBERED_SECONDS, _FAILURE_REMEMBERED_SECONDS = 300, 15


def policies(
    plane: ControlPlane, operator_namespace: str, to_resolvers: list[Object]
) -> list[Object]:
    if not plane.version.has_network_policies:
        return []
    values = {
        "plane": plane,
        "clients": [*api_clients(plane.version).values()],
        "tunnel_port": tunnel.PORT,
        "operator_namespace": operator_namespace,
        "to_resolvers": to_resolvers,
    }
    return control_plane_templates().render("network-policies.yaml.j2", values)


class Network:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._found: dict[str, tuple[float, list[Object] | None]] = {}
        self._finding = defaultdict[str, asyncio.Lock](asyncio.Lock)

    async def ensure(self, plane: ControlPlane, owned: OwnedObjects) -> dict[str, str]:
        """Returns warnings."""
        namespace, oidc = self._client.connection.namespace, plane.version.oidc
        has_any, rules = plane.version.has_network_policies, None
        if has_any:
            rules = await self._rules("", partial(egress.rules_to_resolvers, self._client))
        render = partial(policies, plane, namespace, rules or [])
        await ensure(owned, _PART, plane, [namespace, rules], render)
        if not (has_any and oidc):
            await owned.prune(_TO_ISSUER)
            return {}
        if (rules := oidc.egress) is None:
            find = partial(egress.rules_to_server, self._client, oidc.issuer_url)
            rules = await self._rules(oidc.issuer_url, find)
            requeue_after(self._found[oidc.issuer_url][0] - clock.monotonic())
        if rules is None:  # The policy that it has may still be right.
            message = f"the name in {oidc.issuer_url} does not resolve, so signing in may fail"
            return {_NO_ISSUER: message}
        await ensure(owned, _TO_ISSUER, plane, rules, partial(_to_issuer, rules))
        return {}

    async def _rules(
        self, name: str, find: Callable[[], Awaitable[list[Object]]]
    ) -> list[Object] | None:
        """They are the same for every tenant, and finding them reads all of the host's Services."""
        async with self._finding[name]:
            if name not in self._found or clock.monotonic() >= self._found[name][0]:
                try:
                    rules, seconds = await find(), _REMEMBERED_SECONDS
                except (OSError, UnicodeError):
                    rules, seconds = None, _FAILURE_REMEMBERED_SECONDS
                self._found[name] = clock.monotonic() + seconds, rules
        return self._found[name][1]


def _to_issuer(rules: list[Object]) -> list[Object]:
    selector = {"matchLabels": {"component-name": COMPONENTS[API_SERVER].name}}
    spec = {"podSelector": selector, "policyTypes": ["Egress"], "egress": rules}
    return [NETWORK_POLICIES.new(Key("", "apiserver-issuer"), spec=spec)]
