"""An install strategy: the manifests that a version of KubeVirt writes into a ConfigMap."""

import base64
import gzip
import io
import zlib
from typing import Any

from yaml import ScalarEvent

from tenantry.kube import kinds, yaml
from tenantry.kube.objects import Key, Object, dig
from tenantry.kube.problems import NeedsChange
from tenantry.kubevirt.api import names
from tenantry.kubevirt.api.config import DeploymentConfig
from tenantry.render.documents import objects_in

_ENCODING = "kubevirt.io/install-strategy-cm-encoding"
_LARGEST = 32 * 2**20


def is_for(config_map: Object, config: DeploymentConfig) -> bool:
    notes = dig(config_map, "metadata", "annotations", default={})
    telling = [names.IDENTIFIER] if names.IDENTIFIER in notes else [names.VERSION, names.REGISTRY]
    return all(notes.get(name) == config.triple[name] for name in telling)


def parse_strategy(config_map: Object, *, source: str) -> list[Object]:
    """Takes a second or two, so call it off the loop."""
    known: dict[tuple[str, str | None, bool], Any] = {}

    def shared(event: ScalarEvent) -> Any:
        """The CRDs repeat the same keys and descriptions many times over."""
        if (written := (event.value, event.tag, event.implicit[0])) not in known:
            known[written] = yaml.scalar(event)
        return known[written]

    documents = yaml.load_all(_text_of(config_map, source), source=source, read_scalar=shared)
    manifests = {}
    for manifest in objects_in(documents, source=source):
        if (resource := names.BY_KIND.get(manifest["kind"])) is None:
            raise _unusable(source, f"it holds a {manifest['kind']}, which is new to this operator")
        # In a CRD's schema a null can mean something. Elsewhere it is how Go prints "unset".
        repaired = manifest if resource == kinds.CRDS else _without_nulls(manifest)
        # Some versions are wrong, and ConfigMaps are listed twice.
        manifests[resource, Key.of(manifest)] = {**repaired, "apiVersion": resource.api_version}
    # Installing what is left would prune the rest.
    for resource, name in ((kinds.DEPLOYMENTS, names.API), (kinds.DAEMON_SETS, names.HANDLER)):
        if not any((kind, key.name) == (resource, name) for kind, key in manifests):
            raise _unusable(source, f"it lacks the {resource.kind} {name}")
    return list(manifests.values())


def _text_of(config_map: Object, source: str) -> bytes:
    stored = str(dig(config_map, "data", "manifests", default="")).encode()
    if not dig(config_map, "metadata", "annotations", _ENCODING):
        return stored
    try:
        text = gzip.GzipFile(fileobj=io.BytesIO(base64.b64decode(stored))).read(_LARGEST + 1)
    except (ValueError, OSError, EOFError, zlib.error) as error:
        raise _unusable(source, f"it cannot be unpacked: {error}") from None
    if len(text) > _LARGEST:
        raise _unusable(source, f"it unpacks to more than {_LARGEST // 2**20} MiB")
    return text


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _without_nulls(item) for name, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value


def _unusable(source: str, cause: str) -> NeedsChange:
    return NeedsChange("BadStrategy", f"{source} is no usable install strategy: {cause}")
