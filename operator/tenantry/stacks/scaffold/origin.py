"""The templates that `init` is given: their files, their engine, and how a stack names them."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path, PurePosixPath

from tenantry.kube import yaml
from tenantry.kube.objects import Object
from tenantry.kube.problems import NeedsChange
from tenantry.render import limits
from tenantry.render.documents import MANIFEST_SUFFIXES, check_size, files_in, folder_in, has_suffix
from tenantry.render.engines import helm_files, kustomize_guard, plain
from tenantry.render.engines.helm_files import ChartTree, Files
from tenantry.render.engines.registry import is_helm
from tenantry.render.sources.sources import Sources
from tenantry.render.transport.spec import Credentials

TEMPLATE_SUFFIXES = (*MANIFEST_SUFFIXES, ".j2", ".tpl")
# Not any `{{`: plain manifests hold other programs' templates, such as alerts.
_JINJA = re.compile(rb"\{\{[^}]*(?<![\w.$])(spec|metadata)\b|\{%-? *(if|for|set|include|import)\b")
_HELM_2 = re.compile(rb"\.Capabilities\.TillerVersion|helm\.sh/hook\W*:.*\bcrd-install\b")
_COMMENT = re.compile(rb"(?s:\{\{-? ?/\*.*?\*/ ?-?\}\})|^ *#[^{\n]*$", re.MULTILINE)
_IN_TEMPLATES = re.compile("(charts/[^/]+/)*templates/")


@dataclass(frozen=True)
class Origin:
    root: Path
    directory: str
    engine: str
    name: str
    """Of the folder or the repository."""
    remote: Object | None = None
    """As a configuration's `source`."""

    @classmethod
    def of(
        cls, root: Path, directory: str, engine: str | None, remote: Object | None = None
    ) -> "Origin":
        root = root.resolve()
        folder = folder_in(root, directory)
        engine = engine or _detect(folder)
        name = folder.name
        if remote and "git" in remote and folder == root:
            name = re.split("[/:]", remote["git"]["url"].rstrip("/"))[-1].removesuffix(".git")
        origin = cls(root, directory, engine, name, remote)
        if not any(has_suffix(file, TEMPLATE_SUFFIXES) for file in origin.files):
            raise NeedsChange("InvalidSource", f"{name} holds no chart, template or manifest")
        if is_helm(engine) and "Chart.yaml" not in origin.files:
            raise NeedsChange("InvalidSource", f"{name} has no Chart.yaml")
        if engine == "kustomize" and kustomize_guard.kustomizations_in(folder):
            kustomize_guard.check_base(root, folder)
        elif engine == "yaml":
            plain.read(root, directory)
        return origin

    @cached_property
    def files(self) -> Files:
        """Those in the directory."""
        return read_files(folder_in(self.root, self.directory), self.engine)

    def map_in(self, name: str) -> Object:
        found = yaml.load_file(self.files.get(name, b""), source=name)
        if found and not isinstance(found[0], dict | None):
            raise NeedsChange("InvalidSource", f"{name} does not hold a map")
        return (found[0] or {}) if found else {}


async def fetch(source: Object, credentials: Credentials, cache: Path) -> tuple[Path, Object]:
    """With the source pinned unless it says what to follow: the rights are for this version."""
    sources = Sources(cache)
    pinned = await sources.pin(source, credentials)
    if "git" in source:
        source = {**source, "git": {"ref": pinned.digest, **source["git"]}}
    else:
        version = pinned.spec["chart"]["version"]
        source = {**source, "chart": {"version": version, **source["chart"]}}
    return await sources.open(pinned, credentials), source


def read_files(root: Path, engine: str) -> Files:
    """No hidden files, which hold editors' state and secrets. A kustomization may name one."""
    paths = _paths(root, b"")
    if engine == "kustomize":
        kustomizations = [path for path in paths.values() if path.name in kustomize_guard.NAMES]
        check_size(kustomizations, f"the text of the kustomizations in {root}")
        paths = _paths(root, b"".join(map(Path.read_bytes, kustomizations)))
    elif engine == "yaml":
        paths = {name: path for name, path in paths.items() if has_suffix(name)}
    elif is_helm(engine) and ".helmignore" in paths:
        patterns = paths[".helmignore"].read_text("utf-8-sig", errors="replace")
        paths = {name: path for name, path in paths.items() if not _is_ignored(name, patterns)}
    check_size(paths.values(), str(root), limits.MAX_UNPACKED)
    return {name: path.read_bytes() for name, path in paths.items()}


def unpacked(chart: Files) -> Files:
    """With each subchart as a folder."""

    def walk(tree: ChartTree, prefix: str) -> Iterator[tuple[str, bytes]]:
        yield from ((prefix + name, content) for name, content in tree.files.items())
        for number, subchart in enumerate(tree.subcharts):
            yield from walk(subchart, f"{prefix}charts/{subchart.name}-{number}/")

    return dict(walk(helm_files.parse(chart, ""), ""))


def templates_in(chart: Files) -> Files:
    """Of an `unpacked` chart, without their comments."""
    return {n: _COMMENT.sub(b"", text) for n, text in chart.items() if _IN_TEMPLATES.match(n)}


def _detect(root: Path) -> str:
    if (root / "Chart.yaml").is_file():
        return "helm2" if _needs_helm_2(read_files(root, "helm")) else "helm"
    if kustomize_guard.kustomizations_in(root):
        return "kustomize"
    files = read_files(root, "jinja2")
    for name in files:
        if name.lower() in ("chart.yaml", "chart.yml") and (root / "templates").is_dir():
            raise NeedsChange("InvalidSource", f"Helm reads {name} only under the name Chart.yaml")
        if PurePosixPath(name).name in ("Chart.yaml", *kustomize_guard.NAMES):
            message = f"{name} is not at the top of the folder: set --directory, or --engine"
            raise NeedsChange("InvalidSource", message)
    manifests = (text for name, text in files.items() if has_suffix(name))
    has_j2 = any(has_suffix(name, (".j2",)) for name in files)
    is_jinja = has_j2 or any(map(_JINJA.search, manifests))
    return "jinja2" if is_jinja else "yaml"


def _needs_helm_2(chart: Files) -> bool:
    """Many charts serve both, and keep their `crd-install` hooks beside a `crds/`."""
    metadata = yaml.load_file(chart.get("Chart.yaml", b""), source="Chart.yaml")
    if any(isinstance(m, dict) and m.get("apiVersion", "v1") != "v1" for m in metadata):
        return False
    files = unpacked(chart)
    if any(re.match("(charts/[^/]+/)*crds/", name) for name in files):
        return False
    return any(map(_HELM_2.search, templates_in(files).values()))


def _paths(root: Path, named: bytes) -> dict[str, Path]:
    def is_hidden(name: str) -> bool:
        is_named = name != ".git" and os.fsencode(name) in named
        return name.startswith(".") and name != ".helmignore" and not is_named

    return {path.relative_to(root).as_posix(): path for path in files_in(root, root, is_hidden)}


def _is_ignored(name: str, helmignore: str) -> bool:
    """Only the plain patterns. The file is kept, so that Helm itself applies the rest."""
    patterns = [line.strip() for line in helmignore.splitlines()]
    if name == ".helmignore" or any(pattern.startswith("!") for pattern in patterns):
        return False
    parts = name.split("/")
    return any(
        fnmatchcase(part, pattern.removesuffix("/"))
        for pattern in patterns
        for part in (parts[:-1] if pattern.endswith("/") else parts)
    )
