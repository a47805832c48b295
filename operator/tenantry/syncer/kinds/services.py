"""A tenant's Services, which have to end up with IPs that route on the host."""

import random
import time
from collections.abc import Iterable, Iterator
from decimal import Decimal

from tenantry.controller.requeue import requeue_after
from tenantry.kube.kinds import SERVICES
from tenantry.kube.objects import Key, Object, dig, is_deleting, only
from tenantry.kube.problems import NotYet
from tenantry.kube.rest.client import FIELD_MANAGER
from tenantry.syncer.kinds import CopiedKind
from tenantry.syncer.network import recreation
from tenantry.syncer.network.usual_services import (
    API_SERVICE,
    DNS_SERVICE,
    is_from_host,
    show_usual_service,
)
from tenantry.syncer.tenant.admission import Hook, Review
from tenantry.syncer.tenant.config import TRANSPARENT, Refused, SyncConfig
from tenantry.syncer.tenant.copies import Copy
from tenantry.syncer.tenant.dependencies import ensure_namespace
from tenantry.syncer.tenant.quota import ONE, Usage
from tenantry.syncer.tenant.tenant import Tenant

_HOST_ADDRESS = f"{TRANSPARENT}/clusterIP"
_PROMISE_SECONDS, _RELEASE_SECONDS = 30, 5
_PASSED = (
    *("publishNotReadyAddresses", "sessionAffinity", "sessionAffinityConfig"),
    *("internalTrafficPolicy", "trafficDistribution"),
)
# As the API server makes up a name.
_SUFFIX_LETTERS, _SUFFIX_LENGTH, _LONGEST_PREFIX = "bcdfghjklmnpqrstvwxz2456789", 5, 58
_GETS_AN_ADDRESS = (
    "object.spec.type != 'ExternalName' && object.spec.?clusterIP.orValue('') != 'None'"
    " && (oldObject == null || oldObject.spec.type == 'ExternalName'"
    " || object.spec.?ipFamilyPolicy.orValue('SingleStack') != 'SingleStack'"
    " && oldObject.spec.?ipFamilyPolicy.orValue('') == 'SingleStack')"
)


class Promises(dict[Key, tuple[float, str | None]]):
    """Services whose copy is ahead of them: until when it waits, and for which version to end."""


class _LostAddresses(dict[Key, tuple[list[str], float]]):
    """Of copies that have just gone, and until when the host may still be releasing them."""


