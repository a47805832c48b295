"""Prints what `stack diff` and `stack tree` find in a cluster."""

from collections.abc import Iterator
from contextlib import aclosing

from tenantry.cli.terminal.differences import print_difference, print_heading
from tenantry.cli.terminal.output import print_note, print_table
from tenantry.clusters.direct import as_host
from tenantry.clusters.names import tenant_in
from tenantry.kube.objects import Key
from tenantry.kube.problems import Problem
from tenantry.kube.rest.client import Client
from tenantry.kube.rest.connection import from_environment
from tenantry.stacks.preview.diff import Preview, Previewer
from tenantry.stacks.preview.files import Files, title_of
from tenantry.stacks.preview.render import LocalRenderer
from tenantry.stacks.preview.tree import Node, tree_of


async def print_diff(
    files: Files, namespace: str | None, home: str, kubeconfig: str | None, context: str | None
) -> int:
    """The exit status."""
    status, server = 0, await from_environment(kubeconfig, context)
    async with (
        Client(server) as client,
        as_host(client, print_note) as host,
        aclosing(LocalRenderer(files, client.get)) as renderer,
    ):
        previewer = Previewer(host, home, renderer, warn=print_note)
        async for preview in previewer.previews(namespace or server.namespace):
            status = max(status, _show(preview))
    return status


def _show(preview: Preview | Problem) -> int:
    if isinstance(preview, Problem):
        print_note(f"error: {preview}")
        return 2
    title = title_of(preview.owner)
    for cluster, difference in preview.differences:
        where = f" in tenant {tenant[0]}" if (tenant := tenant_in(cluster)) else ""
        print_heading(f"{title}: {difference.ref}{where} would be {difference.action}")
        print_difference(difference)
    for event, hook in preview.hooks:
        print_heading(f"{title}: the {event} hook {title_of(hook)} would run")
    return int(bool(preview.differences or preview.hooks))


async def print_tree(
    kind: str, name: str, namespace: str | None, home: str, config: str | None, context: str | None
) -> None:
    server = await from_environment(config, context)
    async with Client(server) as client, as_host(client, print_note) as host:
        root = await tree_of(host, home, kind, Key(namespace or server.namespace, name))
    print_table(list(_rows(root, "", "")))
    if root.children is None:
        print_note(
            f"{root.kind} {root.key} has no inventory in the namespace {home}:"
            " nothing was applied for it, or --operator-namespace has to be set."
        )


def _rows(node: Node, branch: str, indent: str) -> Iterator[dict[str, str]]:
    yield {
        "NAME": f"{branch}{node.kind}/{node.key.name}",
        "NAMESPACE": node.key.namespace or "-",
        "CLUSTER": str(tenant[0]) if (tenant := tenant_in(node.cluster)) else "host",
        "HEALTH": node.health,
        "MESSAGE": " ".join(node.message.split()),
    }
    children = node.children or []
    for child in children:
        fork, stem = ("└─", "  ") if child is children[-1] else ("├─", "│ ")
        yield from _rows(child, indent + fork, indent + stem)
