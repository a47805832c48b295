"""Everything that decides what an instance renders to, apart from the instance itself.

Each revision in use is stored, so that it can be served after a restart, whatever has become of
the configuration and its source since.
"""

from collections.abc import Collection
from dataclasses import asdict, dataclass
from functools import cached_property

from tenantry.apply.objects.ownership import Owner
from tenantry.apply.record import Record
from tenantry.kube.kinds import SECRETS
from tenantry.kube.objects import Key, Object, digest
from tenantry.kube.rest.client import Client, Selection
from tenantry.render.transport.spec import Pinned
from tenantry.stacks.spec.behavior import Behavior

_PURPOSE = "revision"


@dataclass(frozen=True)
class PinnedSource:
    source: Pinned
    secret_name: str | None
    origin: str
    """A hash of the source as the configuration wrote it."""

    @classmethod
    def from_document(cls, document: Object) -> "PinnedSource":
        return cls(Pinned(**document["source"]), document["secret_name"], document["origin"])


@dataclass(frozen=True)
class Revision:
    behavior: Behavior
    sources: dict[str, PinnedSource]
    """The configuration's under the empty name, and the steps' own under their origins."""

    @classmethod
    def of(cls, behavior: Behavior, sources: dict[str, PinnedSource]) -> "Revision":
        """With only those of a configuration's sources that this kind can use."""
        used = {"", *(step.source for step in behavior.steps)}
        return cls(behavior, {name: sources[name] for name in used})

    @cached_property
    def id(self) -> str:
        digests = [self.sources[name].source.digest for name in sorted(self.sources)]
        return digest([self.behavior.to_document(), *digests])[:12]

    def to_document(self) -> Object:
        sources = {name: asdict(source) for name, source in self.sources.items()}
        document = {"behavior": self.behavior.to_document(), **sources.pop("")}
        return {**document, "sources": sources} if sources else document

    @classmethod
    def from_document(cls, document: Object) -> "Revision":
        stored = {"": document, **document.get("sources", {})}
        sources = {name: PinnedSource.from_document(found) for name, found in stored.items()}
        return cls(Behavior.from_document(document["behavior"]), sources)


async def find_revision(client: Client, namespace: str, revision_id: str) -> Revision | None:
    """Whichever configuration's it is: its name is a hash of all that it does."""
    label = f"tenantry.dev/{_PURPOSE}"
    for secret in await client.list(Selection(SECRETS, namespace, label, metadata_only=True)):
        if Key.of(secret).name.endswith(f"-{revision_id}"):
            owner = Owner("", Key.of(secret), secret["metadata"]["labels"][label])
            if document := await Record(client, namespace, owner, _PURPOSE, revision_id).load():
                return Revision.from_document(document)
    return None


class Revisions:
    """Those of one configuration."""

    def __init__(self, client: Client, namespace: str, owner: Owner) -> None:
        self.by_id: dict[str, Revision] = {}
        self._place = (client, namespace, owner, _PURPOSE)
        self._records: dict[str, Record] = {}

    async def load(self) -> None:
        stored = await Record.load_all(*self._place)
        self._records = {name: record for name, (record, _) in stored.items()}
        self.by_id = {name: Revision.from_document(found) for name, (_, found) in stored.items()}

    async def add(self, revision: Revision) -> None:
        if self.by_id.get(revision.id) != revision:
            # Read afresh, since an earlier write may have succeeded without our hearing of it.
            record = self._records[revision.id] = Record(*self._place, revision.id)
            await record.load()
            await record.save(revision.to_document())
            self.by_id[revision.id] = revision

    async def keep_only(self, ids: Collection[str]) -> None:
        for unused in self._records.keys() - set(ids):
            if self.by_id.pop(unused, None) is None:
                await self._records[unused].load()  # Its last write may have gone unanswered.
            await self._records[unused].delete()
            del self._records[unused]
