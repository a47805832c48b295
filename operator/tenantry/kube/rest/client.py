"""The one way to call an API server: plain dicts, a time-out on everything, patience with 429."""

import asyncio
import copy
import json
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any, Self

import aiohttp

from tenantry.kube.objects import Key, Object, Resource, dig, is_deleting, json_for_go
from tenantry.kube.problems import ApiError, TooLarge, Unreachable
from tenantry.kube.rest import replies
from tenantry.kube.rest.bodies import BUFFER, BodyReader
from tenantry.kube.rest.connection import Connection, FencedBody
from tenantry.kube.rest.failures import cause_of, pause_before_retry, refusal_of
from tenantry.kube.rest.fence import LeaseLost
from tenantry.kube.rest.replies import Items, Lines

FIELD_MANAGER = "tenantry"
_JSON = "application/json"
_METADATA = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
_METADATA_LIST = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
_ATTEMPTS = 6
_LONGEST_TENANTS_LIST = 2 * 2**20
_SLOWEST_PAGE = 300


@dataclass(frozen=True)
class Selection:
    """Which objects of a resource to list or watch, and how much of each."""

    resource: Resource
    namespace: str = ""
    labels: str = ""
    fields: str = ""
    metadata_only: bool = False
    identity_only: bool = False
    """Still less: the name, UID and version, so that an object's size costs no memory."""

    @property
    def is_partial(self) -> bool:
        return self.metadata_only or self.identity_only

    @property
    def path(self) -> str:
        return self.resource.collection_path(self.namespace)

    @property
    def params(self) -> dict[str, str]:
        return {"labelSelector": self.labels, "fieldSelector": self.fields}


