"""Renders the templates in one directory of a source."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from tenantry.kube import yaml
from tenantry.kube.objects import Object
from tenantry.kube.problems import NeedsChange
from tenantry.render.documents import files_in, folder_in, manifests_in, objects_in
from tenantry.render.jinja import Templates
from tenantry.render.variables import variables_of


class _Files(Mapping[str, str]):
    """A source's files by their path within it. Each is read when a template first needs it."""

    def __init__(self, root: Path, linked: list[Path]) -> None:
        """`linked` adds files that are reached through links to folders."""
        paths = [Path(folder, name) for folder, _, names in os.walk(root) for name in names]
        self._root = root
        self._names = {path.relative_to(root).as_posix() for path in paths + linked}

    def __getitem__(self, name: str) -> str:
        if name not in self._names:
            raise KeyError(name)
        path = Path(os.path.realpath(self._root / name))
        if not path.is_relative_to(self._root) or not path.is_file():
            raise NeedsChange("RenderFailed", f"{name} does not lead to a file in the source")
        try:
            return path.read_text("utf-8-sig")
        except UnicodeDecodeError:
            raise NeedsChange(
                "RenderFailed", f"{name} is not UTF-8 text: save it as UTF-8"
            ) from None

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


class TemplateFolder:
    def __init__(self, source: Path, directory: str, *, max_output: int) -> None:
        root = source.resolve()
        folder = folder_in(root, directory)
        within = folder.relative_to(root)
        files = _Files(root, files_in(root, folder))
        self._templates = Templates(files, directory=within.as_posix(), max_output=max_output)
        rendered = manifests_in(root, folder, (".j2", ".yaml", ".yml"), hiding="._")
        self._names = sorted(file.relative_to(root).as_posix() for file in rendered)

    def render(self, instance: Object) -> Iterator[Object]:
        values = variables_of(instance)
        allowance = yaml.Allowance()
        for name in self._names:
            for obj in objects_in(self._templates.render(name, values), source=name):
                # The parser has seen each value as one scalar, whatever is in it.
                allowance.admit(obj, source=name)
                yield obj
