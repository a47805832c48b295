"""The account that the operator keeps for an instance, and the bindings that give it its rights.

The account is only a name, in the operator's namespace. No object stands for it, so it has no token
and runs no pod. Each instance has its own, so that none waits for another to come or go.
"""

from collections import defaultdict
from http import HTTPStatus

from tenantry.api.stackconfiguration import Account
from tenantry.api.wellknown import ACCOUNT_LABEL
from tenantry.apply.objects.ownership import OWNER_ANNOTATION, Owner
from tenantry.kube.cache.informer import Informer
from tenantry.kube.kinds import CLUSTER_ROLE_BINDINGS, CLUSTER_ROLES, ROLE_BINDINGS
from tenantry.kube.objects import Key, Object, Resource, dig, digest
from tenantry.kube.problems import ApiError, NotYet, Transient, ignoring
from tenantry.kube.rest.client import Selection
from tenantry.manager.context import ControllerContext
from tenantry.stacks.spec import grants
from tenantry.stacks.spec.permissions import Placement
from tenantry.stacks.spec.rights import RBAC, TO_OPERATOR, URLS, rights_in

_REVIEWS = Resource(
    "authorization.k8s.io/v1", "SelfSubjectAccessReview", "selfsubjectaccessreviews", False
)
_RECHECK_SECONDS = 0.2
NO_ROLE = "NoRole"


class Accounts:
    """For this replica's share. It watches nothing until a configuration has an `account`."""

    def __init__(self, context: ControllerContext) -> None:
        self._context, self._client = context, context.client
        self._watches: dict[Resource, Informer] = {}
        self._wanted: dict[str, dict[Key, Object]] = {}
        """For each instance that has had a pass, by its reference."""
        self._unproven: set[Key] = set()
        self._bound: defaultdict[str, set[Key]] = defaultdict(set)
        """The bindings that the watches hold, by their instances' references."""
        context.shares.subscribe(self._shares_changed)

    async def bind(self, owner: Owner, placement: Placement) -> None:
        """Returns once the placement's user has the account's roles, and no others of ours."""
        await self._follow(placement.account)
        wanted = {Key.of(binding): binding for binding in _bindings(owner, placement)}
        if wanted:
            self._wanted[owner.reference] = wanted
        await self._remove(owner.reference, but=wanted)
        for key, binding in wanted.items():
            if (name := _role_of(binding)) not in (roles := self._watches[CLUSTER_ROLES].objects):
                message = f"the ClusterRole {name}, which the account is to get, does not exist"
                raise Transient(NO_ROLE, message)
            if not _is_as(binding, self._watches[_resource(key)].objects.get(key)):
                self._unproven.add(key)
                await self._create(key, binding)
            if key in self._unproven:
                await self._prove(placement, key.namespace, roles[name]["sample"])
                self._unproven.discard(key)

    async def has_bound(self, kind: str, key: Key, account: Account | None) -> bool:
        await self._follow(account)
        reference = Owner(kind, key, "").reference
        return reference in self._bound or reference in self._wanted

    async def unbind(self, kind: str, key: Key, account: Account | None) -> None:
        """For an instance that has nothing left, or that has gone."""
        await self._follow(account)
        await self._remove(Owner(kind, key, "").reference, but={})

    async def _follow(self, account: Account | None) -> None:
        if account is None:
            return
        for resource in (CLUSTER_ROLES, ROLE_BINDINGS, CLUSTER_ROLE_BINDINGS):
            if resource == CLUSTER_ROLE_BINDINGS and not account.cluster_roles:
                continue
            if resource not in self._watches:
                is_role = resource == CLUSTER_ROLES
                selection = Selection(resource, labels="" if is_role else ACCOUNT_LABEL)
                trim = _role_summary if is_role else _binding_summary
                watch = self._watches[resource] = self._context.informers.informer(
                    selection, trim=trim, keeps=None if is_role else self._is_held
                )
                if not is_role:
                    self._context.share(watch)
                watch.subscribe(self._role_changed if is_role else self._binding_changed)
            await self._watches[resource].wait_synced()

    async def _create(self, key: Key, binding: Object) -> None:
        resource = _resource(key)
        try:
            live = await self._client.create(resource, binding)
        except ApiError as error:
            if "not currently held" in error.message:
                message = (
                    f"the operator cannot bind the ClusterRole {_role_of(binding)}, since it lacks"
                    f" some of its rights: the chart gives it those of roles labelled {TO_OPERATOR}"
                )
                raise Transient("Forbidden", message) from None
            if error.code != HTTPStatus.CONFLICT:
                raise
            found = await self._client.get(resource, key)
            if found and _is_as(binding, _binding_summary(found)):
                live = found
            else:
                if found:  # Its role cannot be changed in place.
                    await self._client.delete_object(resource, found)
                live = await self._client.create(resource, binding)
        self._watches[resource].observe(None, live)

    async def _prove(self, placement: Placement, namespace: str, sample: Object | None) -> None:
        """The server's authorizer learns of a binding a moment after it is stored."""
        if sample and placement.user:
            client = self._client.impersonating(placement.user, placement.group)
            spec = {"resourceAttributes": {**sample, "namespace": namespace}}
            review = await client.create(_REVIEWS, _REVIEWS.new(Key("", ""), spec=spec))
            if not dig(review, "status", "allowed"):
                message = "the API server does not know of its account's rights yet"
                raise NotYet("WaitingForAccount", message, retry_in=_RECHECK_SECONDS)

    async def _remove(self, reference: str, but: dict[Key, Object]) -> None:
        if not but:
            self._unproven -= self._wanted.pop(reference, {}).keys()
        for key in self._bound.get(reference, set()) - but.keys():
            if seen := self._watches[_resource(key)].objects.get(key):
                # The right may have gone with the stack's roles. Nobody can use what is left.
                with ignoring(HTTPStatus.FORBIDDEN):
                    await self._client.delete(_resource(key), key, uid=seen["uid"])

    def _binding_changed(self, key: Key, old: Object | None, new: Object | None) -> None:
        if old:
            self._bound[old["of"]].discard(key)
            if not self._bound[old["of"]]:
                del self._bound[old["of"]]
        if new:
            self._bound[new["of"]].add(key)
        for reference in {seen["of"] for seen in (old, new) if seen}:
            wanted = self._wanted.get(reference, {}).get(key)
            if not (_is_as(wanted, new) if wanted else new is None):
                self._wake(reference)

    def _role_changed(self, key: Key, *_: Object | None) -> None:
        """An instance that lacked a right need not wait for its next retry."""
        for reference, wanted in self._wanted.items():
            if key in map(_role_of, wanted.values()):
                self._wake(reference)

    def _is_held(self, binding: Object) -> bool:
        reference = dig(binding, "metadata", "annotations", OWNER_ANNOTATION, default="")
        owner = Owner.named(reference, "any")
        return owner is not None and self._context.shares.holds(owner.key)

    def _shares_changed(self) -> None:
        for reference in list(self._wanted):
            owner = Owner.named(reference, "any")
            if owner and not self._context.shares.serves(owner.key):
                self._unproven -= self._wanted.pop(reference).keys()
        # Nothing else brings a pass for an instance that had gone before its share came here.
        for reference in self._bound.keys() - self._wanted.keys():
            self._wake(reference)

    def _wake(self, reference: str) -> None:
        owner = Owner.named(reference, "any")
        if owner and (listener := self._context.drift.listeners.get(owner.kind)):
            listener(owner.key)