class Client:
    def __init__(
        self,
        connection: Connection,
        *,
        timeout: float = 30,
        on_response: Callable[[str, int], None] = lambda method, code: None,
        large_replies: asyncio.Semaphore | None = None,
    ) -> None:
        """`large_replies` marks a tenant's server, and holds the turns that all of those share."""
        self.connection = connection
        self.is_trusted = large_replies is None
        self._bodies = BodyReader(timeout, large_replies)
        self._timeout = timeout
        self._on_response = on_response
        self._session = connection.open_session()
        self._identity: dict[str, str] = {}

    def impersonating(self, user: str, group: str | None = None) -> Self:
        """A client that shares this one's connections, and is closed with it.

        With a `group`, a service account does not get the groups that it would have by itself.
        """
        self.connection.check_can_impersonate(user)
        other = copy.copy(self)
        other._identity = {"Impersonate-User": user}
        other._identity |= {"Impersonate-Group": group} if group else {}
        return other

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._session.close()

    async def get(
        self, resource: Resource, key: Key, *, metadata_only: bool = False
    ) -> Object | None:
        accept = _METADATA if metadata_only else _JSON
        try:
            return await self.request("GET", resource.path(key), accept=accept)
        except ApiError as error:
            if error.code == HTTPStatus.NOT_FOUND:
                return None
            raise

    async def first(self, selection: Selection) -> Object | None:
        """None only if there is none at all: a page may be empty and yet not be the last."""
        found: deque[Object] = deque()
        await self.scan(selection, found.append, size=1, is_enough=lambda: bool(found))
        return found[0] if found else None

    async def list(
        self, selection: Selection, *, trim: Callable[[Object], Object | None] = lambda obj: obj
    ) -> list[Object]:
        """What `trim` leaves of each object, if anything. Only one is held whole at a time."""
        found: list[Object] = []
        size = 0

        def take(obj: Object) -> None:
            nonlocal size
            if (kept := trim(obj)) is not None:
                found.append(kept)
                size += 0 if self.is_trusted else len(json.dumps(kept))
                if size > _LONGEST_TENANTS_LIST:
                    raise TooLarge(f"the list of {selection.resource.qualified_name} is too long")

        await self.scan(selection, take)
        return found

    async def scan(
        self,
        selection: Selection,
        take: Callable[[Object], object],
        *,
        size: int = 500,
        is_enough: Callable[[], bool] = lambda: False,
    ) -> str:
        """Hands over each object as it arrives, and returns the version of the list.

        `is_enough` is asked after each page.
        """
        params = {**selection.params, "limit": str(size)}
        options: Object = {
            "headers": {"Accept": _METADATA_LIST if selection.is_partial else _JSON},
            "timeout": aiohttp.ClientTimeout(
                total=_SLOWEST_PAGE, connect=self._timeout, sock_read=self._timeout
            ),
        }
        # The items of a built-in kind's list do not say what they are.
        kind = {"apiVersion": selection.resource.api_version, "kind": selection.resource.kind}
        while True:
            splitter = self._bodies.splitter(Items, selection.identity_only)
            async with (
                self._open("GET", selection.path, params=params, **options) as response,
                aclosing(self._bodies.pieces(response.content, splitter)) as items,
            ):
                async for item in items:
                    take(kind | _parse(item, selection))
            page = replies.parse(splitter.envelope)
            token = dig(page, "metadata", "continue")
            if not token or is_enough():
                return str(dig(page, "metadata", "resourceVersion", default=""))
            params["continue"] = str(token)

    async def watch(
        self,
        selection: Selection,
        *,
        since: str,
        seconds: int,
        on_open: Callable[[], object] = lambda: None,
    ) -> AsyncGenerator[tuple[str, Object], None]:
        """The server ends the watch after `seconds`, so a longer silence is a dead connection."""
        params = {
            **selection.params,
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": since,
            "timeoutSeconds": str(seconds),
        }
        options: Object = {
            "headers": {"Accept": _METADATA if selection.is_partial else _JSON},
            "timeout": aiohttp.ClientTimeout(connect=self._timeout, sock_read=seconds * 1.25 + 1),
        }
        splitter = self._bodies.splitter(Lines, selection.identity_only)
        async with (
            self._open("GET", selection.path, params=params, **options) as response,
            aclosing(self._bodies.pieces(response.content, splitter)) as lines,
        ):
            on_open()
            async for line in lines:
                yield _event(_parse(line, selection))

    async def lines(
        self,
        method: str,
        path: str,
        *,
        params: Mapping[str, str] | None = None,
        body: Object | None = None,
        accept: str = "*/*",
        silence: float | None = None,
    ) -> AsyncGenerator[bytes, None]:
        """A reply of any length, line by line, for as long as it does not fall silent."""
        timeout = aiohttp.ClientTimeout(connect=self._timeout, sock_read=silence or self._timeout)
        options: Object = {
            "params": params,
            "body": body,
            "headers": {"Accept": accept},
            "timeout": timeout,
        }
        async with (
            self._open(method, path, **options) as response,
            aclosing(self._bodies.pieces(response.content, self._bodies.splitter(Lines))) as lines,
        ):
            async for line in lines:
                yield bytes(line)

    async def create(self, resource: Resource, obj: Object) -> Object:
        path = resource.collection_path(dig(obj, "metadata", "namespace", default=""))
        return await self.request("POST", path, body=obj)

    async def replace(self, resource: Resource, obj: Object, *, subresource: str = "") -> Object:
        path = f"{resource.path(Key.of(obj))}/{subresource}".rstrip("/")
        return await self.request("PUT", path, body=obj)

    async def apply(self, resource: Resource, obj: Object) -> Object:
        return await self.request(
            "PATCH",
            resource.path(Key.of(obj)),
            params={"force": "true"},
            body=obj,
            content_type="application/apply-patch+yaml",
        )

    async def patch(
        self,
        resource: Resource,
        key: Key,
        patch: Object,
        *,
        subresource: str = "",
        strategic: bool = False,
    ) -> Object:
        path = f"{resource.path(key)}/{subresource}".rstrip("/")
        content_type = f"application/{'strategic-' * strategic}merge-patch+json"
        return await self.request("PATCH", path, body=patch, content_type=content_type)

    async def json_patch(self, resource: Resource, key: Key, patch: Sequence[Object]) -> Object:
        content_type = "application/json-patch+json"
        return await self.request(
            "PATCH", resource.path(key), body=patch, content_type=content_type
        )

    async def delete(
        self, resource: Resource, key: Key, *, uid: str, version: str = "", grace: int | None = None
    ) -> None:
        """Delete that very object. It is no error if it has gone, or another has its name.

        With the `version` that the decision rests on, any change since is a conflict.
        """
        options = {
            "preconditions": {"uid": uid, "resourceVersion": version or None},
            "propagationPolicy": "Background",
            "gracePeriodSeconds": grace,
        }
        try:
            await self._drain("DELETE", resource.path(key), body=options)
        except ApiError as error:
            if error.code == HTTPStatus.CONFLICT:
                # Usually the UID did not match, but the code alone does not say so.
                live = await self.get(resource, key, metadata_only=True)
                is_there = live and live["metadata"]["uid"] == uid
                if live and is_there and (grace is not None or not is_deleting(live)):
                    raise
            elif error.code != HTTPStatus.NOT_FOUND:
                raise

    async def delete_object(self, resource: Resource, live: Object) -> None:
        await self.delete(resource, Key.of(live), uid=live["metadata"]["uid"])

    async def delete_unchanged(self, resource: Resource, live: Object) -> None:
        """For what could be wanted again before the request arrives."""
        uid, version = live["metadata"]["uid"], live["metadata"]["resourceVersion"]
        await self.delete(resource, Key.of(live), uid=uid, version=version)

    async def check(self, path: str) -> None:
        """Ask a health endpoint once, and raise unless it says yes."""
        await self._drain("GET", path, attempts=1)

    async def request(
        self,
        method: str,
        path: str,
        *,
        params: Mapping[str, str] | None = None,
        body: Object | Sequence[Object] | None = None,
        content_type: str = _JSON,
        accept: str = _JSON,
    ) -> Object:
        manager = {"fieldManager": FIELD_MANAGER} if method in ("POST", "PUT", "PATCH") else {}
        async with self._open(
            method,
            path,
            params={**manager, **(params or {})},
            body=body,
            headers={"Accept": accept, "Content-Type": content_type},
            timeout=aiohttp.ClientTimeout(total=self._timeout),
        ) as response:
            if "json" not in response.content_type:
                raise aiohttp.ContentTypeError(response.request_info, ())
            return await self._bodies.whole(response.content)

    async def _drain(self, method: str, path: str, **options: Any) -> None:
        timeout = aiohttp.ClientTimeout(total=self._timeout)
        async with self._open(method, path, timeout=timeout, **options) as response:
            while await response.content.readany():
                pass

    @asynccontextmanager
    async def _open(
        self,
        method: str,
        path: str,
        *,
        body: Object | Sequence[Object] | None = None,
        attempts: int = _ATTEMPTS,
        **options: Any,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        server = self.connection.server
        # A few compressed bytes can stand for any number.
        plain = {"Accept-Encoding": "identity"}
        options["headers"] = {**options.get("headers", {}), **self._identity, **plain}
        options |= {"auto_decompress": False, "read_bufsize": BUFFER}
        if body is not None:
            is_dry = "dryRun" in (options.get("params") or {})
            payload = aiohttp.BytesPayload if is_dry else FencedBody
            options["data"] = payload(json_for_go(body), content_type=_JSON)
        try:
            if self._session.closed:
                raise aiohttp.ClientConnectionError
            for attempts_left in reversed(range(attempts)):
                # A redirect would carry our credentials to wherever the server points.
                async with self._session.request(
                    method, server + path, allow_redirects=False, **options
                ) as response:
                    self._on_response(method, response.status)
                    if response.status < HTTPStatus.MULTIPLE_CHOICES:
                        yield response
                        return
                    if response.status == HTTPStatus.UNAUTHORIZED:
                        message = f"{server} refuses the token or certificate, as wrong or expired"
                        raise ApiError(response.status, "Unauthorized", message)
                    pause = pause_before_retry(response)
                    if pause is None or not attempts_left:
                        raise refusal_of(response.status, await self._bodies.status_of(response))
                await asyncio.sleep(pause)
        except (aiohttp.ClientError, TimeoutError) as error:
            if isinstance(error.__cause__, LeaseLost):
                raise error.__cause__ from None
            self._on_response(method, 0)
            raise Unreachable(f"cannot reach {server}: {cause_of(error)}") from error


def _parse(text: bytearray, selection: Selection) -> Object:
    return (replies.parse_identity if selection.identity_only else replies.parse)(text)


def _event(event: Object) -> tuple[str, Object]:
    if event["type"] == "ERROR":
        raise refusal_of(event["object"]["code"], event["object"])
    return event["type"], event["object"]
