"""What the leader has settled for a kind, stored in one piece for every replica to follow.

A configuration's spec and status change at different moments, and a mix of the two can be what
nobody asked for: an edit that reverts a halted rollout and drops `rollout` is one.
"""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Self

from tenantry.api.stackconfiguration import CONFIGURATIONS, StackConfigurationSpec
from tenantry.apply.objects.ownership import OWNER_ANNOTATION, Owner
from tenantry.apply.record import Record
from tenantry.kube.kinds import SECRETS
from tenantry.kube.objects import Key, Object, Resource, dig, digest
from tenantry.kube.rest.client import Client, Selection
from tenantry.stacks.spec.plan import GVK

_PURPOSE = "setup"
_KIND = "tenantry.dev/kind"
_ORDERS = "tenantry.dev/orders"


@dataclass(frozen=True, kw_only=True)
class Setup:
    resource: Resource
    configuration: Owner
    generation: int
    """The configuration's."""
    revision: str | None
    """None once the configuration has dropped the kind: instances are then only finalized."""
    permissions: Object
    """The fields of the configuration's spec that say how far instances may reach."""
    in_batches: bool
    status_room: tuple[str, ...]
    crd_generation: int
    admitted: frozenset[str] = frozenset()
    """The UIDs of the instances whose turn it is to move to `revision`."""

    @cached_property
    def gvk(self) -> GVK:
        return GVK.of({"apiVersion": self.resource.api_version, "kind": self.resource.kind})

    @cached_property
    def settings(self) -> str:
        """A hash of what can break an instance without being in a revision."""
        return digest([self.permissions, self.crd_generation])[:12]

    @cached_property
    def orders(self) -> str:
        """A hash of what decides where an instance is moved to."""
        return digest([self.revision, self.settings, self.in_batches])

    def to_document(self) -> Object:
        return {**asdict(self), "admitted": sorted(self.admitted)}

    @classmethod
    def from_document(cls, document: Object) -> Self:
        owner = document["configuration"]
        return cls(
            resource=Resource(**document["resource"]),
            configuration=Owner(owner["kind"], Key(**owner["key"]), owner["uid"]),
            generation=document["generation"],
            revision=document["revision"],
            permissions=document["permissions"],
            in_batches=document["in_batches"],
            status_room=tuple(document["status_room"]),
            crd_generation=document["crd_generation"],
            admitted=frozenset(document["admitted"]),
        )


def permissions_in(spec: StackConfigurationSpec) -> Object:
    rest = {"behaviors", "rollout"}
    return spec.model_dump(mode="json", by_alias=True, exclude=rest, exclude_defaults=True)


class SetupRecord:
    """One kind's. It is named by the kind, so that no two configurations can have one."""

    def __init__(self, client: Client, namespace: str, kind: str) -> None:
        self._client = client
        owner = Owner(CONFIGURATIONS.kind, Key("", ""), digest(kind))
        self._record = Record(client, namespace, owner, _PURPOSE)

    async def load(self) -> Setup | None:
        document = await self._record.load()
        return Setup.from_document(document) if document else None

    async def save(self, setup: Setup) -> None:
        annotations = {
            OWNER_ANNOTATION: setup.configuration.reference,
            _KIND: setup.gvk.name,
            _ORDERS: setup.orders,
        }
        await self._record.save(setup.to_document(), annotations)

    async def delete(self) -> None:
        await self._record.delete()

    async def still_says(self, setup: Setup) -> bool:
        """From the server, and without the admissions, which can be many."""
        secret = await self._client.get(SECRETS, self._record.key, metadata_only=True)
        return bool(dig(secret, "metadata", "annotations", _ORDERS) == setup.orders)


def all_setups(namespace: str) -> Selection:
    return Selection(SECRETS, namespace, f"tenantry.dev/{_PURPOSE}", metadata_only=True)


def summarize_setup(secret: Object) -> Object:
    metadata = secret["metadata"]
    owner = Owner.named(dig(metadata, "annotations", OWNER_ANNOTATION, default=""), "any")
    if not (owner and (kind := dig(metadata, "annotations", _KIND))):
        return {}
    return {"kind": kind, "configuration": owner.key, "version": metadata["resourceVersion"]}
