"""What Helm may see: a home of its own, and a cluster only where `lookup` has limited rights."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from tenantry.kube.objects import json_for_go
from tenantry.kube.rest.client import Client
from tenantry.programs.files import write_private
from tenantry.render.engines import helm_discovery
from tenantry.render.request import Lookup

_NETWORK = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "SSL_CERT_FILE", "SSL_CERT_DIR")


def private_environment(home: Path) -> dict[str, str]:
    folders = ("CACHE_HOME", "CONFIG_HOME", "DATA_HOME", "PLUGINS")
    return {
        "HOME": str(home),
        "TMPDIR": str(home),
        "HELM_NO_PLUGINS": "1",
        **{f"HELM_{name}": str(home / name.lower()) for name in folders},
    }


def network_environment() -> dict[str, str]:
    """The proxies and authorities with which this machine reaches a chart repository."""
    return {name: value for name, value in os.environ.items() if name.upper() in _NETWORK}


def history(release: str, namespace: str, revision: int, home: Path) -> dict[str, str]:
    """A made-up last revision, in place of the Secrets that a release's user can forge.

    With this driver Helm also neither reads the chart's objects nor asks whether their kinds exist.
    """
    last = {"name": release, "namespace": namespace, "version": revision}
    releases = [last | {"info": {"status": "deployed"}}] if revision else []
    (home / "history.json").write_bytes(json_for_go(releases))
    return {"HELM_DRIVER": "memory", "HELM_MEMORY_DRIVER_DATA": "history.json"}


@asynccontextmanager
async def connected(
    cluster: Client | None, lookup: Lookup | None, home: Path
) -> AsyncIterator[dict[str, str]]:
    """Never our own kubeconfig: Helm would keep its groups, and run its plugin with no home."""
    file = home / "kubeconfig"
    if lookup:
        kubeconfig = lookup.kubeconfig
        if lookup.host and lookup.impersonate:
            kubeconfig = await lookup.host.kubeconfig_as(lookup.impersonate)
        assert kubeconfig
        write_private(file, kubeconfig)
        yield {"KUBECONFIG": str(file)}
        return
    assert cluster
    async with helm_discovery.serving(cluster) as server:
        document = {
            "current-context": "own",
            "contexts": [{"name": "own", "context": {"cluster": "own"}}],
            "clusters": [{"name": "own", "cluster": {"server": server}}],
        }
        write_private(file, json_for_go({"apiVersion": "v1", "kind": "Config", **document}))
        yield {"KUBECONFIG": str(file)}
