"""What a stack may take over from an earlier owner."""

from dataclasses import dataclass

from tenantry.api.stackconfiguration import CONFIGURATIONS
from tenantry.apply import handover
from tenantry.apply.objects.changes import Ref
from tenantry.apply.objects.ownership import OWNER_ANNOTATION, Adoption, Owner
from tenantry.apply.objects.policy import HELM_HOOK, is_kept
from tenantry.kube.kinds import NAMESPACES
from tenantry.kube.objects import Key, Object, dig
from tenantry.kube.problems import Transient
from tenantry.kube.rest.client import FIELD_MANAGER, Client
from tenantry.stacks.records.instances import HOOK, Records
from tenantry.stacks.spec.names import ADOPT, CREATED_FOR, asks_to

_RECHECK_SECONDS = 5
_HELM = "helm"
_HINT = f"annotate the instance with {ADOPT}=true to take it over"
_NEEDS_CONSENT = "; taking it over needs allowAdoption in the configuration"


def is_owned_by_a(kind: str, obj: Object) -> bool:
    reference: str = dig(obj, "metadata", "annotations", OWNER_ANNOTATION, default="")
    return reference.startswith(f"{kind}/")


@dataclass(frozen=True, kw_only=True)
class Takeover:
    """What an instance of its name had. On request, also its release and its neighbours' leavings.

    Helm's record of a release has no say in this, since its users can forge it.
    """

    records: Records
    owner: Owner
    instance: Object
    has_consent: bool = False
    """The configuration's, for objects that have no owner."""
    is_in_tenant: bool = False
    release: Key | None = None

    @property
    def adoption(self) -> Adoption:
        # What Helm has set and the chart no longer does then goes with our first apply.
        return Adoption(lambda _: True, managers=(_HELM,), confirm=self._confirm)

    @property
    def _is_asked(self) -> bool:
        return asks_to(ADOPT, self.instance)

    async def _confirm(self, ref: Ref, live: Object) -> None:
        former = Owner.marked_on(live)
        created_for = dig(live, "metadata", "annotations", CREATED_FOR)
        if former is None and self.is_in_tenant and created_for == self.owner.reference:
            return
        if former is None:
            self._check_unmarked(ref, live)
        elif former.uid != self.owner.uid:
            await self._check_left(ref, live, former)

    def _check_unmarked(self, ref: Ref, live: Object) -> None:
        managers = {
            entry["manager"] for entry in dig(live, "metadata", "managedFields", default=[])
        }
        release = _release_of(live)
        # Helm marks no hook with its release, and replaces any that has the name.
        is_hook = _HELM in managers and dig(live, "metadata", "annotations", HELM_HOOK)
        is_near = self.release and ref.key.namespace in ("", self.release.namespace)
        if FIELD_MANAGER in managers:
            raise _taken(ref, "is not ours")
        if release and release != self.release:
            raise _taken(ref, f"is not ours: it belongs to the Helm release {release}")
        if release or (is_hook and is_near):
            if not self._is_asked:
                raise _taken(ref, f"is not ours: Helm has installed it; {_HINT}")
        elif owners := dig(live, "metadata", "ownerReferences"):
            raise _taken(ref, f"is not ours: it belongs to {owners[0]['kind']} {owners[0]['name']}")
        elif not (self._is_asked and self.has_consent):
            raise _taken(ref, f"is not ours{_NEEDS_CONSENT if self._is_asked else ''}")

    async def _check_left(self, ref: Ref, live: Object, former: Owner) -> None:
        records, namespace = self.records, self.owner.key.namespace
        is_neighbour = former.key.namespace == namespace
        if not (is_neighbour or (self._is_asked and self.has_consent)):
            raise _taken(ref, "is not ours")
        cause, is_held, kept_for = None, False, handover.UNKNOWN
        for slot in await records.slots(former):
            leftovers, inventory = await records.leftovers(slot), await records.inventory(slot)
            cause = next((left.cause for left in leftovers.objects if left.entry.ref == ref), cause)
            is_held |= bool(inventory and ref in inventory.entries)
            kept_for = (
                kept_for if leftovers.namespace_uid == handover.UNKNOWN else leftovers.namespace_uid
            )
        # Two of one name never exist together, so a namesake has gone, whatever it has left.
        if former.reference != self.owner.reference:
            # A stack's kind has a group. What stays by its mark alone may predate the records.
            if is_held or not (cause or (is_kept(live) and "." in former.kind)):
                cause = f"is not ours: it belongs to {former.kind} {former.key}"
                raise _taken(ref, cause, retry_in=_RECHECK_SECONDS if self._is_asked else None)
            if not self._is_asked and cause != HOOK:
                raise _taken(ref, f"is not ours: {former.kind} {former.key} has left it; {_HINT}")
        # Whoever has a tenant has all that is in it already.
        if not (namespace and is_neighbour) or self.is_in_tenant:
            return
        if kept_for != handover.UNKNOWN or await _is_older(records.host, live, namespace):
            await handover.check(records.host, records.namespace, namespace, kept_for, str(ref))


def _release_of(live: Object) -> Key | None:
    annotations = dig(live, "metadata", "annotations", default={})
    name, namespace = (annotations.get(f"meta.helm.sh/release-{n}") for n in ("name", "namespace"))
    return Key(namespace, name) if name and namespace else None


async def _is_older(host: Client, live: Object, namespace: str) -> bool:
    """Where no UID was recorded: an object that is younger was made for this very namespace."""
    found = await host.get(NAMESPACES, Key("", namespace), metadata_only=True)
    created = dig(found, "metadata", "creationTimestamp")
    return not created or bool(live["metadata"]["creationTimestamp"] < created)


def _taken(ref: Ref, cause: str, retry_in: float | None = None) -> Transient:
    return Transient("NameTaken", f"{ref} already exists and {cause}", retry_in=retry_in)


# The Lock has said that the kind is ours, so a CRD that another configuration made for it is too.
FROM_ANOTHER_CONFIGURATION = Adoption(lambda crd: is_owned_by_a(CONFIGURATIONS.kind, crd))