class Services(CopiedKind):
    resource = follows = SERVICES
    exclusive = ("spec.ports", "spec.selector", "spec.externalIPs")
    mutates = Hook(when=_GETS_AN_ADDRESS)

    def expected(self, tenant: Tenant) -> Iterable[Key]:
        return [API_SERVICE, DNS_SERVICE]

    def copy_changed(self, tenant: Tenant, old: Copy | None, new: Copy | None) -> None:
        if old and not new and (addresses := _addresses(old.obj)):
            tenant.state(_LostAddresses)[old.source] = (
                addresses,
                time.monotonic() + _RELEASE_SECONDS,
            )

    async def mutate(self, tenant: Tenant, review: Review) -> None:
        """Gives it the IP of its copy, which is made now."""
        service, metadata = review.obj, review.obj["metadata"]
        if not tenant.config.shares_range or review.is_dry_run:
            return
        if not metadata.get("name") and (prefix := metadata.get("generateName")):
            suffix = "".join(random.choices(_SUFFIX_LETTERS, k=_SUFFIX_LENGTH))
            metadata["name"] = prefix[:_LONGEST_PREFIX] + suffix
            review.set("/metadata/name", metadata["name"])
        if not metadata.get("name") or is_from_host(service) or _is_ours(tenant, service):
            return
        try:
            copy = await _promise(tenant, service, review.old)
        except Refused:
            return  # The server's own checks come first, and say it better.
        if copy and (addresses := _addresses(copy.obj)):
            review.set("/spec/clusterIP", addresses[0])
            review.set("/spec/clusterIPs", addresses)
            if service["spec"].get("clusterIP") not in (None, "", addresses[0]):
                review.warnings.append(
                    f"spec.clusterIP is {addresses[0]}, since the host chooses it"
                )
            _give_node_ports(review, copy)

    async def validate(self, tenant: Tenant, review: Review) -> None:
        if is_from_host(service := review.obj):
            return
        review.warn_of_ignored(_ignored(service["spec"], tenant.config))
        is_outside = service["spec"]["type"] in tenant.config.policy.service_types
        is_users = review.old and review.options.get("fieldManager") != FIELD_MANAGER
        if is_outside and is_users and _node_ports(service) - _node_ports(review.old):
            review.warnings.append("its new node ports will change, since the host chooses them")
        if service["spec"]["type"] != "ExternalName" or _needs_external_name(tenant):
            self.check_fits(tenant, host_service(service, tenant.config))

    def usage(self, copy: Object) -> Usage:
        usage = {"services": ONE}
        if (kind := copy["spec"]["type"]) in ("NodePort", "LoadBalancer"):
            usage["services.nodeports"] = Decimal(len(copy["spec"]["ports"]))
            usage["services.loadbalancers"] = Decimal(kind == "LoadBalancer")
        return usage

    def status_up(self, obj: Object, copy: Object) -> Object:
        return balancer_patch(obj, copy) if copy["spec"]["type"] == "LoadBalancer" else {}

    async def reconcile(self, tenant: Tenant, key: Key, service: Object | None) -> None:
        copy = tenant.copy_of(SERVICES, key)
        if key == API_SERVICE or (key == DNS_SERVICE and not copy):
            await show_usual_service(tenant, key, service)
        if service is None:
            tenant.state(_LostAddresses).pop(key, None)
            requeue_after(await _without_service(tenant, key, copy))
            return
        if is_from_host(service) or is_deleting(service):
            return
        spec, shares_range = service["spec"], tenant.config.shares_range
        if (left := _promised_for(tenant, key, service)) > 0:
            requeue_after(left)
            return
        tenant.state(Promises).pop(key, None)
        if spec["type"] == "ExternalName" and not _needs_external_name(tenant):
            await tenant.discard(copy)
            return
        await tenant.warn_of_ignored(SERVICES, service, _ignored(spec, tenant.config))
        copy = await _put(tenant, service)
        if not shares_range and copy.key.namespace != f"{tenant.root}-{key.namespace}":
            message = (
                "its name does not resolve, since the name of its namespace is too long for a"
                " tenant with a serviceCidr of its own; use the address in its annotation"
                f" {_HOST_ADDRESS}"
            )
            await tenant.warn(SERVICES, service, "NotSupported", message)
        address = copy.obj["spec"].get("clusterIP")
        is_astray = not set(_addresses(service)) <= set(_addresses(copy.obj))
        if shares_range and (is_astray or address != spec.get("clusterIP")):
            await recreation.begin(tenant, service, copy)
            return
        due = await recreation.finish(tenant, service, copy)
        shown = copy.obj
        if not shares_range and address:
            metadata = {"annotations": {**shown["metadata"]["annotations"], _HOST_ADDRESS: address}}
            shown = {**shown, "metadata": shown["metadata"] | metadata}
        service = await _pass_node_ports_up(tenant, service, copy)
        await tenant.pass_up(SERVICES, service, shown, self.status_up(service, shown))
        requeue_after(due)


def host_service(service: Object, config: SyncConfig) -> Object:
    """With no address of its own choosing: the host gives that, and any node port."""
    given, kind = service["spec"], service["spec"].get("type", "ClusterIP")
    if kind == "ExternalName":
        return config.copy_of(SERVICES, service, spec=only(given, "type", "externalName"))
    ports = [
        only(port, "name", "protocol", "appProtocol", "port", "targetPort")
        for port in given.get("ports", [])
    ]
    spec = {**only(given, *_PASSED), "type": "ClusterIP", "ports": ports}
    spec |= _families(given, config)
    if given.get("selector"):
        spec["selector"] = config.labels(given["selector"])
    if given.get("clusterIP") == "None":
        spec["clusterIP"] = "None"
    if kind in config.policy.service_types:
        spec |= only(given, "type", "externalTrafficPolicy", "loadBalancerSourceRanges")
        spec |= only(given, "allocateLoadBalancerNodePorts")
    return config.copy_of(SERVICES, service, spec=spec)


def balancer_patch(obj: Object, copy: Object) -> Object:
    old, new = (dig(side, "status", "loadBalancer", "ingress") for side in (obj, copy))
    return {"loadBalancer": {"ingress": new}} if new != old else {}


def _families(spec: Object, config: SyncConfig) -> Object:
    """The policy is spelled out, since a copy would otherwise keep a family that it has had."""
    if not config.is_dual_stack:
        return {}
    return {"ipFamilyPolicy": "SingleStack", **only(spec, "ipFamilyPolicy", "ipFamilies")}


def _addresses(service: Object) -> list[str]:
    spec = service["spec"]
    listed = spec.get("clusterIPs") or [spec.get("clusterIP")]
    return [address for address in listed if address not in (None, "", "None")]


