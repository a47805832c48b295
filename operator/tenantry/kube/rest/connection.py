"""Where an API server is and who we are to it: from the user's kubeconfig, a pod, or a Secret."""

import asyncio
import os
import ssl
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cache, partial
from http import HTTPStatus
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import quote

import aiohttp
from aiohttp.abc import AbstractStreamWriter
from yarl import URL

from tenantry.kube.objects import Object, encode_data, json_for_go
from tenantry.kube.problems import NeedsChange, Unreachable
from tenantry.kube.rest import fence
from tenantry.kube.rest import kubeconfig as kubeconfigs
from tenantry.kube.rest.credentials import Credentials, authorization, credentials_of
from tenantry.kube.rest.kubeconfig import Entries
from tenantry.kube.rest.tls import KEY_PAIR, present, shrink_buffer, tls_context

_POD_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_INLINE_FIELDS = {
    "cluster": {"server", "certificate-authority-data", "tls-server-name", "extensions"},
    "user": {*KEY_PAIR, "token", "extensions"},
}

Headers = tuple[tuple[str, str], ...]


class NoCredentials(aiohttp.ClientConnectionError):
    """They could not be renewed. Like a lost connection, that is worth another try."""


class _Connector(aiohttp.TCPConnector):
    async def connect(
        self, req: aiohttp.ClientRequest, *args: Any, **kwargs: Any
    ) -> aiohttp.connector.Connection:
        """aiohttp calls this for each try of each request."""
        connection = await super().connect(req, *args, **kwargs)
        shrink_buffer(connection.transport)
        try:
            if _is_write(req):
                fence.check()
        except fence.LeaseLost:
            connection.release()
            raise
        return connection


