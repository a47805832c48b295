"""The checks that every engine makes: on the folder that it reads, and on what comes out."""

from collections.abc import Callable, Iterable
from pathlib import Path, PurePosixPath
from typing import IO, Any

from tenantry.kube import yaml
from tenantry.kube.objects import Object
from tenantry.kube.problems import NeedsChange
from tenantry.render import limits

MANIFEST_SUFFIXES = (".yaml", ".yml", ".json")


def folder_in(source: Path, directory: str) -> Path:
    """The real path of `directory`. A leading slash means the source's root."""
    relative = PurePosixPath(directory.lstrip("/"))
    outside = NeedsChange("InvalidDirectory", f"directory {directory!r} is outside the source")
    if ".." in relative.parts:
        raise outside
    try:
        root = source.resolve()
        folder = (root / relative).resolve()
        if not folder.is_relative_to(root):
            raise outside
        if folder.is_dir():
            return folder
    except (OSError, RuntimeError, ValueError):  # too long a name, a loop of links, a NUL
        pass
    raise NeedsChange("InvalidDirectory", f"the source has no directory {directory!r}")


def has_suffix(name: str, suffixes: tuple[str, ...] = MANIFEST_SUFFIXES) -> bool:
    return name.lower().endswith(suffixes)


def files_in(
    source: Path, folder: Path, skipping: Callable[[str], bool] = lambda name: name == ".git"
) -> list[Path]:
    """Every file under `folder`, sorted. Links are followed as long as they stay in the source."""
    root = source.resolve()
    files, found = [], 0
    pending: list[tuple[Path, tuple[Path, ...]]] = [(folder, ())]
    while pending:
        path, above = pending.pop()
        if not path.exists():  # a link to nothing
            continue
        real = path.resolve()
        if not real.is_relative_to(root) or real in above:
            where = "in a circle" if real in above else "outside the source"
            raise NeedsChange("InvalidSource", f"{path.relative_to(root)} is a link {where}")
        if real.is_dir():
            children = [child for child in path.iterdir() if not skipping(child.name)]
            # A few links to folders can make a small source endless.
            if (found := found + len(children)) > limits.MAX_FILES:
                raise limits.too_many_files("the source, with its links followed,")
            pending += [(child, (*above, real)) for child in children]
        elif real.is_file():
            files.append(path)
    return sorted(files)


def manifests_in(
    source: Path, folder: Path, suffixes: tuple[str, ...] = MANIFEST_SUFFIXES, *, hiding: str = "."
) -> list[Path]:
    """Without names that start with a character of `hiding`, such as a repository's `.github/`."""
    visible = files_in(source, folder, lambda name: name[0] in hiding)
    chosen = [file for file in visible if has_suffix(file.name, suffixes)]
    # Rendering nothing prunes everything, which a missing or misnamed file must not bring about.
    if not any(folder.iterdir()):
        message = (
            f"the directory {str(folder.relative_to(source.resolve()))!r} is empty, as a git"
            " submodule is; to render nothing, put a hidden file into it"
        )
        raise NeedsChange("InvalidDirectory", message)
    if visible and not chosen:
        stray = visible[0].relative_to(source.resolve())
        message = f"no file beside {stray} ends in {' or '.join(suffixes)}, so none would be read"
        raise NeedsChange("InvalidDirectory", message)
    return chosen


def check_size(files: Iterable[Path], what: str, limit: int = limits.MAX_MANIFESTS) -> None:
    if sum(file.stat().st_size for file in files) > limit:
        raise limits.too_large(what, limit, "LimitExceeded")


def documents_from(file: IO[bytes], name: str, allowance: yaml.Allowance) -> list[Any]:
    if len(content := file.read(limits.MAX_MANIFESTS + 1)) > limits.MAX_MANIFESTS:
        raise limits.too_large(name, limits.MAX_MANIFESTS, "LimitExceeded")
    return yaml.load_file(content, source=name, allowance=allowance)


def objects_in(documents: list[Any], *, source: str) -> list[Object]:
    """With lists flattened. An error names `source` and never quotes a value."""
    objects = []
    pending = documents[::-1]
    while pending:
        document = pending.pop()
        if document is None:
            continue
        if isinstance(document, dict) and _is_list(document):
            items = document.get("items") or []
            if not isinstance(items, list):
                raise NeedsChange("InvalidObject", f"{source}: a List's items are not objects")
            pending.extend(reversed(items))
        elif fault := _fault(document):
            raise NeedsChange("InvalidObject", f"{source}: {fault}")
        else:
            objects.append(document)
    return objects


def _is_list(document: Object) -> bool:
    kind = document.get("kind")
    if kind == "List":
        return True
    # A ConfigMapList has no name. A custom kind such as AllowList has one.
    metadata = document.get("metadata")
    named = isinstance(metadata, dict) and "name" in metadata
    return isinstance(kind, str) and kind.endswith("List") and "items" in document and not named


def _fault(document: Any) -> str | None:
    if not isinstance(document, dict):
        return "a document is not a map, so it is no Kubernetes object"
    if not _is_text(kind := document.get("kind")):
        return "an object needs a string as its kind"
    metadata = document.get("metadata")
    if not isinstance(metadata, dict) or not _is_text(metadata.get("name")):
        return f"a {kind} needs a string as its metadata.name"
    subject = f"{kind} {metadata['name']}"
    if not _is_text(document.get("apiVersion")):
        return f"{subject} needs a string as its apiVersion"
    if not isinstance(metadata.get("namespace"), str | None):
        return f"{subject}: metadata.namespace is not a string"
    for field in ("labels", "annotations"):
        if not isinstance(metadata.get(field), dict | None):
            return f"{subject}: metadata.{field} is not a map"
    # Templates often leave `annotations:` empty, and no caller should have to expect None.
    for field in ("namespace", "labels", "annotations"):
        if metadata.get(field) is None:
            metadata.pop(field, None)
    return None


def _is_text(value: Any) -> bool:
    return isinstance(value, str) and bool(value)
