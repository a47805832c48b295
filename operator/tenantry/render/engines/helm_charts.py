"""Charts made ready for Helm, once each. A source is shared, so any change goes to a copy."""

import asyncio
import os
import shutil
import tempfile
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from tenantry.kube import clock
from tenantry.kube.problems import NeedsChange, Problem, Transient
from tenantry.programs.tools import ToolFailed, find_tool, run_tool
from tenantry.render.documents import folder_in
from tenantry.render.engines import helm_files
from tenantry.render.engines.helm_environment import network_environment
from tenantry.render.engines.helm_files import ChartTree, Files
from tenantry.render.helm_home import private_environment
from tenantry.render.redaction import without_logins

_BUILD_TIMEOUT = 180
_FAILURE_KEPT = 5


@dataclass(frozen=True, kw_only=True)
class Chart:
    folder: Path
    without_templates: Path | None
    """Only if the chart or a subchart has `crds/`."""
    copies: tuple[Path, ...]
    """To be removed with the chart."""


@dataclass
class _Entry:
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    chart: Chart | None = None
    failure: Problem | None = None
    failed_at: float = 0


class Charts:
    def __init__(self) -> None:
        self._entries: defaultdict[tuple[Path, str, bool], _Entry] = defaultdict(_Entry)

    async def get(self, source: Path, directory: str, *, helm2: bool) -> Chart:
        entry = self._entries[source, directory, helm2]
        async with entry.lock:
            if entry.chart:
                return entry.chart
            # Or a hundred instances would each wait in turn for a repository that is down.
            if entry.failure and clock.monotonic() - entry.failed_at < _FAILURE_KEPT:
                raise entry.failure.with_traceback(None)
            await self._forget([key for key in self._entries if not key[0].exists()])
            try:
                entry.chart = await _prepare(source.resolve(), directory, helm2=helm2)
            except Problem as failure:
                entry.failure, entry.failed_at = failure, clock.monotonic()
                raise
            return entry.chart

    async def close(self) -> None:
        await self._forget(list(self._entries))

    async def _forget(self, keys: list[tuple[Path, str, bool]]) -> None:
        for chart in [self._entries.pop(key).chart for key in keys]:
            for copy in chart.copies if chart else ():
                await asyncio.to_thread(shutil.rmtree, copy, ignore_errors=True)


async def _prepare(source: Path, directory: str, *, helm2: bool) -> Chart:
    folder = folder_in(source, directory)
    files, tree = await asyncio.to_thread(_load, source, folder)
    changed = helm2 or bool(tree.missing())
    if tree.missing():
        with tempfile.TemporaryDirectory(prefix="tenantry-helm-") as scratch:
            built = await _build(source, folder, Path(scratch).resolve(), ())
            files, tree = await asyncio.to_thread(_load, built, built)
    if helm2:
        files = await asyncio.to_thread(helm_files.for_modern_helm, files)
    bare = None
    if tree.has_crds():
        bare = await _copy(await asyncio.to_thread(helm_files.without_templates, files))
    copy = await _copy(files) if changed else None
    copies = tuple(path for path in (copy, bare) if path)
    return Chart(folder=copy or folder, without_templates=bare, copies=copies)


async def _copy(files: Files) -> Path:
    folder = Path(tempfile.mkdtemp(prefix="tenantry-chart-"))
    await asyncio.to_thread(helm_files.write, folder, files)
    return folder


def _load(source: Path, folder: Path) -> tuple[Files, ChartTree]:
    where = "".join(f"{part}/" for part in folder.relative_to(source).parts)
    if not (folder / "Chart.yaml").is_file():
        raise NeedsChange("InvalidChart", f"the source has no {where}Chart.yaml")
    files = helm_files.read(source, folder)
    return files, helm_files.parse(files, where)


async def _build(source: Path, folder: Path, scratch: Path, above: tuple[Path, ...]) -> Path:
    """Copies the chart to the same place under `scratch`, so that `file://` paths still hold."""
    files, tree = await asyncio.to_thread(_load, source, folder.resolve())
    if folder.resolve() in above:
        raise NeedsChange("InvalidChart", f"chart {tree.name} depends on itself")
    copy = scratch / "source" / folder.relative_to(source)
    await asyncio.to_thread(helm_files.write, copy, files)
    if not tree.missing():
        return copy
    remote = set()
    for entry in tree.dependencies:
        repository = str(entry.get("repository") or "")
        subject = f"dependency {entry['name']} of chart {tree.name}"
        if repository.startswith("file://"):
            path = repository.removeprefix("file://")
            inside = os.path.normpath(folder.relative_to(source) / path)
            if inside.startswith("/") or inside.split("/")[0] == "..":
                raise NeedsChange("InvalidChart", f"{subject} is outside the source")
            folder_in(source, inside)
            await _build(source, source / inside, scratch, (*above, folder.resolve()))
        elif repository.startswith(("https://", "http://", "oci://")):
            remote.add(repository)
        elif repository or entry in tree.missing():
            message = f"{subject} needs a repository: an https://, oci:// or file:// address"
            raise NeedsChange("InvalidChart", message)
    await _fetch(copy, tree.name, sorted(remote), Path(tempfile.mkdtemp(dir=scratch)))
    return copy


async def _fetch(chart: Path, name: str, remote: list[str], home: Path) -> None:
    helm = await find_tool("helm")
    env = private_environment(home) | network_environment()
    # With a Chart.lock, Helm uses only repositories that it has been told about.
    indexed = [address for address in remote if not address.startswith("oci://")]
    commands = [["repo", "add", "--", f"r{n}", address] for n, address in enumerate(indexed)]
    commands.append(["dependency", "build", "--skip-refresh", "--", str(chart)])
    try:
        for command in commands:
            await run_tool([helm, *command], env=env, cwd=home, timeout=_BUILD_TIMEOUT)
    except (ToolFailed, NeedsChange) as failure:
        # With a network in play, even a time-out may pass.
        may_pass = remote and "out of sync" not in failure.message
        message = (
            f"cannot build the dependencies of chart {name}: {without_logins(failure.message)}"
        )
        raise (Transient if may_pass else NeedsChange)("DependencyFailed", message) from None
