"""`tenantry dev`: the embedded cluster."""

import asyncio
import os
import signal
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from tenantry.cli.terminal.options import Timeout, seconds_of
from tenantry.kube.problems import NeedsChange

app = typer.Typer(no_args_is_help=True, help="Run a Kubernetes cluster on this machine.")

Folder = Annotated[Path, typer.Option("--dir", help="The folder that holds the cluster's data.")]
_DEFAULT = Path(".tenantry")


def _say(step: str) -> None:
    print(step, file=sys.stderr)


@app.command()
def up(
    path: Folder = _DEFAULT,
    node: Annotated[
        bool,
        typer.Option("--node", help="With a real node, on which tenants are pods. Needs root."),
    ] = False,
    no_operator: Annotated[bool, typer.Option("--no-operator", help="The bare cluster.")] = False,
) -> None:
    """Start the cluster and the operator, and return when they are ready."""
    from tenantry.dev import cluster
    from tenantry.dev.embedded.folder import DevFolder

    folder = DevFolder.at(path)
    asyncio.run(cluster.up(folder, operator=not no_operator, node=node, say=_say))
    print(f"The cluster is ready. Its kubeconfig is {folder.kubeconfig}")
    if node:
        print("It answers only inside the node's network, which `tenantry dev exec` enters.")


@app.command()
def worker(
    name: Annotated[str, typer.Argument(help="A tenant with its own nodes.")],
    namespace: Annotated[str, typer.Option("--namespace", "-n", help="The tenant's.")] = "default",
    path: Folder = _DEFAULT,
    worker_name: Annotated[
        str | None,
        typer.Option("--name", help="Of it and its Node. By default NAME-worker-1, and so on."),
    ] = None,
    nat: Annotated[
        bool, typer.Option("--nat", help="Behind NAT, where nothing can connect to it.")
    ] = False,
    kubernetes_version: Annotated[
        str | None, typer.Option(help="Of its kubelet and kubeadm. By default the tenant's.")
    ] = None,
    metrics: Annotated[
        bool, typer.Option("--metrics", help="It serves the tenant's metrics.k8s.io.")
    ] = False,
    user_data: Annotated[
        typer.FileText | None,
        typer.Option(help="A script or cloud-config that joins it, or - for standard input."),
    ] = None,
    no_join: Annotated[bool, typer.Option("--no-join", help="Only start it.")] = False,
    timeout: Timeout = "3m",
) -> None:
    """Start one more machine beside the dev node, and join it to a tenant with kubeadm."""
    from tenantry.dev.embedded.folder import DevFolder
    from tenantry.dev.worker.join import add_worker
    from tenantry.dev.worker.lifecycle import Options
    from tenantry.kube.objects import Key

    if user_data and no_join:
        raise typer.BadParameter("--user-data joins the worker, so it cannot go with --no-join")
    try:
        text = user_data.read() if user_data else None
    except UnicodeDecodeError:
        raise typer.BadParameter("it is not text", param_hint="--user-data") from None
    adding = add_worker(
        DevFolder.at(path),
        Key(namespace, name),
        Options(name=worker_name, nat=nat, kubernetes_version=kubernetes_version, metrics=metrics),
        join=not no_join,
        user_data=text,
        timeout=seconds_of(timeout),
        say=_say,
    )
    # So that it tidies up, as after Ctrl-C.
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    added = asyncio.run(adding)
    state = "has started" if no_join else f"has joined tenant {namespace}/{name}"
    print(f"The worker {added.name} at {added.spec.address} {state}.")


@app.command()
def down(
    path: Folder = _DEFAULT,
    worker: Annotated[str | None, typer.Option(help="Only remove this worker.")] = None,
) -> None:
    """Stop the cluster, the operator and all tenants, whose data stays. Remove all workers."""
    from tenantry.dev import cluster
    from tenantry.dev.embedded.folder import DevFolder
    from tenantry.dev.worker.folder import WorkerFolder
    from tenantry.dev.worker.lifecycle import remove

    folder = DevFolder.at(path)
    if worker is not None:
        asyncio.run(remove(WorkerFolder.existing(folder, worker)))
        print(f"Removed the worker {worker}. If it has a Node, that stays until you delete it.")
        return
    asyncio.run(cluster.down(folder))
    print(f"{'Stopped the cluster' if folder.state else 'There is no cluster'} in {folder.path}")


@app.command("exec", context_settings={"allow_interspersed_args": False})
def execute(
    command: Annotated[list[str], typer.Argument()],
    path: Folder = _DEFAULT,
    worker: Annotated[
        str | None, typer.Option(help="Run it on this worker, with only its PATH.")
    ] = None,
) -> None:
    """Run a command with the cluster's KUBECONFIG, and kubectl and helm on PATH.

    If the cluster has a node, the command runs in the node's network.
    """
    from tenantry.dev.embedded.folder import DevFolder

    folder = DevFolder.at(path)
    if not folder.kubeconfig.exists():
        raise NeedsChange("NoCluster", f"no cluster in {folder.path}; run `tenantry dev up` first")
    # Python ignores this signal, and the command would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    with ExitStack() as stack:
        if worker is not None:
            from tenantry.dev.worker.folder import WorkerFolder

            command = [*WorkerFolder.existing(folder, worker).entrance(), *command]
        elif folder.has_node:
            from tenantry.dev.node.namespaces import network_of

            stack.enter_context(network_of(folder))
        try:
            os.execvpe(command[0], command, folder.environment())
        except OSError as error:
            _say(f"error: cannot run {command[0]}: {error.strerror}")
            raise typer.Exit(127 if isinstance(error, FileNotFoundError) else 126) from None
