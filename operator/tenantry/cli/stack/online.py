"""Prints what `stack diff` and `stack tree` find in a cluster."""

from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing

from tenantry.api.stackconfiguration import CONFIGURATIONS
from tenantry.cli.terminal.differences import print_difference, print_heading
from tenantry.cli.terminal.output import print_note, print_table
from tenantry.clusters.direct import DirectCluster, as_host
from tenantry.clusters.names import tenant_in
from tenantry.kube.conditions import printable
from tenantry.kube.objects import Key
from tenantry.kube.problems import NeedsChange, Problem
from tenantry.kube.rest.client import Client
from tenantry.kube.rest.connection import from_environment
from tenantry.stacks.preview import asking
from tenantry.stacks.preview.diff import Previewer
from tenantry.stacks.preview.files import Files
from tenantry.stacks.preview.findings.results import Node, Preview
from tenantry.stacks.preview.render import LocalRenderer
from tenantry.stacks.preview.tree import Tree, read_root, resource_called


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
        async for preview in await _previews(host, renderer, namespace or server.namespace, home):
            status = max(status, _show(preview))
    return status


async def _previews(
    host: DirectCluster, renderer: LocalRenderer, namespace: str, home: str
) -> AsyncIterator[Preview | Problem]:
    client, files = host.client, renderer.files
    if not files.instances and not files.configurations:
        raise NeedsChange("NothingToDiff", "the files hold no StackConfiguration and no instance")
    if not await host.discovery.resolve(CONFIGURATIONS.api_version, CONFIGURATIONS.kind):
        message = f"Tenantry is not installed in the cluster at {client.connection.server}"
        raise NeedsChange("NotInstalled", message)
    if await asking.may_read_configurations(client, home):
        return Previewer(host, home, renderer).previews(namespace)
    return asking.ask_for_previews(host, files, namespace)


def _show(preview: Preview | Problem) -> int:
    if isinstance(preview, Problem):
        print_note(f"error: {printable(preview.message)}")
        return 2
    title = preview.title
    for cluster, difference in preview.differences:
        where = f" in tenant {tenant[0]}" if (tenant := tenant_in(cluster)) else ""
        is_hidden = difference.before is None and difference.after is None
        action = difference.action + " (outside the namespace, so not shown)" * is_hidden
        print_heading(printable(f"{title}: {difference.ref}{where} would be {action}"))
        print_difference(difference)
    for event, hook in preview.hooks:
        print_heading(printable(f"{title}: the {event} hook {hook} would run"))
    for note in preview.notes:
        print_note(printable(note))
    return int(bool(preview.differences or preview.hooks or not preview.is_whole))


async def print_tree(
    kind: str, name: str, namespace: str | None, home: str, config: str | None, context: str | None
) -> None:
    server = await from_environment(config, context)
    key = Key(namespace or server.namespace, name)
    async with Client(server) as client, as_host(client, print_note) as host:
        obj = await read_root(host, resource := await resource_called(kind, host), key)
        if is_direct := await asking.may_read_records(client, home):
            root = await Tree(host, home).of(obj)
        else:
            root = await asking.ask_for_tree(client, resource, key)
    print_table([{n: printable(text) for n, text in row.items()} for row in _rows(root, "", "")])
    if root.children is None and is_direct:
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
