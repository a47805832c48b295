"""The little that the server and the agent ask of an API server, in threads of their own.

The operator's client would double the memory of a process that runs for every API server and node.
"""

import http.client
import json
import logging
import random
import socket
import ssl
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any, Generic, NoReturn, TypeVar
from urllib.parse import urlencode, urlsplit

log = logging.getLogger(__name__)

Object = dict[str, Any]
T = TypeVar("T")

_TIMEOUT = 15
_WATCH_SECONDS = 60
_PAGE = 25


class ApiFailure(Exception):
    """The API server refused a request, or was not reached."""


@dataclass(frozen=True)
class Api:
    url: str
    tls: ssl.SSLContext
    server_name: str | None = None

    def request(self, method: str, path: str, body: Object | None = None) -> Object:
        with self._open(method, path, body, _TIMEOUT) as response:
            return dict(json.load(response))

    def events(self, path: str) -> Iterator[Object]:
        """The server ends a watch in time, so a longer silence is a dead connection."""
        with self._open("GET", path, None, _WATCH_SECONDS + _TIMEOUT) as response:
            yield from map(json.loads, response)

    @contextmanager
    def _open(
        self, method: str, path: str, body: Object | None, timeout: float
    ) -> Iterator[http.client.HTTPResponse]:
        url = urlsplit(self.url)
        host, port = url.hostname or "", url.port or 443
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Content-Type": kind, "User-Agent": "tenantry"}
        try:
            with closing(http.client.HTTPConnection(host, port)) as connection:
                plain = socket.create_connection((host, port), _TIMEOUT)
                name = self.server_name or host
                connection.sock = self.tls.wrap_socket(plain, server_hostname=name)
                connection.sock.settimeout(timeout)
                content = None if body is None else json.dumps(body)
                connection.request(method, url.path.rstrip("/") + path, content, headers)
                with connection.getresponse() as response:
                    if response.status >= HTTPStatus.MULTIPLE_CHOICES:
                        raise ApiFailure(f"{self.url} answers: {_refusal(response)}")
                    yield response
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise ApiFailure(f"cannot reach {self.url}: {error}") from None


@dataclass(frozen=True)
class Watch(Generic[T]):
    """Tells `on_change` of all the objects, by name, whenever what `trim` keeps of them changes."""

    connect: Callable[[], Api]
    path: str
    trim: Callable[[Object], T]
    on_change: Callable[[dict[str, T]], object]
    fields: str = ""
    longest_pause: float = 5

    def run(self) -> NoReturn:
        failures, said = 0, ""
        while True:
            try:
                known, version = self._list()
                self.on_change(dict(known))
                while version := self._follow(known, version):
                    failures, said = 0, ""
            except ApiFailure as failure:
                if said != str(failure):
                    said = str(failure)
                    log.warning("cannot watch %s: %s", self.path, said)
            failures = min(failures + 1, 10)
            time.sleep(min(0.1 * 2**failures, self.longest_pause) * random.uniform(0.5, 1))

    def _list(self) -> tuple[dict[str, T], str]:
        known: dict[str, T] = {}
        token = ""
        while True:
            query = urlencode({"fieldSelector": self.fields, "limit": _PAGE, "continue": token})
            page = self.connect().request("GET", f"{self.path}?{query}")
            known |= {obj["metadata"]["name"]: self.trim(obj) for obj in page["items"]}
            if not (token := page["metadata"].get("continue")):
                return known, page["metadata"]["resourceVersion"]

    def _follow(self, known: dict[str, T], version: str) -> str:
        """The version to go on from, or nothing if it takes a new list."""
        query = {
            "fieldSelector": self.fields,
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": version,
            "timeoutSeconds": _WATCH_SECONDS,
        }
        started = time.monotonic()
        for event in self.connect().events(f"{self.path}?{urlencode(query)}"):
            if event["type"] == "ERROR":
                return ""
            metadata = event["object"]["metadata"]
            version, name = metadata["resourceVersion"], metadata.get("name")
            if event["type"] == "DELETED":
                known.pop(name, None)
            elif event["type"] == "BOOKMARK" or known.get(name) == self.trim(event["object"]):
                continue
            else:
                known[name] = self.trim(event["object"])
            self.on_change(dict(known))
        # One that ends early was ended by a restart, and etcd may have been restored since.
        return version if time.monotonic() - started > _WATCH_SECONDS * 0.9 else ""


def _refusal(response: http.client.HTTPResponse) -> str:
    try:
        return str(json.loads(response.read(2**16))["message"])
    except (ValueError, KeyError, TypeError):
        return f"{response.status} {response.reason}"
