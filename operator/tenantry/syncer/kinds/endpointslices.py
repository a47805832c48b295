"""Hand-written EndpointSlices, which may name only the tenant's own pods and allowed ranges."""

import ipaddress
import zlib
from collections.abc import Container, Iterable
from typing import ClassVar

from tenantry.kube.conditions import first_few
from tenantry.kube.kinds import ENDPOINT_SLICES, ENDPOINTS, NETWORK_POLICIES, PODS, SERVICES
from tenantry.kube.objects import Key, Object, dig, only
from tenantry.syncer.kinds import CopiedKind, SyncedKind
from tenantry.syncer.network.usual_services import API_SERVICE
from tenantry.syncer.tenant.admission import Hook, Review
from tenantry.syncer.tenant.config import Refused, SyncConfig
from tenantry.syncer.tenant.copies import Copy
from tenantry.syncer.tenant.dependencies import ensure_namespace
from tenantry.syncer.tenant.tenant import Tenant

SERVICE_NAME = "kubernetes.io/service-name"
SLICE_MANAGER = "endpointslice.kubernetes.io/managed-by"
SELECTED = "endpointslice-controller.k8s.io"
"""The manager of the slices of Services that have a selector. The host makes its own."""
_FILTER_BITS = 8192


class _Filters(dict[Key, int]):
    """For each EndpointSlice that has a copy, the `_address_filter` of all that it names."""


class EndpointSlices(CopiedKind):
    resource = ENDPOINT_SLICES
    selector: ClassVar = {"labels": f"{SLICE_MANAGER}!={SELECTED}"}
    is_passed_up = False
    exclusive = ("endpoints", "ports")
    validates = Hook(
        when=f"object.metadata.?labels[?'{SLICE_MANAGER}'].orValue('') != '{SELECTED}'"
    )
    follows = PODS

    def copy_changed(self, tenant: Tenant, old: Copy | None, new: Copy | None) -> None:
        """An address that a pod has given up may go to another tenant's."""
        moved = set(old.addresses if old else ()) ^ set(new.addresses if new else ())
        if changed := _address_filter(moved):
            filters, slices = tenant.state(_Filters), tenant.copies.of(ENDPOINT_SLICES)
            tenant.enqueue_sources(s for s in slices if filters.get(s.source, changed) & changed)

    async def validate(self, tenant: Tenant, review: Review) -> None:
        service = dig(review.obj, "metadata", "labels", SERVICE_NAME)
        if service and Key(Key.of(review.obj).namespace, service) != API_SERVICE:
            manifest, refused = host_endpoints(review.obj, tenant.config, tenant.copies.addresses())
            review.warn_of_ignored(_not_ours(refused))
            self.check_fits(tenant, manifest)

    async def too_large(self, tenant: Tenant, key: Key) -> None:
        """Its addresses could not be kept right."""
        await tenant.remove(tenant.copy_of(ENDPOINT_SLICES, key))

    async def reconcile(self, tenant: Tenant, key: Key, endpoints: Object | None) -> None:
        tenant.state(_Filters).pop(key, None)
        if key == API_SERVICE:  # A policy may name the API server by its address.
            tenant.enqueue_sources(p for p in tenant.copies.of(NETWORK_POLICIES) if p.source_uid)
        copy = await tenant.remove_stale(ENDPOINT_SLICES, key, endpoints)
        service_key = Key(key.namespace, dig(endpoints, "metadata", "labels", SERVICE_NAME))
        is_automatic = dig(endpoints, "metadata", "labels", SLICE_MANAGER) == SELECTED
        if endpoints is None or is_automatic or not service_key.name or service_key == API_SERVICE:
            return await tenant.remove(copy)
        await ensure_namespace(tenant, key.namespace)
        manifest, refused = host_endpoints(endpoints, tenant.config, tenant.copies.addresses())
        if copy:
            named = (a for entry in endpoints.get("endpoints") or [] for a in entry["addresses"])
            tenant.state(_Filters)[key] = _address_filter(named)
        try:
            await tenant.put(ENDPOINT_SLICES, manifest)
        except Refused:
            await tenant.remove(copy)  # Or it would keep an address that goes to another tenant.
            raise
        if what := _not_ours(refused):
            await tenant.warn_of_ignored(ENDPOINT_SLICES, endpoints, what)
            if service := await tenant.client.get(SERVICES, service_key):
                await tenant.warn_of_ignored(SERVICES, service, what)
        return None


class Endpoints(SyncedKind):
    """The tenant's controller mirrors them as EndpointSlices, and would be the one to be warned."""

    resource = ENDPOINTS
    selector = None
    validates = Hook(
        when="!request.userInfo.username.matches('^system:(apiserver|.*:kube-system:)')"
    )

    async def validate(self, tenant: Tenant, review: Review) -> None:
        subsets = review.obj.get("subsets") or []
        named = [entry["ip"] for subset in subsets for entry in subset.get("addresses", [])]
        own = tenant.copies.addresses()
        refused = [a for a in named if not _is_allowed(a, tenant.config, own)]
        review.warn_of_ignored(_not_ours(refused))


def _not_ours(addresses: list[str]) -> list[str]:
    return [f"endpoints that are not pods of this cluster ({first_few(addresses)})"] * bool(
        addresses
    )


def _is_allowed(address: str, config: SyncConfig, own_addresses: Container[str]) -> bool:
    ip, ranges = ipaddress.ip_address(address), config.policy.endpoint_ranges
    return address in own_addresses or any(ip in allowed for allowed in ranges)


def host_endpoints(
    endpoints: Object, config: SyncConfig, own_addresses: Container[str]
) -> tuple[Object, list[str]]:
    """For a hand-written EndpointSlice: the host's, and the addresses that are left out of it."""

    def is_allowed(address: str) -> bool:
        return endpoints["addressType"] != "FQDN" and _is_allowed(address, config, own_addresses)

    given = endpoints.get("endpoints") or []
    result = config.copy_of(
        ENDPOINT_SLICES,
        endpoints,
        **only(endpoints, "addressType", "ports"),
        endpoints=[
            only(endpoint, "addresses", "conditions", "hostname")
            for endpoint in given
            if all(map(is_allowed, endpoint["addresses"]))
        ],
    )
    service = dig(endpoints, "metadata", "labels", SERVICE_NAME, default="")
    result["metadata"]["labels"] |= {SERVICE_NAME: service, SLICE_MANAGER: "tenantry.dev"}
    return result, [a for endpoint in given for a in endpoint["addresses"] if not is_allowed(a)]


def _address_filter(addresses: Iterable[str]) -> int:
    """A set of bits, of fixed size. Two sets of addresses meet only if their filters do."""
    return sum({1 << zlib.crc32(address.encode()) % _FILTER_BITS for address in addresses})
