"""What a dev folder holds, and how other programs are pointed at its cluster."""

import json
import os
import sysconfig
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tenantry.kube.objects import Object, digest
from tenantry.programs import packages
from tenantry.programs.files import write_private

if TYPE_CHECKING:
    from tenantry.kube.rest.client import Client

_FORMAT_VERSION = 1


@dataclass(frozen=True)
class NodeFolder(ABC):
    """The folder of something that may have a kubelet: a dev cluster, or a worker."""

    path: Path

    @property
    @abstractmethod
    def cgroup(self) -> str:
        """Cgroups are the one thing that nodes on a machine share."""

    @property
    def node(self) -> Path:
        return self.path / "node"

    @property
    def state(self) -> Object:
        file = self.path / "state.json"
        return json.loads(file.read_bytes()) if file.exists() else {}

    def remember(self, **fields: Any) -> None:
        state = {"version": _FORMAT_VERSION, **self.state, **fields}
        write_private(self.path / "state.json", json.dumps(state, sort_keys=True).encode())


class DevFolder(NodeFolder):
    @classmethod
    def at(cls, path: Path) -> "DevFolder":
        """Processes are found by their folder, so it must have one spelling."""
        return cls(path.expanduser().resolve())

    @property
    def host(self) -> Path:
        return self.path / "host"

    @property
    def tenants(self) -> Path:
        return self.path / "tenants"

    @property
    def workers(self) -> Path:
        return self.path / "workers"

    @property
    def cgroup(self) -> str:
        return f"tenantry-{digest(str(self.path))}"

    @property
    def has_node(self) -> bool:
        return bool(self.state.get("node"))

    @property
    def kubeconfig(self) -> Path:
        return self.path / "kubeconfig"

    @property
    def former(self) -> "DevFolder | None":
        """Where it was last started, if it has been moved from there. A copy has not."""
        former = DevFolder(Path(self.state.get("path", self.path)))
        return None if former == self or former.state else former

    def client(self) -> "Client":
        # `dev exec` needs no client.
        from tenantry.kube.rest import connection
        from tenantry.kube.rest.client import Client

        return Client(connection.from_inline(self.kubeconfig.read_bytes(), source="kubeconfig"))

    def environment(self) -> dict[str, str]:
        """The caller's own, aimed at this cluster. `tenantry` and `kopf` are on its PATH too."""
        tools = [str(packages.KUBECTL.bin), str(packages.HELM.bin)]
        return {
            "TENANTRY_STATE_DIR": str(self.tenants),
            **os.environ,
            "KUBECONFIG": str(self.kubeconfig),
            "PATH": os.pathsep.join([*tools, *os.get_exec_path(), sysconfig.get_path("scripts")]),
        }
