"""Follows what a kustomization names before kustomize does, which has no switch for this.

It downloads any URL that stands where a file may, clones repositories, and takes bases from
anywhere on the disk.
"""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from tenantry.kube import yaml
from tenantry.kube.objects import Object
from tenantry.kube.problems import NeedsChange
from tenantry.render.documents import documents_from
from tenantry.render.redaction import without_logins

_MAX_DEPTH = 64
NAMES = ("kustomization.yaml", "kustomization.yml", "Kustomization")
_REMOTE = re.compile(r"[a-z][a-z0-9+.-]*:[/:]|[\w.-]+@[^/:]+[/:]|github\.com[/:]", re.IGNORECASE)
_MAY_BE_A_MAP = re.compile(r"{|:\s")
_BASES = ("resources", "bases", "components")
_PLUGINS = ("generators", "transformers", "validators")
_HELM = ("helmCharts", "helmGlobals", "helmChartInflationGenerator")
_NO_CHARTS = "Helm charts are not inflated here: use the helm engine"
_GENERATORS = ("configMapGenerator", "secretGenerator")
_WITH_PATH = ("patches", "patchesJson6902", "replacements", "openapi")


def kustomizations_in(folder: Path) -> list[Path]:
    found = [folder / name for name in NAMES if (folder / name).exists()]
    # Or the folder would pass for one of plain files, and the kustomization be ignored.
    for file in () if found else folder.glob("[kK]*"):
        if file.is_file() and file.name.lower() in map(str.lower, NAMES):
            raise _refusal(file.name, "kustomize reads it only under the name kustomization.yaml")
    return found


def is_component(folder: Path) -> bool:
    """For a folder that has passed `check_base`."""
    files = kustomizations_in(folder)
    documents = [d for file in files for d in yaml.load_file(file.read_bytes(), source=file.name)]
    return any("Component" in _texts(document, "kind") for document in documents)


def check_base(source: Path, folder: Path) -> None:
    _Guard(source).folder(folder, None)


def check_given(kustomization: Object) -> None:
    """The one in the configuration has no folder, so it may name no file at all."""
    _Guard(None).kustomization(kustomization, Path(), "engine.kustomize.kustomization")


class _Guard:
    def __init__(self, source: Path | None) -> None:
        self._source = source
        self._seen: set[tuple[Path, Path | None]] = set()
        self._depth = 0
        self._allowance = yaml.Allowance()

    def folder(self, folder: Path, plugins_of: Path | None) -> None:
        """With `plugins_of`, its resources configure that other folder's transformers."""
        if (folder, plugins_of) in self._seen:
            return
        self._seen.add((folder, plugins_of))
        if self._depth > _MAX_DEPTH:
            raise _refusal(self._name(folder), f"bases are nested more than {_MAX_DEPTH} deep")
        self._depth += 1
        for file in kustomizations_in(folder):
            where = self._name(file)
            for document in self._read(self._follow(file.name, folder, where), _check_marks):
                if plugins_of:
                    self._plugin_list(document, folder, plugins_of, where)
                else:
                    self.kustomization(document, folder, where)
        self._depth -= 1

    def kustomization(self, document: Any, folder: Path, where: str) -> None:
        if any(_values(document, *_HELM)):
            raise _refusal(where, _NO_CHARTS)
        for entry in _texts(document, *_BASES):
            if (path := self._follow(entry, folder, where)).is_dir():
                self.folder(path, None)
            else:  # Kustomize would expand its aliases without limit, and explain a typo badly.
                self._read(path)
        for entry in _texts(document, *_PLUGINS):
            # Kustomize takes it for inline if it can, also where we cannot.
            if _MAY_BE_A_MAP.search(entry) and not _REMOTE.match(entry):
                _check_plugin_text(entry.encode(), where)
                if not _inline(entry):
                    raise _refusal(where, "an inline generator or transformer has no kind")
            self._plugins(inline := _inline(entry), folder, where)
            if not inline or os.path.lexists(folder / entry):
                self._plugins_at(self._follow(entry, folder, where), folder)
        for entry in _files_of_kustomization(document):
            self._follow(entry, folder, where)

    def _plugin_list(self, document: Any, folder: Path, user: Path, where: str) -> None:
        # A patch could turn a path that was checked into an address.
        allowed = {"apiversion", "kind", "metadata", "resources"}
        if isinstance(document, dict) and {key.casefold() for key in document} - allowed:
            raise _refusal(where, "a folder of transformers may list only resources")
        for entry in _texts(document, "resources"):
            self._plugins_at(self._follow(entry, folder, where), user)

    def _plugins_at(self, path: Path, user: Path) -> None:
        if path.is_dir():
            self.folder(path, user)
        else:
            self._plugins(self._read(path, _check_plugin_text), user, self._name(path))

    def _plugins(self, documents: list[Any], folder: Path, where: str) -> None:
        for document in documents:
            kinds = list(_texts(document, "kind"))
            if list(_texts(document, "apiVersion")) != ["builtin"] or "items" in document:
                raise _refusal(where, "plugins are not run: only `apiVersion: builtin` is allowed")
            if "HelmChartInflationGenerator" in kinds:
                raise _refusal(where, _NO_CHARTS)
            for entry in _files_of_plugin(document):
                self._follow(entry, folder, where)

    def _follow(self, entry: str, folder: Path, where: str) -> Path:
        if _REMOTE.match(entry):
            address = without_logins(entry.partition("?")[0])
            raise _refusal(where, f"{address} is remote: copy it into the source")
        if not self._source:
            raise _refusal(where, f"{entry} is a file: name it in the source's kustomization")
        try:
            # Like kustomize, settle `..` first and links afterwards.
            path = Path(os.path.normpath(folder / entry)).resolve()
            if not path.is_relative_to(self._source):
                raise _refusal(where, f"{entry} is outside the source")
            if path.exists():
                return path
        except (OSError, RuntimeError, ValueError):
            pass
        raise _refusal(where, f"{entry[:200]} is not in the source")

    def _read(self, file: Path, check: Callable[[bytes, str], None] | None = None) -> list[Any]:
        if not file.is_file():
            return []
        with file.open("rb") as content:
            documents = documents_from(content, self._name(file), self._allowance)
        if check:
            check(file.read_bytes(), self._name(file))
        return documents

    def _name(self, path: Path) -> str:
        return os.path.relpath(path, self._source)