@dataclass(frozen=True, kw_only=True)
class Connection:
    server: str
    tls: ssl.SSLContext
    credentials: Credentials | None = field(default=None, repr=False)
    server_name: str | None = None
    proxy: str | None = field(default=None, repr=False)
    namespace: str = "default"
    impersonation: Headers = ()
    cluster: Object = field(default_factory=dict, repr=False)
    """As a kubeconfig has it."""
    renews_certificate: bool = False
    _presented: Object = field(default_factory=dict, repr=False)

    def open_session(self, *middlewares: aiohttp.ClientMiddlewareType) -> aiohttp.ClientSession:
        plain = {"Accept-Encoding": "identity"} if "disable-compression" in self.cluster else {}
        return aiohttp.ClientSession(
            # A connection that is kept would go on with the certificate that it began with.
            connector=_Connector(ssl=self.tls, limit=0, force_close=self.renews_certificate),
            headers={"User-Agent": _user_agent(), **plain},
            proxy=self.proxy,
            middlewares=[*middlewares, self._sign],
        )

    async def open_stream(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        """For a request that aiohttp cannot make. It needs `identity_headers`, taken before."""
        server = URL(self.server)
        first = URL(self.proxy) if self.proxy else server
        reader, writer = await asyncio.open_connection(first.host, first.port)
        with ExitStack() as on_failure:
            on_failure.callback(writer.close)
            if self.proxy:
                if first.scheme == "https":
                    await writer.start_tls(self.tls, server_hostname=first.host)
                await _connect_through(first, server, reader, writer)
            if server.scheme == "https":
                await writer.start_tls(self.tls, server_hostname=self.server_name or server.host)
            on_failure.pop_all()
        return reader, writer

    async def identity_headers(self) -> Headers:
        return self._headers(await self._user())

    def check_can_impersonate(self, user: str) -> None:
        """A request is made as one user, so this one's rights would not limit the other's."""
        if self.impersonation:
            own = self.impersonation[0][1]
            message = f"cannot act as {user}, since the kubeconfig's `as` already acts as {own}"
            raise NeedsChange("BadKubeconfig", message)

    async def kubeconfig_as(self, user: str, group: str | None = None) -> bytes:
        """For a program that is to reach the same server, with no plugin or file of ours."""
        self.check_can_impersonate(user)
        try:
            entry = {**await self._user(), "as": user, **({"as-groups": [group]} if group else {})}
        except NoCredentials as error:
            raise Unreachable(f"cannot reach {self.server}: {error}") from None
        cluster = {**self.cluster, **({"proxy-url": self.proxy} if self.proxy else {})}
        document = {
            "current-context": "own",
            "contexts": [{"name": "own", "context": {"cluster": "own", "user": "own"}}],
            "clusters": [{"name": "own", "cluster": cluster}],
            "users": [{"name": "own", "user": entry}],
        }
        return json_for_go({"apiVersion": "v1", "kind": "Config", **document})

    async def _user(self) -> Object:
        try:
            user = await self.credentials.current() if self.credentials else {}
            if self.renews_certificate and user != self._presented:
                present(self.tls, user)
                self._presented.clear()
                self._presented.update(user)
        except (ValueError, OSError, NeedsChange) as error:
            raise NoCredentials(f"the kubeconfig gives no credentials any more: {error}") from None
        return user

    def _headers(self, user: Object) -> Headers:
        proof = authorization(user)
        return (("Authorization", proof), *self.impersonation) if proof else self.impersonation

    async def _sign(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        request.server_hostname = self.server_name
        headers = self._headers(user := await self._user())
        for name, _ in headers:  # A middleware may send one request twice.
            request.headers.popall(name, None)
        request.headers.extend(headers)
        response = await send(request)
        if response.status == HTTPStatus.UNAUTHORIZED and self.credentials:
            self.credentials.note_refused(user)
        return response


@cache
def _user_agent() -> str:
    return f"tenantry/{version('tenantry')}"


async def _connect_through(
    proxy: URL, server: URL, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    address = f"{server.host_subcomponent}:{server.port}"
    lines = [f"CONNECT {address} HTTP/1.1", f"Host: {address}"]
    if proxy.user:
        proof = authorization({"username": proxy.user, "password": proxy.password or ""})
        lines.append(f"Proxy-Authorization: {proof}")
    writer.write("\r\n".join([*lines, "", ""]).encode())
    if (await reader.readuntil(b"\r\n\r\n")).split()[1:2] != [b"200"]:
        raise ConnectionRefusedError("the proxy refuses the connection")


async def from_environment(kubeconfig: str | None = None, context: str | None = None) -> Connection:
    """Look where kubectl does: the given file, `KUBECONFIG`, `~/.kube/config`, then the pod."""
    given = kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config"
    paths = [
        Path(p).expanduser() for p in ([given] if kubeconfig else given.split(os.pathsep)) if p
    ]
    found = [path for path in paths if path.exists()]
    if not found and (kubeconfig or context or "KUBERNETES_SERVICE_HOST" not in os.environ):
        advice = "" if kubeconfig else ": set KUBECONFIG, or run through `tenantry dev exec --`"
        raise NeedsChange("NoKubeconfig", f"no kubeconfig at {given}{advice}")
    load = partial(kubeconfigs.from_files, found, context) if found else _of_the_pod
    try:
        entries = load()
        server = kubeconfigs.server_of(entries.cluster)
        # As with kubectl, no secret travels in the clear.
        credentials = credentials_of(load, entries) if server.scheme == "https" else None
        user = await credentials.current() if credentials else {}
        return Connection(
            server=str(server).rstrip("/"),
            tls=tls_context(entries.cluster, user),
            credentials=credentials,
            server_name=entries.cluster.get("tls-server-name"),
            # In a pod, the environment's proxy is the way to sources outside the cluster.
            proxy=kubeconfigs.proxy_of(entries.cluster, server) if found else None,
            namespace=entries.namespace,
            impersonation=_impersonation(entries.user),
            cluster=entries.cluster,
            renews_certificate=KEY_PAIR[0] in user and KEY_PAIR[0] not in entries.user,
        )
    except (ValueError, OSError, NeedsChange) as error:
        source = f"the kubeconfig {given}" if found else "the pod's service account"
        raise NeedsChange("BadKubeconfig", f"cannot use {source}: {error}") from None


def _of_the_pod() -> Entries:
    from kubernetes_asyncio import client
    from kubernetes_asyncio.config import ConfigException, incluster_config

    found, token, authority = (
        client.Configuration(),
        _POD_ACCOUNT / "token",
        _POD_ACCOUNT / "ca.crt",
    )
    try:
        incluster_config.InClusterConfigLoader(str(token), str(authority)).load_and_set(found)
    except ConfigException as error:
        raise ValueError(str(error)) from None
    trust = encode_data({"certificate-authority-data": authority.read_bytes()})
    return Entries(
        cluster={"server": found.host, **trust},
        user={"tokenFile": str(token)},
        namespace=(_POD_ACCOUNT / "namespace").read_text().strip(),
    )


def _impersonation(user: Object) -> Headers:
    fields = [("User", user["as"])] if "as" in user else []
    fields += [("Uid", user["as-uid"])] if "as-uid" in user else []
    fields += [("Group", g) for g in kubeconfigs.strings(user.get("as-groups"), "as-groups")]
    for key, values in user.get("as-user-extra", {}).items():
        name = f"Extra-{quote(key, safe='')}"
        fields += [(name, v) for v in kubeconfigs.strings(values, f"as-user-extra {key}")]
    if not all(value.isprintable() for _, value in fields):
        raise ValueError("its as, as-uid, as-groups or as-user-extra has a control character")
    return tuple((f"Impersonate-{name}", value) for name, value in fields)


def current_entries(kubeconfig: bytes, *, source: str) -> tuple[Object, Object]:
    """The cluster and the user of a kubeconfig's current context."""
    try:
        document = kubeconfigs.document_in(kubeconfig, source=source)
        context = kubeconfigs.named(document, "context")[document["current-context"]]
        cluster, user = (kubeconfigs.named(document, s)[context[s]] for s in ("cluster", "user"))
    except (KeyError, TypeError, ValueError):
        raise NeedsChange("BadKubeconfig", f"{source} has no usable current context") from None
    return cluster, user


def redirected(kubeconfig: bytes, server: str, *, source: str) -> bytes:
    """Its current context, by another address. The certificate is checked for the same name."""
    original = from_inline(kubeconfig, source=source)
    document = kubeconfigs.document_in(kubeconfig, source=source)
    context = kubeconfigs.named(document, "context")[current := document["current-context"]]
    cluster, user = current_entries(kubeconfig, source=source)
    name = original.server_name or URL(original.server).host
    address = str(URL(server).with_path(URL(original.server).path)).rstrip("/")
    cluster = {**cluster, "server": address, "tls-server-name": name}
    document = {
        "current-context": current,
        "contexts": [{"name": current, "context": context}],
        "clusters": [{"name": context["cluster"], "cluster": cluster}],
        "users": [{"name": context["user"], "user": user}],
    }
    return json_for_go({"apiVersion": "v1", "kind": "Config", **document})


def from_inline(kubeconfig: bytes, *, source: str) -> Connection:
    """For a kubeconfig that we do not trust: it may run no program and name no file."""
    cluster, user = current_entries(kubeconfig, source=source)
    for section, entry in (("cluster", cluster), ("user", user)):
        if refused := sorted(entry.keys() - _INLINE_FIELDS[section]):
            message = f"{source} may hold only inline data, but its {section} sets {refused[0]}"
            raise NeedsChange("BadKubeconfig", message)
    if not str(cluster.get("server")).startswith("https://"):
        raise NeedsChange("BadKubeconfig", f"{source} must name an https:// server")
    try:
        cluster, user = kubeconfigs.checked(cluster, "cluster"), kubeconfigs.checked(user, "user")
        if not user.get("token", "").strip().isprintable():
            raise ValueError("its token has a control character")
        return Connection(
            server=str(kubeconfigs.server_of(cluster)).rstrip("/"),
            tls=tls_context(cluster, user),
            credentials=Credentials({"token": user.get("token")}),
            server_name=cluster.get("tls-server-name"),
        )
    except ValueError as error:
        raise NeedsChange("BadKubeconfig", f"{source} cannot be used: {error}") from None


def _is_write(request: aiohttp.ClientRequest) -> bool:
    return request.method not in ("GET", "HEAD", "CONNECT") and "dryRun" not in request.url.query


class FencedBody(aiohttp.BytesPayload):
    """A request leaves with its body, which can be a turn of the loop after it was connected."""

    async def write_with_length(
        self, writer: AbstractStreamWriter, content_length: int | None
    ) -> None:
        fence.check()
        await super().write_with_length(writer, content_length)
