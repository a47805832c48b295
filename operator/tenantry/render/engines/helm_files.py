"""A chart in memory, with its subcharts, be they folders or archives."""

import io
import re
import tarfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from tenantry.kube import yaml
from tenantry.kube.objects import Object
from tenantry.kube.problems import NeedsChange
from tenantry.render import limits
from tenantry.render.documents import check_size, files_in
from tenantry.render.engines.helm_output import CRD_INSTALL
from tenantry.render.transport.archive import open_archive
from tenantry.render.transport.deadline import Deadline
from tenantry.render.transport.streams import ByteLimit

Files = dict[str, bytes]

_MAX_DEPTH = 10
_ARCHIVE = re.compile(r"(charts/[^/]+/)*charts/[^/_.][^/]*\.tgz")
_TEMPLATE = re.compile("(charts/[^/]+/)*templates/")
_SCHEMA = re.compile(r"(charts/[^/]+/)*values\.schema\.json")
_CRD_INSTALL = re.compile(rb"""helm\.sh/hook(?=["']?\s*:[^\n]*\bcrd-install\b)""")


@dataclass(frozen=True)
class ChartTree:
    name: str
    dependencies: list[Object]
    files: Files
    """Its own, without its subcharts'."""
    subcharts: list["ChartTree"]

    def missing(self) -> list[Object]:
        present = {subchart.name for subchart in self.subcharts}
        return [entry for entry in self.dependencies if entry["name"] not in present]

    def has_crds(self) -> bool:
        own = any(name.startswith("crds/") for name in self.files)
        return own or any(subchart.has_crds() for subchart in self.subcharts)


def read(source: Path, folder: Path) -> Files:
    paths = files_in(source, folder)
    check_size(paths, "the chart", limits.MAX_CHART)
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def write(folder: Path, files: Files) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def parse(files: Files, where: str) -> ChartTree:
    """`where` leads the file names in errors."""
    return _parse(files, where, _Unpacker(), 0)


def _parse(files: Files, where: str, unpacker: "_Unpacker", depth: int) -> ChartTree:
    _check_depth(depth)
    own: Files = {}
    below: dict[str, Files] = {}
    for name, content in files.items():
        match name.split("/", 2):
            case ["charts", archive] if _ARCHIVE.fullmatch(name):
                below[archive] = unpacker.unpack(content, where + name)
            case ["charts", folder, rest]:
                below.setdefault(folder, {})[rest] = content
            case _:
                own[name] = content
    subcharts = [
        _parse(inner, f"{where}charts/{name}/", unpacker, depth + 1)
        for name, inner in below.items()
        if "Chart.yaml" in inner and not name.startswith(("_", "."))
    ]
    return ChartTree(*_metadata(own, where, unpacker.allowance), own, subcharts)


def _metadata(files: Files, where: str, allowance: yaml.Allowance) -> tuple[str, list[Object]]:
    metadata: Object = {}
    for name in ("Chart.yaml", "requirements.yaml"):
        content = files.get(name, b"")
        for document in yaml.load_all(content, source=where + name, allowance=allowance):
            metadata |= document if isinstance(document, dict) else {}
    dependencies = metadata.get("dependencies") or []
    if not isinstance(dependencies, list) or not all(isinstance(e, dict) for e in dependencies):
        raise NeedsChange("InvalidChart", f"{where}Chart.yaml: dependencies is not a list of maps")
    names = [entry.get("name") for entry in (metadata, *dependencies)]
    for given in (*names, *(entry["alias"] for entry in dependencies if entry.get("alias"))):
        # They become parts of the paths in Helm's output.
        if not isinstance(given, str) or given in ("", ".", "..") or "/" in given:
            message = f"{where}Chart.yaml: the chart and each dependency need a plain name"
            raise NeedsChange("InvalidChart", message)
    return metadata["name"], dependencies


def for_modern_helm(files: Files) -> Files:
    """A Helm 2 chart without its notes, which often read `TillerVersion`, and with its CRDs."""

    def modernised(name: str, content: bytes) -> bytes | None:
        if not _TEMPLATE.match(name):
            return content
        is_notes = name.endswith("/NOTES.txt")
        return None if is_notes else _CRD_INSTALL.sub(CRD_INSTALL.encode(), content)

    return _edited(files, modernised, _Unpacker(), 0)


def without_templates(files: Files) -> Files:
    """Nor schemas: Helm creates a chart's CRDs before it looks at either."""

    def kept(name: str, content: bytes) -> bytes | None:
        return None if _TEMPLATE.match(name) or _SCHEMA.fullmatch(name) else content

    return _edited(files, kept, _Unpacker(), 0)


def _edited(
    files: Files, edit: Callable[[str, bytes], bytes | None], unpacker: "_Unpacker", depth: int
) -> Files:
    _check_depth(depth)
    changed = {}
    for name, content in files.items():
        if _ARCHIVE.fullmatch(name):
            inner = _edited(unpacker.unpack(content, name), edit, unpacker, depth + 1)
            changed[name] = _pack(inner)
        elif (new := edit(name, content)) is not None:
            changed[name] = new
    return changed


def _check_depth(depth: int) -> None:
    if depth > _MAX_DEPTH:
        raise NeedsChange("LimitExceeded", f"subcharts are nested more than {_MAX_DEPTH} deep")


class _Unpacker:
    """The limits hold for all the subcharts of a chart together, since all are kept in memory."""

    def __init__(self) -> None:
        self.allowance = yaml.Allowance()
        self._budget = ByteLimit(
            "the content of the chart's archives", limits.MAX_CHART, Deadline()
        )
        self._members = 0

    def unpack(self, archive: bytes, name: str) -> Files:
        files = {}
        with open_archive(io.BytesIO(archive), self._budget, name) as members:
            for member in members:
                self._budget.expect(member.size)
                self._members += 1
                if self._members > limits.MAX_FILES:
                    raise limits.too_many_files("the content of the chart's archives")
                parts = PurePosixPath(member.name).parts
                if ".." in parts:
                    raise NeedsChange("InvalidChart", f"{name} holds a path outside its folder")
                if member.isfile() and parts[1:]:
                    files["/".join(parts[1:])] = members.content(member).read()
        return files


def _pack(files: Files) -> bytes:
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz", compresslevel=1) as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(f"chart/{name}")
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return archive.getvalue()
