"""Where an API server is and who we are to it: from the user's kubeconfig, a pod, or a Secret."""

import base64
import os
import re
import ssl
import tempfile
import time
from asyncio import sslproto
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import aiohttp

from tenantry.kube import yaml
from tenantry.kube.lean_client import import_leanly
from tenantry.kube.objects import Object
from tenantry.kube.problems import NeedsChange

_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_TOKEN_REFRESH_SECONDS = 60
_NO_ENTRY = re.compile(r".*Expected object with name (.*) in .*/(context|cluster)s list")
_INLINE_FIELDS = {
    "cluster": {"server", "certificate-authority-data", "tls-server-name", "extensions"},
    "user": {"client-certificate-data", "client-key-data", "token", "extensions"},
}

# asyncio fills 256 KiB for each TLS connection, and every watch is one. A TLS record has 16 KiB.
sslproto.SSLProtocol.max_size = 32 * 1024

Authorization = Callable[[], Awaitable[str | None]]


@dataclass(frozen=True, kw_only=True)
class Connection:
    server: str
    tls: ssl.SSLContext
    authorization: Authorization | None = field(default=None, repr=False)
    server_name: str | None = None
    proxy: str | None = None
    namespace: str = "default"

    def open_session(self, *middlewares: aiohttp.ClientMiddlewareType) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=self.tls, limit=0),
            headers={"User-Agent": _user_agent()},
            proxy=self.proxy,
            middlewares=[*middlewares, self._sign],
        )

    async def _sign(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        request.server_hostname = self.server_name
        if self.authorization and (header := await self.authorization()):
            request.headers["Authorization"] = header
        return await send(request)


@cache
def _user_agent() -> str:
    return f"tenantry/{version('tenantry')}"


async def from_environment(kubeconfig: str | None = None, context: str | None = None) -> Connection:
    """Look where kubectl does: the given file, `KUBECONFIG`, `~/.kube/config`, then the pod."""
    paths = kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config"
    found = any(Path(path).expanduser().is_file() for path in paths.split(os.pathsep))
    if not found and (kubeconfig or "KUBERNETES_SERVICE_HOST" not in os.environ):
        advice = "" if kubeconfig else ": set KUBECONFIG, or run through `tenantry dev exec --`"
        raise NeedsChange("NoKubeconfig", f"no kubeconfig at {paths}{advice}")
    try:
        return await _load(paths if found else None, context)
    except Exception as error:  # The loader lets any error from a malformed file through.
        # A YAML error's own text quotes the file, which holds keys.
        cause = getattr(error, "problem", None) or _NO_ENTRY.sub(r"it has no \2 \1", str(error))
        source = f"the kubeconfig {paths}" if found else "the pod's service account"
        raise NeedsChange("BadKubeconfig", f"cannot use {source}: {cause}") from None


async def _load(paths: str | None, context: str | None) -> Connection:
    import_leanly()
    from kubernetes_asyncio import client, config

    found: Any = client.Configuration()
    loader: Any = None
    if paths:
        loader = await config.load_kube_config(paths, context, found, persist_config=False)
        namespace = loader.current_context["context"].get("namespace")
    else:
        config.load_incluster_config(found)
        namespace = _POD_NAMESPACE.read_text().strip()
    loaded_at = time.monotonic()

    async def authorization() -> str | None:
        nonlocal loaded_at
        if time.monotonic() - loaded_at > _TOKEN_REFRESH_SECONDS:
            loaded_at = time.monotonic()
            if loader:
                await loader.load_and_set(found)
            else:
                found.refresh_api_key_hook(found)
        return str(found.api_key["BearerToken"]).strip()

    tls = ssl.create_default_context(cafile=found.ssl_ca_cert)
    if found.cert_file:
        tls.load_cert_chain(found.cert_file, found.key_file)
    if not found.verify_ssl:
        tls.check_hostname = False
        tls.verify_mode = ssl.CERT_NONE
    return Connection(
        server=found.host,
        tls=tls,
        authorization=authorization if found.api_key else None,
        server_name=found.tls_server_name,
        proxy=found.proxy,
        namespace=namespace or "default",
    )


def current_entries(kubeconfig: bytes, *, source: str) -> tuple[Object, Object]:
    """The cluster and the user of a kubeconfig's current context."""
    document = yaml.load(kubeconfig, source=source)

    def entry(section: str, name: str) -> Object:
        return dict({e["name"]: e[section] for e in document[f"{section}s"]}[name])

    try:
        context = entry("context", document["current-context"])
        return entry("cluster", context["cluster"]), entry("user", context["user"])
    except (KeyError, TypeError, ValueError):
        raise NeedsChange("BadKubeconfig", f"{source} has no usable current context") from None


def from_inline(kubeconfig: bytes, *, source: str) -> Connection:
    """For a kubeconfig that we do not trust: it may run no program and name no file."""
    cluster, user = current_entries(kubeconfig, source=source)
    for section, entry in (("cluster", cluster), ("user", user)):
        if refused := sorted(entry.keys() - _INLINE_FIELDS[section]):
            message = f"{source} may hold only inline data, but its {section} sets {refused[0]}"
            raise NeedsChange("BadKubeconfig", message)
    if not str(cluster.get("server")).startswith("https://"):
        raise NeedsChange("BadKubeconfig", f"{source} must name an https:// server")

    async def authorization() -> str:
        return f"Bearer {user['token']}"

    try:
        tls = _inline_tls(cluster, user)
    except (KeyError, TypeError, ValueError, ssl.SSLError):
        raise NeedsChange("BadKubeconfig", f"{source} has a broken certificate or key") from None
    return Connection(
        server=cluster["server"].rstrip("/"),
        tls=tls,
        authorization=authorization if "token" in user else None,
        server_name=cluster.get("tls-server-name"),
    )


def _inline_tls(cluster: Object, user: Object) -> ssl.SSLContext:
    authority = base64.b64decode(cluster.get("certificate-authority-data", "")).decode()
    tls = ssl.create_default_context(cadata=authority or None)
    if "client-certificate-data" in user:
        # The ssl module reads a client's key only from a file.
        with tempfile.NamedTemporaryFile(buffering=0) as file:
            for name in ("client-certificate-data", "client-key-data"):
                file.write(base64.b64decode(user[name]) + b"\n")
            tls.load_cert_chain(file.name, password="")
    return tls
