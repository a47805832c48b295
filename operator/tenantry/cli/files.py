"""Manifests that are named on the command line."""

import sys
from pathlib import Path
from typing import Any

from tenantry.kube import yaml
from tenantry.kube.objects import Object
from tenantry.kube.problems import NeedsChange
from tenantry.render.documents import objects_in

MANIFEST_SUFFIXES = (".yaml", ".yml", ".json")


def objects_at(path: str) -> list[Object]:
    """A file, the files in a folder, or - for standard input."""
    if path != "-" and Path(path).is_dir():
        files = sorted(f for f in Path(path).iterdir() if f.suffix in MANIFEST_SUFFIXES)
        return [obj for file in files if file.is_file() for obj in objects_at(str(file))]
    return objects_in(read_documents(path), source=_title(path))


def read_documents(path: str) -> list[Any]:
    try:
        content = sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()
    except OSError as error:
        raise NeedsChange("Unreadable", f"cannot read {path}: {error.strerror}") from None
    return yaml.load_all(content, source=_title(path))


def in_namespace(obj: Object, namespace: str) -> Object:
    """Unless it names its own."""
    return {**obj, "metadata": {"namespace": namespace, **obj["metadata"]}}


def _title(path: str) -> str:
    return "standard input" if path == "-" else path
