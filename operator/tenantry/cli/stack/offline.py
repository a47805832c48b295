"""Reads the files and prints a render. This needs no cluster, so it imports no client."""

from collections.abc import Iterator
from pathlib import Path

from tenantry.cli.terminal.files import objects_at, print_manifests
from tenantry.cli.terminal.output import as_yaml, print_note
from tenantry.kube.objects import dig
from tenantry.stacks.delivery.output import Output
from tenantry.stacks.preview.files import Files
from tenantry.stacks.preview.render import render_files


def read_files(paths: list[str]) -> Files:
    return Files.of(found for path in dict.fromkeys(paths) for found in objects_at(path))


async def print_rendered(files: Files, namespace: str, source: Path | None) -> None:
    rendering = await render_files(files, namespace, source)
    text = "".join(document for each in rendering.outputs for document in _documents(*each))
    print_manifests(text)
    for note in rendering.notes:
        print_note(note)
    if not text:
        print_note("The templates gave no objects.")


def _documents(title: str, output: Output) -> Iterator[str]:
    marked = [(", from the chart's crds", crd) for crd in output.crds]
    marked += [("", obj) for obj in output.objects]
    for hook in output.hooks:
        marked.append((f", hook: {dig(hook, 'metadata', 'annotations', 'helm.sh/hook')}", hook))
    for mark, obj in marked:
        comment = " ".join(f"{title}{mark}".split())
        yield f"---\n# {comment}\n{as_yaml(obj)}"
