"""What Helm prints, sorted into objects, hooks and CRDs, each in Helm's order."""

import json
import re
import secrets
from dataclasses import replace
from typing import Any

from tenantry.kube import yaml
from tenantry.kube.objects import Object, dig
from tenantry.render.documents import objects_in
from tenantry.render.request import Rendered

# Helm drops a document whose hook it does not know, so `crd-install` passes under this name.
CRD_INSTALL = "tenantry.dev/helm2-hook"
_TESTS = {"test", "test-success", "test-failure"}
_LONGEST_STEM = 58
_HEADER = re.compile(rb"^---\n# Source: (.*)\n", re.MULTILINE)
_IN_CRDS = re.compile("[^/]+/(charts/[^/]+/)*crds/")


def from_stream(output: bytes) -> Rendered:
    return _sort(_parts(output))


def from_record(output: bytes) -> Rendered:
    record = json.loads(output)
    manifests = _parts(record.get("manifest", "").encode())
    hooks = [(hook["path"], hook["manifest"].encode()) for hook in record.get("hooks") or []]
    rendered = _sort([*manifests, *hooks])
    if rendered.crds:  # Helm 2's are no part of the release, so an uninstall must not find them.
        own = [(name, text) for name, text in manifests if not _sort([(name, text)]).crds]
        record["manifest"] = "".join(f"---\n# Source: {n}\n{text.decode()}" for n, text in own)
    return replace(rendered, record=record)


def mark_as_released(obj: Object, release: str, namespace: str) -> None:
    """Helm adds these as it applies an object, so they are not in its manifest."""
    metadata = obj["metadata"]
    metadata["labels"] = metadata.get("labels", {}) | {"app.kubernetes.io/managed-by": "Helm"}
    metadata["annotations"] = metadata.get("annotations", {}) | {
        "meta.helm.sh/release-name": release,
        "meta.helm.sh/release-namespace": namespace,
    }


def _parts(output: bytes) -> list[tuple[str, bytes]]:
    first, *rest = _HEADER.split(output)
    names = [name.decode(errors="replace") for name in rest[::2]]
    parts = list(zip(names, rest[1::2], strict=True))
    return [("helm's output", first), *parts] if first.strip() else parts


def _named(document: Any) -> Any:
    """As the server would, for a hook with `generateName`. Only what has a name can be applied."""
    stem = dig(document, "metadata", "generateName")
    if isinstance(stem, str) and stem and not document["metadata"].get("name"):
        document["metadata"]["name"] = stem[:_LONGEST_STEM] + secrets.token_hex(3)[:5]
    return document


def _sort(parts: list[tuple[str, bytes]]) -> Rendered:
    rendered, allowance = Rendered(objects=[]), yaml.Allowance()
    for name, text in parts:
        documents = yaml.load_all(text, source=name, allowance=allowance)
        for obj in objects_in([*map(_named, documents)], source=name):
            annotations = obj["metadata"].get("annotations", {})
            if annotations.pop(CRD_INSTALL, None) or _IN_CRDS.match(name):
                rendered.crds.append(obj)
            elif "helm.sh/hook" not in annotations:
                rendered.objects.append(obj)
            elif {e.strip().lower() for e in str(annotations["helm.sh/hook"]).split(",")} - _TESTS:
                rendered.hooks.append(obj)
    return rendered
