"""Objects are plain dicts. These are their identities, and what is done with any of them."""

import base64
import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self
from urllib.parse import quote

from tenantry.kube.problems import NeedsChange

Object = dict[str, Any]

DNS_LABEL = re.compile("[a-z0-9]([-a-z0-9]*[a-z0-9])?")
DNS_NAME = re.compile(rf"{DNS_LABEL.pattern}(\.{DNS_LABEL.pattern})*")
# JSON allows these as they are, but a YAML parser refuses them or takes them for line breaks.
_NOT_YAML = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")


@dataclass(frozen=True, order=True, slots=True)
class Key:
    """Names an object within its kind. The namespace is empty for cluster-scoped ones."""

    namespace: str
    name: str

    @classmethod
    def of(cls, obj: Mapping[str, Any]) -> Self:
        return cls(obj["metadata"].get("namespace") or "", obj["metadata"]["name"])

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


@dataclass(frozen=True, slots=True)
class Resource:
    """One version of a kind, as an API server serves it."""

    api_version: str
    kind: str
    plural: str
    namespaced: bool = True

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    @property
    def qualified_name(self) -> str:
        """The name that kubectl accepts, which for a custom resource is also its CRD's name."""
        return f"{self.plural}.{self.group}" if self.group else self.plural

    def collection_path(self, namespace: str = "") -> str:
        root = f"/apis/{self.api_version}" if self.group else f"/api/{self.api_version}"
        scope = f"/namespaces/{_segment(namespace)}" if namespace and self.namespaced else ""
        return f"{root}{scope}/{self.plural}"

    def path(self, key: Key) -> str:
        return f"{self.collection_path(key.namespace)}/{_segment(key.name)}"

    def new(self, key: Key, *, metadata: Object | None = None, **fields: Any) -> Object:
        scope = {"namespace": key.namespace} if self.namespaced else {}
        return {
            "apiVersion": self.api_version,
            "kind": self.kind,
            "metadata": {"name": key.name, **scope, **(metadata or {})},
            **fields,
        }


def _segment(name: str) -> str:
    if name in ("", ".", "..") or "/" in name:
        raise NeedsChange("InvalidName", f"{name!r} is not a valid name")
    return quote(name, safe=":")


def dig(obj: Any, *path: str, default: Any = None) -> Any:
    """The value at `path`, or `default` where any step is absent or null."""
    for step in path:
        obj = obj.get(step) if isinstance(obj, Mapping) else None
    return default if obj is None else obj


def is_deleting(obj: Object) -> bool:
    return bool(obj["metadata"].get("deletionTimestamp"))


def in_namespace(obj: Object, namespace: str) -> Object:
    """Unless it names its own."""
    return {**obj, "metadata": {"namespace": namespace, **obj["metadata"]}}


def digest(value: Any) -> str:
    """A short hash of JSON data that does not depend on the order of keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:20]


def json_for_go(value: Any) -> bytes:
    """Go's programs read JSON with a YAML parser, which knows no escaped surrogate pairs."""
    text = _NOT_YAML.sub(_escaped, json.dumps(value, ensure_ascii=False))
    return text.encode(errors="replace") + b"\n"


def go_json(value: Any) -> str:
    """Byte for byte as Go's `json.Marshal`, for hashes that a Go program has made too."""
    text = json.dumps(value, separators=(",", ":"), ensure_ascii=False)
    return re.sub("[<>&\u2028\u2029]", _escaped, text)


def _escaped(character: re.Match[str]) -> str:
    return f"\\u{ord(character[0]):04x}"


def encode_data(data: Mapping[str, bytes]) -> dict[str, str]:
    return {name: base64.b64encode(value).decode() for name, value in data.items()}


def secret_data(secret: Object) -> dict[str, bytes]:
    return {name: base64.b64decode(v) for name, v in dig(secret, "data", default={}).items()}


def only(fields: Object, *names: str) -> Object:
    return {name: fields[name] for name in names if fields.get(name) is not None}


def json_pointer(*path: str | int) -> str:
    return "".join("/" + str(step).replace("~", "~0").replace("/", "~1") for step in path)
