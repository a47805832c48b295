"""Settings for Go's runtime that make an idle control plane cheap, since most are idle.

They are relative to what a program holds. GOMEMLIMIT is not, and would stall a tenant that grows.
"""

from contextlib import suppress

from tenantry.api.clusterversion import ClusterVersionSpec
from tenantry.controlplane.components import API_SERVER, COMPONENTS, ETCD
from tenantry.kube.objects import dig
from tenantry.kube.quantities import parse_quantity


def go_settings(program: str, version: ClusterVersionSpec) -> dict[str, str]:
    if _is_sized_for_load(program, version):
        return {}
    # By default half of a heap is garbage, and the API server has the largest by far.
    if program == API_SERVER:
        return {"GOGC": "25"}
    # With one thread, a read from a slow disk would hold up the heartbeats to its peers.
    if program == ETCD and version.replicas > 1:
        return {"GOGC": "50"}
    # Each of their many timers would wake a second thread, only to look for work.
    return {"GOGC": "50", "GOMAXPROCS": "1"}


def _is_sized_for_load(program: str, version: ClusterVersionSpec) -> bool:
    """Whether it is given a whole core. As in a pod, a limit stands in for a missing request."""
    resources = version.resources.get(COMPONENTS[program].field)
    cpu = dig(resources, "requests", "cpu", default=dig(resources, "limits", "cpu", default=0))
    with suppress(ValueError):  # The host refuses such a pod, and the status has its words.
        return parse_quantity(cpu) >= 1
    return False
