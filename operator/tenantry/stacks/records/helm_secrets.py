"""A release's revisions as Helm stores them, so that `helm list`, `get` and `history` show them.

They lie in the release's namespace, where its users can forge them. So all that is taken from them
is the number of the next revision: what exists and what is deleted is up to the inventory.
"""

import asyncio
import base64
import gzip
import json
import re
import zlib
from dataclasses import dataclass, field

from tenantry.apply.objects.ownership import Owner
from tenantry.kube.kinds import SECRETS
from tenantry.kube.objects import Key, Object, dig, encode_data, secret_data
from tenantry.kube.problems import NeedsChange
from tenantry.kube.rest.client import Client, Selection
from tenantry.kube.yaml import MAX_VALUES
from tenantry.render.limits import MAX_MANIFESTS

DEPLOYED, SUPERSEDED, FAILED = "deployed", "superseded", "failed"
RELEASE_OF = "tenantry.dev/release-of"
"""An annotation, since Helm would hand a label on to the revisions that it makes itself."""
_TYPE = "helm.sh/release.v1"
_LARGEST_SECRET = 2**20


@dataclass(frozen=True, order=True)
class Stored:
    version: int
    status: str
    owner: str
    """The instance that has written it. Empty for Helm."""
    uid: str
    resource_version: str = field(compare=False)

    @property
    def is_pending(self) -> bool:
        return self.status.startswith("pending")


class HelmSecrets:
    """Those of one release, for one pass."""

    def __init__(self, client: Client, release: Key, owner: Owner) -> None:
        self.release = release
        self.reference = owner.reference
        self._client = client
        self._listed: dict[int, Stored] | None = None

    async def list(self) -> list[Stored]:
        """The oldest first."""
        if self._listed is None:
            selection = Selection(
                SECRETS,
                self.release.namespace,
                labels=f"owner=helm,name={self.release.name}",
                fields=f"type={_TYPE}",
                metadata_only=True,
            )
            found = map(self._summarize, await self._client.list(selection))
            self._listed = {stored.version: stored for stored in found if stored}
        return sorted(self._listed.values())

    async def read(self, version: int) -> Object | None:
        """Only to be written back. None if it is gone, or is no record."""
        secret = await self._client.get(SECRETS, self._key(version))
        return await asyncio.to_thread(_unpack, secret) if secret else None

    async def write(self, record: Object, version: int, status: str, **info: str) -> None:
        known = {stored.version: stored for stored in await self.list()}
        record = {**record, "version": version, "info": record["info"] | info | {"status": status}}
        labels = {"owner": "helm", "name": self.release.name, "status": status}
        metadata: Object = {
            "labels": {**labels, "version": str(version)},
            "annotations": {RELEASE_OF: self.reference},
        }
        if version in known:
            metadata["resourceVersion"] = known[version].resource_version
            if not known[version].owner:
                del metadata["annotations"]
        data = encode_data({"release": await asyncio.to_thread(_pack, record)})
        secret = SECRETS.new(self._key(version), metadata=metadata, type=_TYPE, data=data)
        write = self._client.replace if version in known else self._client.create
        written = (await write(SECRETS, secret))["metadata"]
        owner = dig(metadata, "annotations", RELEASE_OF, default="")
        stored = Stored(version, status, owner, written["uid"], written["resourceVersion"])
        self._listed = known | {version: stored}

    async def set_status(self, version: int, status: str, **info: str) -> bool:
        """False if there is no such record."""
        if record := await self.read(version):
            await self.write(record, version, status, **info)
        return bool(record)

    async def disown(self, stored: Stored) -> None:
        patch = {"metadata": {"uid": stored.uid, "annotations": {RELEASE_OF: None}}}
        await self._client.patch(SECRETS, self._key(stored.version), patch)

    async def delete(self, stored: Stored) -> None:
        await self._client.delete(SECRETS, self._key(stored.version), uid=stored.uid)

    def _key(self, version: int) -> Key:
        return Key(self.release.namespace, f"sh.helm.release.v1.{self.release.name}.v{version}")

    def _summarize(self, secret: Object) -> Stored | None:
        metadata = secret["metadata"]
        number = re.search(r"\.v([1-9][0-9]{0,8})$", metadata["name"])
        if not number or Key.of(secret) != self._key(int(number[1])):
            return None
        status = dig(metadata, "labels", "status", default="")
        owner = dig(metadata, "annotations", RELEASE_OF, default="")[:512]
        return Stored(int(number[1]), status, owner, metadata["uid"], metadata["resourceVersion"])


def _pack(record: Object) -> bytes:
    """A chart's own files go first if there is no room: no command of Helm's needs them again."""
    slim = {**record, "chart": {"metadata": dig(record, "chart", "metadata")}}
    for candidate in (record, slim):
        packed = base64.b64encode(gzip.compress(json.dumps(candidate).encode(), compresslevel=6))
        if len(packed) <= _LARGEST_SECRET:
            return packed
    raise NeedsChange("TooLarge", "it is over 1 MiB even when compressed")


def _unpack(secret: Object) -> Object | None:
    try:
        packed = base64.b64decode(secret_data(secret)["release"])
        text = zlib.decompressobj(zlib.MAX_WBITS | 16).decompress(packed, MAX_MANIFESTS)
        # Parsed, a forged text of tiny values would take many times its size.
        if sum(map(text.count, b",[{")) > MAX_VALUES:
            return None
        record = json.loads(text)
    except (KeyError, ValueError, RecursionError, zlib.error):
        return None
    return record if isinstance(dig(record, "info"), dict) else None
