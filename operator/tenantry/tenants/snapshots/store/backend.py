"""The folder or bucket in which snapshots are kept, as files of any content."""

import asyncio
import os
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from glob import escape
from http import HTTPStatus
from pathlib import Path
from typing import Any

from yarl import URL

from tenantry.kube.durations import now
from tenantry.kube.problems import ApiError, NeedsChange, Transient
from tenantry.kube.rest import fence
from tenantry.manager.context import ControllerContext
from tenantry.manager.settings import Settings

_PIECE = 2**20
# What fits goes in one request, which unlike a multipart upload leaves nothing if it is cut.
_ONE_REQUEST = 5 * 2**20
# etcd is given up on long before, so nobody can still be writing such a file.
_SILENT_UPLOAD_SECONDS = 300


@dataclass(frozen=True)
class File:
    size: int
    version: str
    """It changes when the file is written to."""

    @classmethod
    def of(cls, meta: Any) -> "File":
        return cls(meta["size"], str(meta["e_tag"] or meta["last_modified"]).strip('"'))


def check_url(settings: Settings) -> None:
    url = settings.snapshot_url
    if url and not url.startswith(("/", "file:///", "s3://")):
        message = "snapshot-url must be an absolute folder, file:///FOLDER or s3://BUCKET/PREFIX"
        raise NeedsChange("BadSetting", message)
    if url.startswith("s3://") and (URL(url).user or URL(url).query):
        raise NeedsChange("BadSetting", "give S3's credentials and endpoint as AWS_* variables")


