"""What `helm template` gives, sorted into objects, hooks and CRDs, each in Helm's order."""

import re
from collections.abc import Iterable
from pathlib import Path

from tenantry.kube import yaml
from tenantry.render.documents import check_size, objects_in
from tenantry.render.request import Rendered

# Helm drops a document whose hook it does not know, so `crd-install` passes under this name.
CRD_INSTALL = "tenantry.dev/helm2-hook"
_TESTS = {"test", "test-success", "test-failure"}
_HEADER = re.compile(rb"^---\n# Source: (.*)\n", re.MULTILINE)
_IN_CRDS = re.compile("[^/]+/(charts/[^/]+/)*crds/")


def from_stream(output: bytes) -> Rendered:
    return _sort(_parts(output))


def prepare_folder(folder: Path, crd_files: Iterable[str]) -> None:
    """Where two subcharts have a CRD file of one name, Helm appends to one it never created."""
    for name in crd_files:
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()


def from_folder(folder: Path, log: bytes) -> Rendered:
    """The log has a line for each document, and so the order that the files have lost."""
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    check_size(files, "helm's output")
    left = {file: iter(_parts(file.read_bytes())) for file in files}
    parts = []
    for line in log.decode(errors="replace").splitlines():
        if (file := Path(line.removeprefix("wrote "))) in left and (part := next(left[file], None)):
            parts.append(part)
    return _sort([*parts, *(part for rest in left.values() for part in rest)])


def _parts(output: bytes) -> list[tuple[str, bytes]]:
    first, *rest = _HEADER.split(output)
    names = [name.decode(errors="replace") for name in rest[::2]]
    parts = list(zip(names, rest[1::2], strict=True))
    return [("helm's output", first), *parts] if first.strip() else parts


def _sort(parts: list[tuple[str, bytes]]) -> Rendered:
    rendered, allowance = Rendered(objects=[]), yaml.Allowance()
    for name, text in parts:
        for obj in objects_in(yaml.load_all(text, source=name, allowance=allowance), source=name):
            annotations = obj["metadata"].get("annotations", {})
            if annotations.pop(CRD_INSTALL, None) or _IN_CRDS.match(name):
                rendered.crds.append(obj)
            elif "helm.sh/hook" not in annotations:
                rendered.objects.append(obj)
            elif {e.strip().lower() for e in str(annotations["helm.sh/hook"]).split(",")} - _TESTS:
                rendered.hooks.append(obj)
    return rendered
