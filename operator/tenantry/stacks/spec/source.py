"""Reads what a configuration's source names beside it: a ConfigMap, or a Secret's credentials."""

import base64
import re
from collections.abc import Awaitable, Callable

from tenantry.api.stackconfiguration import Source
from tenantry.kube.kinds import CONFIG_MAPS, SECRETS
from tenantry.kube.objects import Key, Object, Resource, dig, encode_data, secret_data
from tenantry.kube.problems import NeedsChange, NotYet, Transient
from tenantry.render.transport.spec import Credentials

CONTINUED_IN = "tenantry.dev/continued-in"
_RECHECK_SECONDS = 2

Get = Callable[[Resource, Key], Awaitable[Object | None]]
"""From the cluster or, in a command, from the files that it was given."""


async def read_credentials(get: Get, namespace: str, name: str | None) -> Credentials:
    if not name:
        return {}
    if (secret := await get(SECRETS, Key(namespace, name))) is None:
        raise Transient("SourceUnavailable", f"Secret {namespace}/{name} does not exist")
    return secret_data(secret)


async def read_source(get: Get, namespace: str, source: Source) -> tuple[Object, Credentials]:
    """As `Sources.pin` takes it."""
    if source.config_map is None:
        return source.wire(), await read_credentials(get, namespace, source.secret_name)
    key = Key(namespace, source.config_map.name)
    if (config_map := await get(CONFIG_MAPS, key)) is None:
        raise NotYet("SourceUnavailable", f"ConfigMap {key} does not exist")
    return as_files(await _with_rest(get, key.namespace, config_map)), {}


async def _with_rest(get: Get, namespace: str, config_map: Object) -> Object:
    """`kubectl apply` takes only small objects, so an archive may go on in further ConfigMaps."""
    if not (names := dig(config_map, "metadata", "annotations", CONTINUED_IN)):
        return config_map
    pieces = {key: [text] for key, text in dig(config_map, "binaryData", default={}).items()}
    for name in names.split(","):
        part = await get(CONFIG_MAPS, where := Key(namespace, name.strip()))
        for key, found in pieces.items():
            # The key is named by the content, so parts of two archives are never joined.
            if (text := dig(part, "binaryData", key)) is None:
                message = f"ConfigMap {where} does not hold its part of {key}"
                raise NotYet("SourceUnavailable", message, retry_in=_RECHECK_SECONDS)
            found.append(text)
    whole = {key: b"".join(map(base64.b64decode, found)) for key, found in pieces.items()}
    return {**config_map, "binaryData": encode_data(whole)}


def as_files(config_map: Object) -> Object:
    """A key can hold no slash, so `__` stands for one: `templates___helpers.tpl`."""
    texts = dict(dig(config_map, "data", default={}))
    archives: dict[str, str] = {}
    for name, content in dig(config_map, "binaryData", default={}).items():
        if name.endswith((".tgz", ".tar.gz")) and not archives:
            archives["archive"] = content
            continue
        try:
            texts[name] = base64.b64decode(content).decode()
        except UnicodeDecodeError:
            message = f"{name} in ConfigMap {Key.of(config_map)} is neither UTF-8 nor its only .tgz"
            raise NeedsChange("InvalidSource", message) from None
    files = {re.sub("(?<=[^_])__", "/", name): text for name, text in texts.items()}
    return {"files": files, **archives}
