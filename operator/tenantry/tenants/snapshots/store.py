"""Where snapshots are kept, and the key that they are encrypted with."""

import hashlib
import json
import secrets
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Iterator
from contextlib import aclosing, contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

from yarl import URL

from tenantry.kube.kinds import SECRETS
from tenantry.kube.objects import Key, Object, encode_data, secret_data
from tenantry.kube.problems import NeedsChange, Transient
from tenantry.manager.context import ControllerContext
from tenantry.manager.settings import Settings
from tenantry.tenants.snapshots import archive
from tenantry.tenants.snapshots.archive import Unusable

KEY_SECRET, KEY_FIELD = "snapshot-key", "key"
_SHORTEST_KEY = 32
_PIECE = 2**20


@dataclass(frozen=True)
class Stored:
    manifest: Object
    sha256: str
    size: int


class _Checksum:
    def __init__(self) -> None:
        self.hash, self.size = hashlib.sha256(), 0

    async def passing(self, chunks: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
        async for chunk in chunks:
            self.hash.update(chunk)
            self.size += len(chunk)
            yield chunk


def check_url(settings: Settings) -> None:
    url = settings.snapshot_url
    if url and not url.startswith(("/", "file:///", "s3://")):
        message = "snapshot-url must be an absolute folder, file:///FOLDER or s3://BUCKET/PREFIX"
        raise NeedsChange("BadSetting", message)
    if url.startswith("s3://") and (URL(url).user or URL(url).query):
        raise NeedsChange("BadSetting", "give S3's credentials and endpoint as AWS_* variables")


def path_of(snapshot: Key) -> str:
    """By namespace and name alone, so that it can be found with no ClusterSnapshot at hand."""
    return f"{snapshot.namespace}/{snapshot.name}.snapshot"


class SnapshotStore:
    def __init__(self, context: ControllerContext) -> None:
        self._client = context.client
        self._url = context.settings.snapshot_url
        self._key = Key(context.settings.namespace, KEY_SECRET)
        self._opened: Any = None

    def location(self, snapshot: Key) -> str:
        if not self._url:
            raise NeedsChange("NoStore", "the operator has no snapshot-url")
        return f"{self._url.rstrip('/')}/{path_of(snapshot)}"

    async def write(
        self, snapshot: Key, manifest: Object, database: AsyncIterable[bytes]
    ) -> Stored:
        """Whole or not at all."""
        checksum = _Checksum()
        chunks = checksum.passing(
            archive.seal(manifest, database, await self._secret_key(make=True))
        )
        with self._using(snapshot) as store:
            await store.put_async(path_of(snapshot), chunks, max_concurrency=2)
        return Stored(manifest, checksum.hash.hexdigest(), checksum.size)

    async def verify(self, snapshot: Key) -> Stored | None:
        """Reads all of it. None if there is none."""
        try:
            with self._using(snapshot) as store:
                await store.head_async(path_of(snapshot))
        except FileNotFoundError:
            return None
        checksum = _Checksum()
        async with aclosing(await self._unsealed(snapshot, checksum)) as pieces:
            manifest = json.loads(await anext(pieces))
            async for _ in pieces:
                pass
        return Stored(manifest, checksum.hash.hexdigest(), checksum.size)

    async def database(self, snapshot: Key) -> AsyncIterator[bytes]:
        async with aclosing(await self._unsealed(snapshot, _Checksum())) as pieces:
            await anext(pieces)
            async for piece in pieces:
                yield piece

    async def delete(self, snapshot: Key) -> None:
        with suppress(FileNotFoundError), self._using(snapshot) as store:
            await store.delete_async(path_of(snapshot))

    async def _unsealed(self, snapshot: Key, checksum: _Checksum) -> AsyncGenerator[bytes, None]:
        async def read() -> AsyncIterator[bytes]:
            with self._using(snapshot) as store:
                async for chunk in (await store.get_async(path_of(snapshot))).stream(_PIECE):
                    yield bytes(chunk)

        key = await self._secret_key(make=False)
        return archive.unseal(checksum.passing(read()), key, title=f"the snapshot {snapshot}")

    async def _secret_key(self, *, make: bool) -> bytes:
        secret = await self._client.get(SECRETS, self._key)
        if secret is None and make:
            data = encode_data({KEY_FIELD: secrets.token_urlsafe(_SHORTEST_KEY).encode()})
            secret = await self._client.create(SECRETS, SECRETS.new(self._key, data=data))
        # A key that was copied through a file has often gained a line break.
        if len(key := secret_data(secret or {}).get(KEY_FIELD, b"").strip()) < _SHORTEST_KEY:
            message = (
                f"Secret {self._key} must have at least {_SHORTEST_KEY} bytes under `{KEY_FIELD}`"
            )
            raise Unusable("NoKey", message)
        return key

    @contextmanager
    def _using(self, snapshot: Key) -> Iterator[Any]:
        location = self.location(snapshot)
        # It takes some megabytes, which an operator with no store need not pay.
        from obstore.exceptions import BaseError
        from obstore.store import LocalStore, from_url

        try:
            if self._opened is None and self._url.startswith("s3://"):
                self._opened = from_url(
                    self._url,
                    client_options={"timeout": timedelta(hours=1), "allow_http": True},
                    retry_config={"max_retries": 2},
                )
            elif self._opened is None:
                folder = URL(self._url).path if self._url.startswith("file:") else self._url
                self._opened = LocalStore(Path(folder), mkdir=True)
            yield self._opened
        except BaseError as error:
            cause = str(error).partition("\n")[0]
            raise Transient("StoreFailed", f"cannot use {location}: {cause}") from None
