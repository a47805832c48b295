"""Asks Helm which of a chart's versions a range means, so that it means the same here."""

import json
import re
import tempfile
from collections.abc import Iterable
from pathlib import Path

from tenantry.kube.objects import digest, json_for_go
from tenantry.programs.tools import ToolFailed, find_tool, run_tool
from tenantry.render.helm_home import private_environment
from tenantry.render.transport.spec import invalid

_NUMBER = "0|[1-9][0-9]{0,17}"
_LABELS = r"[0-9A-Za-z-]+(?:\.[0-9A-Za-z-]+)*"
EXACT = re.compile(rf"v?({_NUMBER})\.({_NUMBER})\.({_NUMBER})(?:-({_LABELS}))?(?:\+{_LABELS})?")
_ANSWERS_KEPT = 1024


class Ranges:
    """Remembers its answers, so that a poll which finds nothing new runs no program."""

    def __init__(self) -> None:
        self._answers: dict[str, str | None] = {}

    async def newest(self, wanted: str, versions: Iterable[str]) -> str | None:
        """An empty range means any release."""
        listed = list(versions)
        if not listed or (wanted in listed and EXACT.fullmatch(wanted)):
            return wanted if listed else None
        key = digest([wanted, listed])
        answer = self._answers.pop(key) if key in self._answers else await _ask(wanted, listed)
        self._answers[key] = answer
        if len(self._answers) > _ANSWERS_KEPT:
            del self._answers[next(iter(self._answers))]
        return answer


async def _ask(wanted: str, versions: list[str]) -> str | None:
    """In a repository that is only a cached index, and is never contacted."""
    entries = [{"name": "chart", "version": version} for version in versions]
    repositories = {"repositories": [{"name": "own", "url": "http://own.invalid"}]}
    with tempfile.TemporaryDirectory(prefix="tenantry-helm-") as scratch:
        home = Path(scratch)
        index = {"apiVersion": "v1", "entries": {"chart": entries}}
        (home / "own-index.yaml").write_bytes(json_for_go(index))
        (home / "repositories").write_bytes(json_for_go(repositories))
        flags = ["--repository-config=repositories", "--repository-cache=.", "--output=json"]
        argv = [
            str(await find_tool("helm")),
            "search",
            "repo",
            f"--version={wanted or '*'}",
            *flags,
        ]
        try:
            found = json.loads(await run_tool(argv, env=private_environment(home), cwd=home))
        except ToolFailed as failure:
            if "invalid version/constraint" not in failure.stderr:
                raise
            raise invalid(f"source.chart.version {wanted[:100]!r} is no version or range") from None
    return found[0]["version"] if found else None