class SnapshotStore:
    def __init__(self, context: ControllerContext) -> None:
        self._url = url = context.settings.snapshot_url
        self.exists = bool(url)
        self._folder = None
        if url and not url.startswith("s3://"):
            self._folder = Path(URL(url).path if url.startswith("file:") else url)
        self._opened: Any = None

    def location(self, path: str = "") -> str:
        if not self.exists:
            raise NeedsChange("NoStore", "the operator has no snapshot-url")
        return f"{self._url.rstrip('/')}/{path}"

    async def files(self, folder: str = "") -> dict[str, File]:
        folders = [folder]
        if self._folder and not folder:
            with self._using(folder):
                folders = await asyncio.to_thread(_readable_folders, self._folder)
        found: dict[str, File] = {}
        for name in folders:
            with self._using(name) as store:
                async for batch in store.list_async(name or None, chunk_size=1000):
                    found |= {meta["path"]: File.of(meta) for meta in batch}
        return found

    async def head(self, path: str) -> File | None:
        with suppress(FileNotFoundError):
            async with self._reading(path) as store:
                return File.of(await store.head_async(path))
        return None

    async def get(self, path: str) -> tuple[File, bytes] | None:
        with suppress(FileNotFoundError):
            async with self._reading(path) as store:
                result = await store.get_async(path)
                return File.of(result.meta), bytes(await result.bytes_async())
        return None

    async def stream(self, path: str) -> AsyncGenerator[bytes, None]:
        async with self._reading(path) as store:
            async for chunk in (await store.get_async(path)).stream(_PIECE):
                yield bytes(chunk)

    async def put(self, path: str, content: bytes) -> None:
        with self._writing(path) as store:
            await store.put_async(path, content, use_multipart=False)
        await self._flush(path)

    async def create(self, path: str, content: bytes) -> bool:
        """False if the path is taken, or if this store cannot promise that it is not."""
        return await self._put_if(path, content, "create")

    async def replace(self, path: str, content: bytes, seen: File | None) -> None:
        """Over that version or that absence, so that it undoes nothing if it arrives late."""
        if await self._put_if(path, content, {"e_tag": f'"{seen.version}"'} if seen else "create"):
            return
        # A folder has no such condition for a file that is there, and some buckets have none.
        if await self.head(path) != seen:
            raise ApiError(HTTPStatus.CONFLICT, "Conflict", f"{self.location(path)} has changed")
        await self.put(path, content)

    async def _put_if(self, path: str, content: bytes, mode: object) -> bool:
        from obstore.exceptions import BaseError

        # A store that is out of order fails the caller's next request.
        with self._writing(path) as store:
            try:
                await store.put_async(path, content, mode=mode)
            except (BaseError, NotImplementedError):
                return False
        await self._flush(path)
        return True

    async def upload(self, path: str, chunks: AsyncIterable[bytes]) -> None:
        """Whole or not at all, to a path that has no file."""
        rest, start = aiter(chunks), bytearray()
        while len(start) < _ONE_REQUEST:
            if (chunk := await anext(rest, None)) is None:
                return await self.replace(path, bytes(start), None)
            start += chunk

        async def whole() -> AsyncIterator[bytes]:
            yield bytes(start)
            start.clear()
            async for chunk in rest:
                fence.check()
                yield chunk
            fence.check()  # What follows makes it a file.

        with self._writing(path) as store:
            await store.put_async(path, whole(), max_concurrency=2)
        return await self._flush(path)

    async def delete(self, path: str) -> None:
        with suppress(FileNotFoundError), self._writing(path) as store:
            await store.delete_async(path)

    async def remove_unfinished(self, path: str | None = None) -> None:
        """What killed uploads to `path` left in a folder. With no path, what any left long ago."""
        if self._folder:
            before = float("inf") if path else now().timestamp() - _SILENT_UPLOAD_SECONDS
            ours = [escape(path)] if path else ["*/*.snapshot", "_*/*"]
            await asyncio.to_thread(_remove_unfinished, self._folder, ours, before)

    async def _flush(self, path: str) -> None:
        """Or a power cut could take what has been reported as stored."""
        if self._folder:
            await asyncio.to_thread(_flush, self._folder / path)

    @asynccontextmanager
    async def _reading(self, path: str) -> AsyncIterator[Any]:
        """To whoever may list only a prefix, some stores say "denied" of a file that is absent."""
        with self._using(path) as store:
            from obstore.exceptions import PermissionDeniedError

            try:
                yield store
            except PermissionDeniedError:
                if self._folder or path in await self.files(path.rpartition("/")[0]):
                    raise
                raise FileNotFoundError(path) from None

    @contextmanager
    def _writing(self, path: str) -> Iterator[Any]:
        with self._using(path) as store:
            fence.check()
            yield store

    @contextmanager
    def _using(self, path: str) -> Iterator[Any]:
        location = self.location(path)
        # It takes some megabytes, which an operator with no store need not pay.
        from obstore.exceptions import BaseError
        from obstore.store import LocalStore, from_url

        try:
            if self._opened is None and self._folder:
                self._opened = LocalStore(self._folder, mkdir=True)
            elif self._opened is None:
                self._opened = from_url(
                    self._url,
                    # Files go one at a time anyway, and not every store has that call.
                    config={"disable_bulk_delete": True},
                    client_options={"timeout": timedelta(hours=1), "allow_http": True},
                    retry_config={"max_retries": 2},
                )
            yield self._opened
        except BaseError as error:
            cause = str(error).partition("\n")[0]
            raise Transient("StoreFailed", f"cannot use {location}: {cause}") from None


def _readable_folders(folder: Path) -> list[str]:
    """A volume's `lost+found` is not."""
    inside = folder.iterdir() if folder.is_dir() else ()
    return [path.name for path in inside if path.is_dir() and os.access(path, os.R_OK | os.X_OK)]


def _remove_unfinished(folder: Path, patterns: list[str], before: float) -> None:
    for pattern in patterns:
        for file in folder.glob(f"{pattern}#*"):
            with suppress(FileNotFoundError):
                if file.name.rpartition("#")[2].isdecimal() and file.stat().st_mtime < before:
                    fence.check()
                    file.unlink()


def _flush(file: Path) -> None:
    for path in (file, file.parent):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            if path == file:
                os.fsync(descriptor)
            else:
                with suppress(OSError):  # Not every file system does it for a folder.
                    os.fsync(descriptor)
        finally:
            os.close(descriptor)
