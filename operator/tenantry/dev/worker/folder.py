"""What a worker's folder holds, and how the workers of a dev cluster are found."""

import re
from dataclasses import dataclass

from tenantry.dev.embedded.folder import DevFolder, NodeFolder
from tenantry.dev.node import cgroups, namespaces
from tenantry.kube.objects import Object, dig, digest
from tenantry.kube.problems import NeedsChange
from tenantry.programs import processes

_NAME = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")
_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


@dataclass(frozen=True, kw_only=True)
class WorkerSpec:
    namespace: str
    kubeconfig_secret: str
    pod_cidr: str
    """The whole tenant's."""
    kubernetes_version: str
    address: str
    machine_id: str
    has_metrics: bool

    def registered(self, node: Object) -> bool:
        """Not by its name, which is for whoever joins it to choose."""
        return bool(dig(node, "status", "nodeInfo", "machineID") == self.machine_id)


class WorkerFolder(NodeFolder):
    @classmethod
    def named(cls, cluster: DevFolder, name: str) -> "WorkerFolder":
        if not _NAME.fullmatch(name):
            message = f"{name!r} cannot name a worker: use up to 63 of a-z, 0-9 and inner dashes"
            raise NeedsChange("Invalid", message)
        return cls(cluster.workers / name)

    @classmethod
    def existing(cls, cluster: DevFolder, name: str) -> "WorkerFolder":
        if (worker := cls.named(cluster, name)) not in (known := workers_of(cluster)):
            others = f"; it has {', '.join(each.name for each in known)}" if known else ""
            raise NeedsChange("NotFound", f"{cluster.path} has no worker {name}{others}")
        return worker

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def cluster(self) -> DevFolder:
        return DevFolder(self.path.parents[1])

    @property
    def cgroup(self) -> str:
        return _cgroup_prefix(self.cluster) + self.name

    @property
    def spec(self) -> WorkerSpec:
        return WorkerSpec(**self.state["spec"])

    def entrance(self) -> tuple[str, ...]:
        """Put before a command, it runs that on the worker, with none of our environment."""
        if not namespaces.find(self):
            raise NeedsChange("NoCluster", f"the worker {self.name} is not running")
        return (*namespaces.entrance(self), "env", "--ignore-environment", f"PATH={_PATH}")


def workers_of(cluster: DevFolder) -> list[WorkerFolder]:
    """By any trace: after a crash, or once the folder is deleted, the others may be missing."""
    prefix = _cgroup_prefix(cluster)
    names = {name.removeprefix(prefix) for name in cgroups.named(prefix)}
    names |= {p.folder.name for p in processes.find(lambda p: p.folder.parent == cluster.workers)}
    if cluster.has_node:
        names |= {state.parent.name for state in cluster.workers.glob("*/state.json")}
    return [WorkerFolder(cluster.workers / name) for name in sorted(names)]


def _cgroup_prefix(cluster: DevFolder) -> str:
    return f"tenantry-worker-{digest(str(cluster.path))}-"
