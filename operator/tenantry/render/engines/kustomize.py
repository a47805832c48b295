"""The `kustomize` engine: `kubectl kustomize` on an overlay that is made from the instance."""

import asyncio
import os
import re
import tempfile
from pathlib import Path

from tenantry.kube import yaml
from tenantry.kube.objects import Object, json_for_go
from tenantry.kube.problems import NeedsChange, Transient
from tenantry.programs.tools import ToolFailed, find_tool, run_tool
from tenantry.render.documents import folder_in, objects_in
from tenantry.render.engines import kustomize_guard, kustomize_overlay, plain
from tenantry.render.redaction import redacted
from tenantry.render.request import Rendered, Request

# Should an address get past the guard: there is no git to run, and nothing listens on port 0.
_NO_NETWORK = {"PATH": os.devnull} | dict.fromkeys(
    ("HTTP_PROXY", "HTTPS_PROXY"), "http://127.0.0.1:0"
)


async def render(request: Request) -> Rendered:
    kubectl = await find_tool("kubectl")
    options = kustomize_overlay.parse(request.options.get("kustomize"))
    with tempfile.TemporaryDirectory(prefix="tenantry-kustomize-") as scratch:
        home = Path(scratch).resolve()
        await asyncio.to_thread(_write_overlay, request, options, home)
        try:
            output = await run_tool(
                [kubectl, "kustomize", "--load-restrictor=LoadRestrictionsRootOnly", home],
                env={"HOME": str(home), "TMPDIR": str(home), **_NO_NETWORK},
                cwd=home,
            )
        except ToolFailed as failure:
            problem = Transient if failure.status < 0 else NeedsChange
            cause = _cause(failure, request.source.resolve(), home)
            cause = await redacted(cause, request, request.source)
            raise problem("RenderFailed", f"kustomize: {cause}") from None
    return Rendered(objects=await asyncio.to_thread(_objects, output, options))


def _write_overlay(request: Request, options: kustomize_overlay.Options, home: Path) -> None:
    folder = folder_in(request.source, request.directory)
    kustomize_guard.check_given(options.kustomization)
    field = "resources"
    if kustomize_guard.kustomizations_in(folder):
        kustomize_guard.check_base(request.source.resolve(), folder)
        field = "components" if kustomize_guard.is_component(folder) else field
        base = os.path.relpath(folder, home)  # kustomize takes no absolute path
    else:
        base = "base.yaml"
        objects = plain.read(request.source, request.directory)
        (home / base).write_bytes(b"---\n".join(map(json_for_go, objects)))
    kustomization, patches = kustomize_overlay.build(options, request.instance, {field: [base]})
    for name, document in {"kustomization.yaml": kustomization, **patches}.items():
        (home / name).write_bytes(json_for_go(document))


def _objects(output: bytes, options: kustomize_overlay.Options) -> list[Object]:
    source = "kustomize's output"
    objects = objects_in(yaml.load_all(output, source=source), source=source)
    kustomize_overlay.check_applied(options, objects)
    return objects


def _cause(failure: ToolFailed, source: Path, home: Path) -> str:
    """Without our folders, which mean nothing to the reader and differ with each render."""
    text = failure.stderr.partition("error: ")[2] or failure.message
    if panic := re.search("^panic: (.*)", failure.stderr, re.MULTILINE):
        text = panic[1]  # As for a name with a comma in it. The rest is Go's stack.
    # Each level of bases repeats that it was no file before it says what is wrong.
    text = text.rpartition("recursed accumulation of path ")[2]
    for path in (os.path.relpath(source, home), str(source), str(home)):
        text = text.replace(f"{path}/", "").replace(path, ".")
    return " ".join(text.split())[:800]