async def _promise(tenant: Tenant, service: Object, old: Object | None) -> Copy | None:
    key = Key.of(service)
    if old is None:
        service["metadata"].pop("uid", None)
    async with tenant.lock(SERVICES, key):
        if old is None and await tenant.client.get(SERVICES, key, metadata_only=True):
            return None
        tenant.state(Promises)[key] = time.monotonic() + _PROMISE_SECONDS, _version(old)
        try:
            copy = await _put(tenant, service)
        except BaseException:
            del tenant.state(Promises)[key]
            raise
        tenant.enqueue(SERVICES, key)
        return await tenant.whole(copy)


def _promised_for(tenant: Tenant, key: Key, service: Object | None) -> float:
    """For how long the request that was admitted may still be stored."""
    until, replaces = tenant.state(Promises).get(key, (0, None))
    return until - time.monotonic() if replaces == _version(service) else 0


def _version(service: Object | None) -> str | None:
    version: str | None = dig(service, "metadata", "resourceVersion")
    return version


def _is_ours(tenant: Tenant, service: Object) -> bool:
    """The pass that creates it again holds its lock, and is waiting for this very answer."""
    key = Key.of(service)
    copy = tenant.copy_of(SERVICES, key)
    has_address = copy and copy.obj["spec"].get("clusterIP") == service["spec"].get("clusterIP")
    return bool(has_address) and tenant.lock(SERVICES, key).locked()


def _node_ports(service: Object | None) -> set[int]:
    ports = dig(service, "spec", "ports", default=[])
    return {port["nodePort"] for port in ports if port.get("nodePort")}


def _give_node_ports(review: Review, copy: Copy) -> None:
    ports = zip(review.obj["spec"].get("ports", []), copy.obj["spec"]["ports"], strict=False)
    for place, (asked, given) in enumerate(ports):
        if port := given.get("nodePort"):
            review.set(f"/spec/ports/{place}/nodePort", port)
            if asked.get("nodePort") not in (None, port):
                review.warnings.append(
                    f"spec.ports[{place}].nodePort is {port}, since the host chooses it"
                )


def _needs_external_name(tenant: Tenant) -> bool:
    """Only where the host's DNS answers for the tenant. An ingress controller would follow it."""
    policy = tenant.config.policy
    is_routed = policy.ingresses.enabled or any(kind.services for kind in policy.custom_resources)
    if not tenant.config.shares_range and is_routed:
        raise Refused(
            "with Ingresses or routes, ExternalName needs a tenant with the host's service range"
        )
    return not tenant.config.shares_range


async def _put(tenant: Tenant, service: Object) -> Copy:
    key, manifest = Key.of(service), host_service(service, tenant.config)
    copy = tenant.copy_of(SERVICES, key)
    if copy and (copy.obj["spec"].get("clusterIP") == "None") != ("clusterIP" in manifest["spec"]):
        await tenant.discard(copy)
    await ensure_namespace(tenant, key.namespace)
    lost, until = tenant.state(_LostAddresses).get(key, ([], 0))
    # Only an address that it has had. The tenant must not choose among the host's.
    if lost and lost == _addresses(service) and not tenant.copy_of(SERVICES, key):
        as_before = manifest["spec"] | {"clusterIP": lost[0], "clusterIPs": lost}
        try:
            await tenant.put(SERVICES, manifest | {"spec": as_before})
        except Refused:
            if time.monotonic() < until:
                raise NotYet("Behind", f"the IP {lost[0]} is not free yet", retry_in=0.2) from None
    tenant.state(_LostAddresses).pop(key, None)
    return await tenant.put(SERVICES, manifest)


async def _without_service(tenant: Tenant, key: Key, copy: Copy | None) -> float | None:
    if (left := _promised_for(tenant, key, None)) > 0:
        return left
    tenant.state(Promises).pop(key, None)
    if not (copy and await recreation.create_again(tenant, copy)):
        await tenant.discard(copy)
    return None


async def _pass_node_ports_up(tenant: Tenant, service: Object, copy: Copy) -> Object:
    given = {
        (p["port"], p["protocol"]): p.get("nodePort") for p in copy.obj["spec"].get("ports", [])
    }
    own = service["spec"].get("ports", [])
    ports = [
        p | ({"nodePort": n} if (n := given.get((p["port"], p["protocol"]))) else {}) for p in own
    ]
    if ports == own:
        return service
    patch = {"metadata": only(service["metadata"], "resourceVersion"), "spec": {"ports": ports}}
    return await tenant.client.patch(SERVICES, Key.of(service), patch)


def _ignored(spec: Object, config: SyncConfig) -> Iterator[str]:
    allowed = ("ClusterIP", "ExternalName", *config.policy.service_types)
    if spec.get("type", "ClusterIP") not in allowed:
        yield f"the type {spec['type']}"
    for field in ("externalIPs", "loadBalancerIP", "loadBalancerClass"):
        if spec.get(field):
            yield f"spec.{field}"
