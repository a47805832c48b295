"""System programs that run to their end, and fail in one line.

Unlike those of `run_tool` they are trusted, and get our environment, and no limits.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from tenantry.kube.problems import Transient


async def run(*argv: str | Path, what: str = "", log: Path | None = None) -> str:
    """Returns standard output. With `log`, both streams go there, where they can be followed."""
    if log:
        log.parent.mkdir(parents=True, exist_ok=True)
        with log.open("ab") as file:
            status, output, _ = await _finish(argv, file.fileno())
        errors = log.read_text(errors="replace")
    else:
        status, output, errors = await _finish(argv, asyncio.subprocess.PIPE)
    if status:
        cause = (errors.strip().splitlines() or [f"exit status {status}"])[-1]
        where = f"; see {log}" if log else ""
        raise Transient("CommandFailed", f"{what or Path(argv[0]).name} failed: {cause}{where}")
    return output


async def _finish(argv: tuple[str | Path, ...], output: int) -> tuple[int, str, str]:
    child = await asyncio.create_subprocess_exec(
        *argv, stdin=asyncio.subprocess.DEVNULL, stdout=output, stderr=output
    )
    try:
        out, errors = ((text or b"").decode(errors="replace") for text in await child.communicate())
    finally:
        with suppress(ProcessLookupError):
            child.kill()
        status = await child.wait()
    return status, out, errors


async def ip(*commands: str, launcher: Sequence[str] = ()) -> None:
    for command in commands:
        await run(*launcher, "ip", *command.split(), what=f"ip {command}")
