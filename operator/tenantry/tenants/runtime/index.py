"""Which control plane belongs to which name, kept where it outlasts the VirtualCluster.

An entry is a Secret in the operator's namespace. It is written before anything is built and removed
after all is gone, so it also shows what a forced deletion or a restore of the host has left.
"""

from dataclasses import dataclass

from tenantry.api.virtualcluster import VIRTUAL_CLUSTERS
from tenantry.apply import handover
from tenantry.apply.objects.ownership import Owner
from tenantry.apply.record import Record
from tenantry.kube.objects import Key, Object, digest
from tenantry.kube.rest.client import Client

_PURPOSE = "control-plane"
_PASSING = (
    *("conditions", "observedGeneration", "phase", "reason", "message"),
    *("expiresAt", "lastActivity"),
)
BUILT_FROM = ("clusterVersionName", "clusterDomain", "serviceCidr", "podCidr", "restoreFrom")


@dataclass(frozen=True, kw_only=True)
class Entry:
    namespace: str
    name: str
    namespace_uid: str
    uid: str
    """Of the VirtualCluster that had it last."""
    spec: Object
    status: Object

    @property
    def key(self) -> Key:
        return Key(self.namespace, self.name)

    @property
    def root(self) -> str:
        return str(self.status["clusterNamespace"])


class ControlPlaneIndex:
    def __init__(self, client: Client, namespace: str) -> None:
        self._client = client
        self._namespace = namespace

    async def get(self, tenant: Key) -> Entry | None:
        document = await self._record(tenant).load()
        return Entry(**document) if document else None

    async def of_namespace(self, namespace: str) -> list[Entry]:
        owner = _owner(Key(namespace, ""))
        found = await Record.load_all(self._client, self._namespace, owner, _PURPOSE)
        return [Entry(**document) for _, document in found.values()]

    async def all(self) -> list[Entry]:
        documents = await Record.documents(self._client, self._namespace, _PURPOSE)
        return [Entry(**document) for document in documents]

    async def enter(self, tenant: Object, last: str) -> str:
        """Returns a hash of the entry. Given that as `last`, it reads and writes only news."""
        key, uid = Key.of(tenant), tenant["metadata"]["uid"]
        spec = {field: tenant["spec"][field] for field in BUILT_FROM if field in tenant["spec"]}
        status = {field: v for field, v in tenant["status"].items() if field not in _PASSING}
        if last == (mark := digest([uid, spec, status])):
            return mark
        known = await (record := self._record(key)).load()
        entry = Entry(
            namespace=key.namespace,
            name=key.name,
            namespace_uid=known["namespace_uid"]
            if known and known["uid"] == uid
            else await handover.namespace_uid(self._client, key.namespace),
            uid=uid,
            spec=spec,
            status=status,
        )
        await record.save(vars(entry))
        return mark

    async def remove(self, tenant: Key, root: str) -> None:
        """Not that of an orphan which this tenant never took back."""
        document = await (record := self._record(tenant)).load()
        if document and Entry(**document).root == root:
            await record.delete()

    def _record(self, tenant: Key) -> Record:
        return Record(self._client, self._namespace, _owner(tenant), _PURPOSE, tenant.name)


def _owner(tenant: Key) -> Owner:
    """A namespace's entries share a label, and are found with no UID."""
    return Owner(VIRTUAL_CLUSTERS.kind, tenant, digest(tenant.namespace))
