"""The record of what was applied for an owner: one Secret, in the operator's namespace.

There it cannot be forged, and it outlives the owner's namespace. docs/architecture.md gives the
format.
"""

import gzip
import json
import zlib
from dataclasses import asdict, dataclass, field

from tenantry.apply.changes import Ref
from tenantry.apply.ownership import OWNER_ANNOTATION, Owner
from tenantry.kube.client import Client
from tenantry.kube.objects import SECRETS, Key, Object, Resource, encode_data, secret_data
from tenantry.kube.problems import NeedsChange

FORMAT_VERSION = 1
_DATA_KEY = "inventory.json.gz"
_LABEL = "tenantry.dev/inventory"
_RECHECK_SECONDS = 60


@dataclass(frozen=True)
class Entry:
    resource: Resource
    key: Key
    part: str
    uid: str = ""
    """Empty from just before the object is created until we have seen that it was."""
    digest: str = ""
    """Of the manifest that was last applied."""
    fields: str = ""
    """Of the fields that we owned after that."""

    @property
    def ref(self) -> Ref:
        return Ref.to(self.resource, self.key)


@dataclass
class Inventory:
    cluster: str
    entries: dict[Ref, Entry] = field(default_factory=dict)
    revisions: dict[str, str] = field(default_factory=dict)
    """For each part that was applied in full, the caller's name for its inputs."""

    def to_json(self) -> bytes:
        document = {
            "version": FORMAT_VERSION,
            "cluster": self.cluster,
            "revisions": self.revisions,
            "entries": [asdict(self.entries[ref]) for ref in sorted(self.entries)],
        }
        return json.dumps(document, sort_keys=True).encode()

    @classmethod
    def from_json(cls, text: bytes) -> "Inventory":
        document = json.loads(text)
        if document["version"] != FORMAT_VERSION:
            raise ValueError(f"its format is version {document['version']}, from a newer release")
        entries = [
            Entry(
                **{**entry, "resource": Resource(**entry["resource"]), "key": Key(**entry["key"])}
            )
            for entry in document["entries"]
        ]
        return cls(document["cluster"], {e.ref: e for e in entries}, document["revisions"])


class InventorySecret:
    """Each write names the version that was read, so two writers cannot lose an entry."""

    def __init__(self, client: Client, namespace: str, owner: Owner) -> None:
        self._client = client
        self._owner = owner
        self._key = Key(namespace, f"inventory-{owner.uid}")
        self._secret: Object | None = None
        self._stored = b""

    async def load(self, cluster: str) -> Inventory:
        self._secret = await self._client.get(SECRETS, self._key)
        if self._secret is None:
            return Inventory(cluster)
        try:
            self._stored = gzip.decompress(secret_data(self._secret)[_DATA_KEY])
            inventory = Inventory.from_json(self._stored)
        except (KeyError, TypeError, ValueError, OSError, EOFError, zlib.error) as error:
            raise self._unusable(f"it cannot be read: {error}") from error
        if inventory.cluster != cluster:
            raise self._unusable(f"it is for the cluster {inventory.cluster}, not {cluster}")
        return inventory

    async def save(self, inventory: Inventory) -> None:
        if (text := inventory.to_json()) == self._stored:
            return
        data = encode_data({_DATA_KEY: gzip.compress(text, mtime=0)})
        if self._secret:
            self._secret = await self._client.replace(SECRETS, {**self._secret, "data": data})
        else:
            metadata = {
                "labels": {_LABEL: self._owner.uid},
                "annotations": {OWNER_ANNOTATION: self._owner.reference},
            }
            secret = SECRETS.new(self._key, metadata=metadata, type=_LABEL, data=data)
            self._secret = await self._client.create(SECRETS, secret)
        self._stored = text

    async def delete(self) -> None:
        if self._secret:
            await self._client.delete(SECRETS, self._key, uid=self._secret["metadata"]["uid"])
            self._secret, self._stored = None, b""

    def _unusable(self, cause: str) -> NeedsChange:
        message = f"cannot use the inventory in Secret {self._key}: {cause}"
        return NeedsChange("InventoryUnusable", message, retry_in=_RECHECK_SECONDS)
