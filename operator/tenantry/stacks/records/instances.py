"""An instance's three records: its inventory, its charts' output, and its leftovers.

Leftovers are what it has let go of without deleting it. Their record outlives the instance.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from tenantry.apply.handover import UNKNOWN
from tenantry.apply.inventory import Entry, Inventory
from tenantry.apply.objects.ownership import OWNER_LABEL, Owner
from tenantry.apply.record import Record
from tenantry.kube.kinds import SECRETS
from tenantry.kube.objects import Key, Object, dig, is_deleting
from tenantry.kube.rest.client import Client, Selection
from tenantry.kube.rest.discovery import Discovery

INVENTORY, OUTPUT, LEFT = "inventory", "output", "left"
ORPHANED = "its instance was deleted without it"
HOOK = "Helm does not delete a hook's object with its release"
HOLDS = "deleting it would take "
"""Begins the cause of a container."""


@dataclass(frozen=True)
class Leftover:
    cluster: str
    entry: Entry
    cause: str

    async def is_still_left(self, client: Client, discovery: Discovery, owner: Owner) -> bool:
        """Until it is gone or has another owner. A restored backup has the label, and a new UID."""
        entry = self.entry
        resource = next(iter(discovery.versions(entry.ref.group, entry.ref.kind)), entry.resource)
        live = await client.get(resource, entry.key, metadata_only=True)
        if not live or is_deleting(live):
            return False
        if label := dig(live, "metadata", "labels", OWNER_LABEL):
            return bool(label == owner.uid)
        return bool(live["metadata"]["uid"] == entry.uid)


@dataclass
class Leftovers:
    owner: Owner
    _record: Record
    output: Record
    objects: list[Leftover] = field(default_factory=list)
    namespace_uid: str = UNKNOWN
    """Of the instance's namespace."""
    roots: dict[str, str] = field(default_factory=dict)
    """The root namespace of each tenant, which lasts longer than its VirtualCluster."""
    inventory: Inventory | None = None
    """As it was when the instance left all its objects, for a successor to go on from."""

    def add(self, leftovers: Iterable[Leftover]) -> None:
        merged = {(left.cluster, left.entry.ref): left for left in (*self.objects, *leftovers)}
        self.objects = [merged[name] for name in sorted(merged)]

    async def drop_inventory(self) -> None:
        """With it goes the chart's output, which may hold passwords."""
        if self.inventory:
            await self.output.load()
            await self.output.delete()
            self.inventory = None

    async def save(self) -> None:
        """It goes with the last object."""
        if not self.objects:
            await self.drop_inventory()
            return await self._record.delete()
        objects = [{**vars(left), "entry": left.entry.to_document()} for left in self.objects]
        return await self._record.save(
            {
                "objects": objects,
                "namespaceUid": self.namespace_uid,
                "roots": self.roots,
                "inventory": self.inventory and self.inventory.to_document(),
            }
        )


def slot_of(secret: Object, purpose: str) -> str:
    uid = secret["metadata"]["labels"][f"tenantry.dev/{purpose}"]
    return Key.of(secret).name.partition(f"{purpose}-{uid}-")[2]


class Records:
    """Those in the namespace of one cluster's operator."""

    def __init__(self, host: Client, namespace: str) -> None:
        self.host = host
        self.namespace = namespace

    def record(self, owner: Owner, purpose: str) -> Record:
        return Record(self.host, self.namespace, owner, purpose)

    async def slots(self, owner: Owner) -> list[Owner]:
        """The owner once for each slot in which it has an inventory or leftovers."""
        found = set()
        for purpose in (INVENTORY, LEFT):
            labels = f"tenantry.dev/{purpose}={owner.uid}"
            selection = Selection(SECRETS, self.namespace, labels=labels, metadata_only=True)
            found |= {slot_of(secret, purpose) for secret in await self.host.list(selection)}
        return [replace(owner, slot=slot) for slot in sorted(found)]

    async def inventory(self, owner: Owner) -> Inventory | None:
        document = await self.record(owner, INVENTORY).load()
        return Inventory.from_document(document) if document else None

    async def leftovers(self, owner: Owner) -> Leftovers:
        record, output = self.record(owner, LEFT), self.record(owner, OUTPUT)
        if (document := await record.load()) is None:
            return Leftovers(owner, record, output)
        objects = [
            Leftover(found["cluster"], Entry.from_document(found["entry"]), found["cause"])
            for found in document["objects"]
        ]
        inventory = document["inventory"] and Inventory.from_document(document["inventory"])
        return Leftovers(
            owner, record, output, objects, document["namespaceUid"], document["roots"], inventory
        )
