"""Whether the add-ons' pods do their work on the nodes that are up."""

from tenantry.kube.kinds import DAEMON_SETS, DEPLOYMENTS, PODS
from tenantry.kube.objects import Key, Object, dig, is_deleting
from tenantry.kube.rest.client import Client, Selection

_WORKLOADS = {
    "agent": (DAEMON_SETS, "tenantry-agent", "numberReady"),
    "kube-proxy": (DAEMON_SETS, "kube-proxy", "numberReady"),
    "coredns": (DEPLOYMENTS, "coredns", "readyReplicas"),
}
_API_CLIENTS = Selection(
    PODS, "kube-system", labels="k8s-app in (kube-proxy,kube-dns)", fields="status.phase=Running"
)


async def shortfalls(tenant: Client, parts: list[str], ready_nodes: int) -> list[str]:
    found = []
    for resource, name, field in (_WORKLOADS[part] for part in parts if part in _WORKLOADS):
        status = dig(await tenant.get(resource, Key("kube-system", name)), "status", default={})
        # One pod of a Deployment serves all, and a DaemonSet may not be for every node.
        wanted = min(ready_nodes, status.get("desiredNumberScheduled", 1))
        if (ready := status.get(field, 0)) < wanted:
            found.append(f"{resource.kind} kube-system/{name} has {ready} ready pods")
    return found


async def outdated_pods(tenant: Client, api_digest: str) -> list[str]:
    """Those of kube-proxy and CoreDNS that were started before the API server last changed."""

    def if_outdated(pod: Object) -> Object | None:
        had = dig(pod, "metadata", "annotations", "tenantry.dev/api-server", default=api_digest)
        return None if had == api_digest or is_deleting(pod) else {"name": Key.of(pod).name}

    return sorted(pod["name"] for pod in await tenant.list(_API_CLIENTS, trim=if_outdated))
