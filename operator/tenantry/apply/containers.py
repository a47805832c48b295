"""What Kubernetes would delete along with an object, though it has to stay.

A namespace takes its contents, a CRD its objects, an owner its dependents, and a claim its volume.
Dependents are not detached, since their controller may attach them again: the owner stays.
"""

import asyncio
from collections.abc import Callable, Iterable
from http import HTTPStatus

from tenantry.api.wellknown import ACCOUNT_LABEL, DEFAULTS_NAME, QUOTA_NAME
from tenantry.apply.contents import ACCOUNT_NAME, SharedSearch, living, stored_kinds
from tenantry.apply.inventory import Entry
from tenantry.apply.objects.changes import Ref
from tenantry.apply.objects.ownership import Owner, is_applied
from tenantry.apply.objects.policy import is_kept
from tenantry.apply.target import Target
from tenantry.kube.kinds import (
    CLAIMS,
    CONFIG_MAPS,
    CRDS,
    NAMESPACES,
    ROLE_BINDINGS,
    SECRETS,
    VOLUMES,
)
from tenantry.kube.objects import Key, Object, Resource, dig, is_deleting
from tenantry.kube.problems import ApiError, TooLarge
from tenantry.kube.rest.client import Selection

_DATA = (CLAIMS, CONFIG_MAPS, SECRETS)
# What Kubernetes, OpenShift, Istio and the syncer put into every namespace.
_FURNITURE = {
    "resourcequotas": {QUOTA_NAME},
    "limitranges": {DEFAULTS_NAME},
    "configmaps": {"kube-root-ca.crt", "openshift-service-ca.crt", "istio-ca-root-cert"},
    "serviceaccounts": {"default", "builder", "deployer"},
    "rolebindings.rbac.authorization.k8s.io": {
        "system:deployers",
        "system:image-builders",
        "system:image-pullers",
    },
}
_TRACES = {"endpoints", "leases.coordination.k8s.io"}
# Their controllers copy annotations into these, and never take them out again.
_COPIES = {"replicasets.apps", "controllerrevisions.apps"}
_LONGEST_CHAIN = 8

_Found = tuple[Resource, Object]


def dependents_search() -> SharedSearch:
    return SharedSearch(lambda obj: bool(_owners(obj)) and (is_kept(obj) or is_applied(obj)))


def is_marked(resource: Resource, obj: Object) -> bool:
    return is_kept(obj) and resource.qualified_name not in _COPIES


