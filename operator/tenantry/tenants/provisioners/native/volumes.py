"""Enlarges etcd's volumes, and tells beforehand whether that can be done."""

from http import HTTPStatus

from tenantry.api.clusterversion import Storage
from tenantry.kube.kinds import CLAIMS, STATEFUL_SETS
from tenantry.kube.objects import Key, Object, dig, is_deleting
from tenantry.kube.problems import ApiError, NeedsChange, NotYet
from tenantry.kube.quantities import parse_quantity
from tenantry.kube.rest.client import Client
from tenantry.tenants.provisioners.protocol import ControlPlane

_REFUSALS = (HTTPStatus.FORBIDDEN, HTTPStatus.UNPROCESSABLE_ENTITY)
_REQUEST = ("spec", "resources", "requests", "storage")
_CAPACITY = ("status", "capacity", "storage")


async def check(client: Client, plane: ControlPlane, new: Storage) -> None:
    """The host itself is asked whether a claim can grow: it knows the class and the quota."""
    if (old := plane.version.storage) == new:
        return
    for claim in await _bound_claims(client, plane):
        check_claim(claim, old, new)
        if _exceeds(new.size, dig(claim, *_REQUEST)):
            try:
                await _request(client, claim, new.size, {"dryRun": "All"})
            except ApiError as error:
                if error.code not in _REFUSALS:
                    raise
                message = f"the claim {Key.of(claim)} cannot grow to {new.size}: {error.message}"
                raise NeedsChange("Invalid", message) from None


def check_claim(claim: Object, old: Storage, new: Storage) -> None:
    its_class, capacity = dig(claim, "spec", "storageClassName"), dig(claim, *_CAPACITY)
    way_out = "; restore a snapshot into a new tenant instead"
    if new.storage_class_name not in (old.storage_class_name, its_class):
        message = f"spec.storage.storageClassName must be {its_class}, since a volume cannot move"
        raise NeedsChange("Invalid", message + way_out)
    # By what it has and not what it has asked for, so that a failed growth can be taken back.
    if _exceeds(old.size, new.size) and _exceeds(capacity, new.size):
        message = f"spec.storage.size is {new.size}, but a volume of {capacity} cannot shrink"
        raise NeedsChange("Invalid", message + way_out)


async def make_way(client: Client, plane: ControlPlane) -> None:
    """A StatefulSet's claim template cannot change, so it is made again around its running pods."""
    key, storage = Key(plane.root, "etcd"), plane.version.storage
    if (live := await client.get(STATEFUL_SETS, key)) is None:
        return
    if not is_deleting(live):
        [template] = live["spec"]["volumeClaimTemplates"]
        has = parse_quantity(dig(template, *_REQUEST)), template["spec"].get("storageClassName")
        if has == (parse_quantity(storage.size), storage.storage_class_name):
            return
        options = {"preconditions": {"uid": live["metadata"]["uid"]}, "propagationPolicy": "Orphan"}
        await client.request("DELETE", STATEFUL_SETS.path(key), body=options)
    raise NotYet("Starting", f"StatefulSet {key} is being made again", retry_in=0.5)


async def enlarge(client: Client, plane: ControlPlane) -> str | None:
    """Returns what it is waiting for."""
    size, waits = plane.version.storage.size, None
    for claim in await _bound_claims(client, plane):
        if _exceeds(size, dig(claim, *_REQUEST)):
            await _request(client, claim, size, {})
        if _exceeds(size, dig(claim, *_CAPACITY)):
            said = (c.get("message") for c in dig(claim, "status", "conditions", default=[]))
            cause = next((f": {message}" for message in said if message), "")
            waits = waits or f"the claim {Key.of(claim)} is growing to {size}{cause}"
    return waits


async def _bound_claims(client: Client, plane: ControlPlane) -> list[Object]:
    keys = (Key(plane.root, f"data-etcd-{n}") for n in range(plane.version.replicas))
    claims = [await client.get(CLAIMS, key) for key in keys]
    return [c for c in claims if c and dig(c, "status", "phase") == "Bound" and not is_deleting(c)]


async def _request(client: Client, claim: Object, size: str, params: dict[str, str]) -> None:
    await client.request(
        "PATCH",
        CLAIMS.path(Key.of(claim)),
        params=params,
        body={
            "metadata": {"resourceVersion": claim["metadata"]["resourceVersion"]},
            "spec": {"resources": {"requests": {"storage": size}}},
        },
        content_type="application/merge-patch+json",
    )


def _exceeds(size: str, other: str) -> bool:
    return parse_quantity(size) > parse_quantity(other)