def _check_marks(content: bytes, where: str) -> None:
    """We skip such a mark, and kustomize may skip all that follows it."""
    if b"\n\xef\xbb\xbf" in content:
        raise _refusal(where, "it has a byte order mark in its middle")


def _check_plugin_text(content: bytes, where: str) -> None:
    """Kustomize has two YAML libraries, which disagree about merges."""
    _check_marks(content, where)
    one, other = (yaml.load_all(content, source=where, own_keys_win=win) for win in (False, True))
    if one != other:
        raise _refusal(where, "`<<` sets a key again that stands before it: put `<<` first")


def _files_of_kustomization(document: Any) -> Iterator[str]:
    yield from _texts(document, "crds", "configurations")
    yield from (e for e in _texts(document, "patchesStrategicMerge") if not _inline(e))
    for entry in _values(document, *_WITH_PATH):
        # A patch without a path is inline. Old kustomizations list bare paths.
        yield from [entry] if isinstance(entry, str) else _texts(entry, "path")
    for generator in _values(document, *_GENERATORS):
        yield from _files_of_generator(generator)


def _files_of_plugin(document: Any) -> Iterator[str]:
    yield from _texts(document, "path", "targetFilePath")
    yield from (entry for entry in _texts(document, "paths") if not _inline(entry))
    for replacement in _values(document, "replacements"):
        yield from _texts(replacement, "path")
    yield from _files_of_generator(document)


def _files_of_generator(generator: Any) -> Iterator[str]:
    yield from _texts(generator, "envs", "env")
    yield from (entry.split("=", 1)[-1] for entry in _texts(generator, "files"))


def _values(document: Any, *fields: str) -> Iterator[Any]:
    """Of these fields, lists flattened. Go matches a field's name in any case."""
    wanted = {field.casefold() for field in fields}
    for key, value in document.items() if isinstance(document, dict) else ():
        if key.casefold() in wanted:
            yield from value if isinstance(value, list) else [value]


def _texts(document: Any, *fields: str) -> Iterator[str]:
    return (value for value in _values(document, *fields) if isinstance(value, str) and value)


def _inline(entry: str) -> list[Any]:
    """The objects, where an entry is YAML and not a path."""
    try:
        documents = [] if _REMOTE.match(entry) else yaml.load_all(entry, source="")
    except NeedsChange:
        return []
    return documents if all(isinstance(d, dict) and "kind" in d for d in documents) else []


def _refusal(where: str, why: str) -> NeedsChange:
    return NeedsChange("InvalidKustomization", f"{where}: {why}")