class Inspection:
    """For one pass, in which `doomed` are to be deleted together."""

    def __init__(
        self,
        target: Target,
        owner: Owner,
        doomed: Iterable[Entry],
        search: SharedSearch,
        is_disposable: Callable[[Resource, Object], bool],
    ) -> None:
        """`is_disposable` is asked about the owner's other objects."""
        self._target, self._client = target, target.client
        self._owner = owner
        self._doomed = {entry.ref: entry for entry in doomed}
        self._search = search
        self._is_disposable = is_disposable
        self._dependents: dict[tuple[str, bool], dict[str, str]] = {}
        self._searching = asyncio.Lock()

    async def casualty(self, resource: Resource, live: Object) -> str:
        """Names something that would go with the object and must not. Empty if there is none."""
        key = Key.of(live)
        try:
            if resource == NAMESPACES:
                kinds = [kind for kind in await stored_kinds(self._client) if kind.namespaced]
                return await self._stranger_among(kinds, key.name)
            if resource == CRDS:
                kinds = await stored_kinds(self._client)
                return await self._stranger_among(k for k in kinds if k.qualified_name == key.name)
        except (ApiError, TooLarge) as error:
            if isinstance(error, ApiError) and error.code != HTTPStatus.FORBIDDEN:
                raise
            return f"whatever is in it, which the operator cannot see ({error.message})"
        if resource in (CLAIMS, VOLUMES) and (bound := await self._bound_to(resource, key)):
            return bound
        return (await self._dependents_near(resource, key)).get(live["metadata"]["uid"], "")

    def _is_going(self, resource: Resource, obj: Object) -> bool:
        entry = self._doomed.get(Ref.to(resource, Key.of(obj)))
        is_ours = self._owner.has(obj, entry.uid if entry else "")
        return is_ours and (bool(entry) or self._is_disposable(resource, obj))

    async def _stranger_among(self, kinds: Iterable[Resource], namespace: str = "") -> str:
        for kind in kinds:
            for obj in await living(self._client, kind, namespace):
                if is_marked(kind, obj):
                    return _marked(kind, obj)
                if self._is_going(kind, obj):
                    # Its turn is still to come, and it may then be found to stay.
                    if found := await self.casualty(kind, obj):
                        return found
                elif is_applied(obj) or not (_owners(obj) or _is_furniture(kind, obj)):
                    return _not_going(kind, obj)
                else:
                    # An owner in the same namespace is judged by itself.
                    owners = await self._owners_of(obj, beyond_namespace=bool(namespace))
                    if not all(self._is_going(*owner) for owner in owners):
                        return _not_going(kind, obj)
        return ""

    async def _bound_to(self, resource: Resource, key: Key) -> str:
        spec = dig(await self._client.get(resource, key), "spec")
        if resource == VOLUMES and (claim := dig(spec, "claimRef", "name")):
            namespace = dig(spec, "claimRef", "namespace", default="")
            for obj in await living(self._client, CLAIMS, namespace, name=claim):
                if dig(spec, "claimRef", "uid") == obj["metadata"]["uid"]:
                    if is_kept(obj):
                        return _marked(CLAIMS, obj)
                    return "" if self._is_going(CLAIMS, obj) else _not_going(CLAIMS, obj)
        if resource == CLAIMS and (name := dig(spec, "volumeName")):
            for volume in await self._volumes_named(name):
                is_reclaimed = dig(volume, "spec", "persistentVolumeReclaimPolicy") != "Retain"
                if is_reclaimed and is_kept(volume) and not is_deleting(volume):
                    return _marked(VOLUMES, volume)
        return ""

    async def _volumes_named(self, name: str) -> list[Object]:
        return await self._client.list(Selection(VOLUMES, fields=f"metadata.name={name}"))

    async def _dependents_near(self, resource: Resource, key: Key) -> dict[str, str]:
        """From the UID of each of their owners, and theirs in turn, to those that must stay."""
        place = key.namespace, _is_custom(resource)
        async with self._searching:
            if place not in self._dependents:
                found: dict[str, str] = {}
                for kind, obj in await self._candidates(*place):
                    if is_marked(kind, obj):
                        found |= dict.fromkeys(await self._ancestors(obj), _marked(kind, obj))
                    elif is_applied(obj) and not self._is_going(kind, obj):
                        found |= dict.fromkeys(await self._ancestors(obj), _not_going(kind, obj))
                self._dependents[place] = found
        return self._dependents[place]

    async def _candidates(self, namespace: str, is_custom: bool) -> list[_Found]:
        """Another operator may attach anything to its kind. Elsewhere, data is what is at stake."""
        kinds: set[Resource] = set(_DATA) if namespace or is_custom else set()
        if namespace and is_custom:
            kinds.update(kind for kind in await stored_kinds(self._client) if kind.namespaced)
        kinds.update(self._target.drift.kinds_with_dependents(namespace))
        found: list[_Found] = []
        for kind in kinds:
            try:
                objects = await self._search.find(self._client, kind, namespace)
            except ApiError as error:
                # An aggregated API that is down must not hold up every deletion in the cluster.
                if kind in _DATA and error.code != HTTPStatus.FORBIDDEN:
                    raise
            else:
                found += [(kind, obj) for obj in objects]
        return found

    async def _ancestors(self, obj: Object) -> set[str]:
        uids: set[str] = set()
        generation = [obj]
        for _ in range(_LONGEST_CHAIN):
            owners = [owner for child in generation for _, owner in await self._owners_of(child)]
            generation = [owner for owner in owners if owner["metadata"]["uid"] not in uids]
            uids.update(owner["metadata"]["uid"] for owner in generation)
        return uids

    async def _owners_of(self, obj: Object, *, beyond_namespace: bool = False) -> list[_Found]:
        found = []
        for reference in _owners(obj):
            resource = await self._target.discovery.resolve(
                reference["apiVersion"], reference["kind"]
            )
            if resource and not (beyond_namespace and resource.namespaced):
                named = await living(
                    self._client, resource, Key.of(obj).namespace, name=reference["name"]
                )
                found += [(resource, o) for o in named if o["metadata"]["uid"] == reference["uid"]]
        return found


def _owners(obj: Object) -> list[Object]:
    return list(dig(obj, "metadata", "ownerReferences", default=[]))


def _is_custom(resource: Resource) -> bool:
    return "." in resource.group and not resource.group.endswith(".k8s.io")


def _is_furniture(resource: Resource, obj: Object) -> bool:
    name = resource.qualified_name
    is_token = dig(obj, "metadata", "annotations", ACCOUNT_NAME)
    is_accounts = resource == ROLE_BINDINGS and dig(obj, "metadata", "labels", ACCOUNT_LABEL)
    is_known = name in _TRACES or Key.of(obj).name in _FURNITURE.get(name, ())
    return is_known or bool(is_token or is_accounts)


def _marked(resource: Resource, obj: Object) -> str:
    return f"{resource.kind} {Key.of(obj)}, which is marked to stay"


def _not_going(resource: Resource, obj: Object) -> str:
    return f"{resource.kind} {Key.of(obj)}, which nobody has asked to delete"
