"""The embedded cluster's own control plane, built just like a `local` tenant's."""

import json
from pathlib import Path

from tenantry.dev.folder import DevFolder
from tenantry.dev.waiting import until
from tenantry.kube.durations import now
from tenantry.kube.objects import SERVICE_ACCOUNTS, Key, encode_data, secret_data
from tenantry.programs import packages
from tenantry.programs.files import write_private
from tenantry.tenants.api import ClusterVersionSpec
from tenantry.tenants.credentials import plan_credentials
from tenantry.tenants.provisioners.flags import CONTROLLER_MANAGER
from tenantry.tenants.provisioners.local import cluster_identity
from tenantry.tenants.provisioners.loopback import LoopbackPlane
from tenantry.tenants.provisioners.protocol import ControlPlane, Secrets

NAME = "tenantry-dev"
_ALL_DEFAULT_CONTROLLERS = {CONTROLLER_MANAGER: {"controllers": "*"}}


async def start_host(folder: DevFolder) -> None:
    version = ClusterVersionSpec.model_validate({"kubernetesVersion": packages.KUBERNETES_VERSION})
    plane = ControlPlane(root=NAME, version=version)
    processes = LoopbackPlane(folder.host)
    layout = await processes.reserve(plane)

    store = folder.host / "secrets"
    credentials = plan_credentials(plane, layout, _read_secrets(store), now=now())
    _write_secrets(store, credentials.secrets)
    write_private(folder.kubeconfig, credentials.admin_kubeconfig(name=NAME, server=layout.url))

    await processes.start(plane, layout, credentials.secrets, _ALL_DEFAULT_CONTROLLERS)
    await processes.supervisor.until_ready()
    async with folder.client() as client:
        await until(lambda: client.get(SERVICE_ACCOUNTS, Key("default", "default")))
        folder.remember(identity=await cluster_identity(client))


def _read_secrets(store: Path) -> Secrets:
    return {file.stem: secret_data(json.loads(file.read_bytes())) for file in store.glob("*.json")}


def _write_secrets(store: Path, secrets: Secrets) -> None:
    for name, data in secrets.items():
        write_private(store / f"{name}.json", json.dumps({"data": encode_data(data)}).encode())