def _bindings(owner: Owner, placement: Placement) -> list[Object]:
    """With no owner reference: a deletion in the foreground would take them before the hooks."""
    if not (account := placement.account):
        return []
    assert placement.user, "it would be applied with the operator's own rights"
    *_, namespace, name = placement.user.split(":")
    places = [(placement.scope.namespace, role) for role in account.roles]
    places += [("", role) for role in account.cluster_roles]
    metadata = {
        "labels": {ACCOUNT_LABEL: owner.uid},
        "annotations": {OWNER_ANNOTATION: owner.reference},
    }
    return [
        _resource(key := Key(place, f"{grants.BINDING_PREFIX}{owner.uid}-{digest(role)[:6]}")).new(
            key,
            metadata=metadata,
            roleRef={"apiGroup": RBAC, "kind": CLUSTER_ROLES.kind, "name": role},
            subjects=[{"kind": "ServiceAccount", "name": name, "namespace": namespace}],
        )
        for place, role in places
    ]


def _resource(binding: Key) -> Resource:
    return ROLE_BINDINGS if binding.namespace else CLUSTER_ROLE_BINDINGS


def _role_of(binding: Object) -> Key:
    return Key("", binding["roleRef"]["name"])


def _is_as(wanted: Object, seen: Object | None) -> bool:
    return seen is not None and {**seen, "uid": None} == _binding_summary(wanted)


def _binding_summary(binding: Object) -> Object:
    metadata = binding["metadata"]
    uid = dig(metadata, "labels", ACCOUNT_LABEL)
    # A label and an annotation alone do not make somebody's binding ours to delete.
    is_ours = metadata["name"].startswith(f"{grants.BINDING_PREFIX}{uid}-")
    return {
        "uid": metadata.get("uid"),
        "of": dig(metadata, "annotations", OWNER_ANNOTATION, default="") if is_ours else "",
        "grant": digest([binding["roleRef"], binding.get("subjects")]),
    }


def _role_summary(role: Object) -> Object:
    """With one of its rights, as an access review asks for it."""
    rules, sample = role.get("rules") or [], None
    if right := next((right for right in rights_in(rules) if right.group != URLS), None):
        resource, _, subresource = right.resource.partition("/")
        sample = right._asdict() | {"resource": resource, "subresource": subresource}
    return {"rules": digest(rules), "sample": sample}
