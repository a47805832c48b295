"""The `yaml` engine: a folder's files as they are."""

import asyncio
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from tenantry.kube import yaml
from tenantry.kube.objects import Object
from tenantry.kube.problems import NeedsChange
from tenantry.programs.tools import MAX_OUTPUT
from tenantry.render.documents import folder_in, manifests_in, objects_in
from tenantry.render.request import Rendered, Request

_SUFFIXES = (".yaml", ".yml", ".json")


async def render(request: Request) -> Rendered:
    return Rendered(objects=await asyncio.to_thread(read, request.source, request.directory))


def read(source: Path, directory: str) -> list[Object]:
    files = manifests_in(source, folder_in(source, directory), _SUFFIXES)
    if sum(file.stat().st_size for file in files) > MAX_OUTPUT:
        message = f"directory {directory!r} holds more than {MAX_OUTPUT >> 20} MiB of manifests"
        raise NeedsChange("LimitExceeded", message)
    objects = []
    for file in files:
        name = str(file.relative_to(source.resolve()))
        objects += objects_in(_documents(file.read_bytes(), name), source=name)
    return objects


def _documents(content: bytes, name: str) -> list[Any]:
    if name.endswith(".json"):
        # Not all JSON is YAML. What is not JSON is left to the parser that can name the line.
        with suppress(ValueError, RecursionError):
            return [json.loads(content)]
    return yaml.load_all(content, source=name)
