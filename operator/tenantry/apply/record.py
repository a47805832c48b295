"""A versioned, compressed JSON document in a Secret of the operator's namespace.

There it cannot be forged, and it outlives its owner's namespace. Each write names the version that
was read, so two writers cannot undo each other.
"""

import gzip
import json
import zlib
from collections.abc import Mapping

from tenantry.apply.objects.ownership import OWNER_ANNOTATION, Owner
from tenantry.kube.kinds import SECRETS
from tenantry.kube.objects import Key, Object, dig, encode_data, secret_data
from tenantry.kube.problems import NeedsChange
from tenantry.kube.rest.client import Client, Selection

FORMAT_VERSION = 1
_LARGEST_SECRET = 2**20
_RECHECK_SECONDS = 60


class Record:
    def __init__(
        self, client: Client, namespace: str, owner: Owner, purpose: str, suffix: str = ""
    ) -> None:
        self.key = Key(namespace, f"{purpose}-{owner.uid}-{suffix or owner.slot}".rstrip("-"))
        self._client = client
        self._owner = owner
        self._purpose = purpose
        self._secret: Object | None = None
        self._stored = b""

    @classmethod
    async def load_all(
        cls, client: Client, namespace: str, owner: Owner, purpose: str
    ) -> dict[str, tuple["Record", Object]]:
        """By suffix."""
        selection = Selection(SECRETS, namespace, labels=f"tenantry.dev/{purpose}={owner.uid}")
        found = {}
        for secret in await client.list(selection):
            suffix = secret["metadata"]["name"].removeprefix(f"{purpose}-{owner.uid}-")
            record = cls(client, namespace, owner, purpose, suffix)
            found[suffix] = record, record._read(secret)
        return found

    @classmethod
    async def documents(cls, client: Client, namespace: str, purpose: str) -> list[Object]:
        """Whoever their owners are."""
        selection = Selection(SECRETS, namespace, labels=f"tenantry.dev/{purpose}")
        return [_unpack(secret, purpose)[0] for secret in await client.list(selection)]

    @property
    def annotations(self) -> dict[str, str] | None:
        """As last read or written. None while it is not stored."""
        return dig(self._secret, "metadata", "annotations", default={}) if self._secret else None

    async def load(self) -> Object | None:
        secret = await self._client.get(SECRETS, self.key)
        return None if secret is None else self._read(secret)

    async def save(self, document: Object, annotations: Mapping[str, str] | None = None) -> None:
        """`annotations` are for those who watch only its metadata."""
        text = json.dumps({**document, "version": FORMAT_VERSION}, sort_keys=True).encode()
        annotations = {**(self.annotations or {}), **(annotations or {})}
        if (text, annotations) == (self._stored, self.annotations):
            return
        if len(packed := gzip.compress(text, compresslevel=6, mtime=0)) > _LARGEST_SECRET:
            message = f"the {self._purpose} record is over 1 MiB even when compressed"
            raise NeedsChange("TooLarge", message)
        data = encode_data({_data_key(self._purpose): packed})
        if self._secret:
            # With `managedFields` cleared, the server no longer works out who owns which field.
            metadata = {**self._secret["metadata"], "managedFields": [{}]}
            metadata["annotations"] = annotations
            secret = {**self._secret, "metadata": metadata, "data": data}
            self._secret = await self._client.replace(SECRETS, secret)
        else:
            label = f"tenantry.dev/{self._purpose}"
            metadata = {
                "labels": {label: self._owner.uid},
                "annotations": {OWNER_ANNOTATION: self._owner.reference, **annotations},
            }
            secret = SECRETS.new(self.key, metadata=metadata, type=label, data=data)
            self._secret = await self._client.create(SECRETS, secret)
        self._stored = text

    async def reannotate(self, annotations: Mapping[str, str]) -> None:
        """The stored document stays as it is."""
        if self._secret:
            version = self._secret["metadata"]["resourceVersion"]
            patch = {"metadata": {"annotations": dict(annotations), "resourceVersion": version}}
            self._secret = await self._client.patch(SECRETS, self.key, patch)

    async def delete(self) -> None:
        if self._secret:
            await self._client.delete_unchanged(SECRETS, self._secret)
            self._secret, self._stored = None, b""

    def unusable(self, cause: str) -> NeedsChange:
        return _unusable(self.key, self._purpose, cause)

    def _read(self, secret: Object) -> Object:
        document, self._stored = _unpack(secret, self._purpose)
        self._secret = secret
        return document


def _unpack(secret: Object, purpose: str) -> tuple[Object, bytes]:
    """The document, and its text."""
    key = Key.of(secret)
    try:
        text = gzip.decompress(secret_data(secret)[_data_key(purpose)])
        document: Object = json.loads(text)
        version = document.pop("version")
    except (KeyError, TypeError, ValueError, OSError, EOFError, zlib.error) as error:
        raise _unusable(key, purpose, f"it cannot be read: {error}") from error
    if version != FORMAT_VERSION:
        raise _unusable(key, purpose, f"its format is version {version}, from a newer release")
    return document, text


def _data_key(purpose: str) -> str:
    return f"{purpose}.json.gz"


def _unusable(key: Key, purpose: str, cause: str) -> NeedsChange:
    message = f"cannot use the {purpose} in Secret {key}: {cause}"
    return NeedsChange("RecordUnusable", message, retry_in=_RECHECK_SECONDS)
