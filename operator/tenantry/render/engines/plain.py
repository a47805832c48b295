"""The `yaml` engine: a folder's files as they are."""

import asyncio
from pathlib import Path

from tenantry.kube import yaml
from tenantry.kube.objects import Object
from tenantry.render.documents import check_size, folder_in, manifests_in, objects_in
from tenantry.render.request import Rendered, Request


async def render(request: Request) -> Rendered:
    return Rendered(objects=await asyncio.to_thread(read, request.source, request.directory))


def read(source: Path, directory: str) -> list[Object]:
    files = manifests_in(source, folder_in(source, directory))
    check_size(files, f"the text of the manifests in directory {directory!r}")
    objects, allowance = [], yaml.Allowance()
    for file in files:
        name = str(file.relative_to(source.resolve()))
        documents = yaml.load_file(file.read_bytes(), source=name, allowance=allowance)
        objects += objects_in(documents, source=name)
    return objects
