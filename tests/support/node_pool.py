"""The example NodePool, on a host that has KubeVirt's real CRD and nothing that acts on it."""

from contextlib import contextmanager

from tenantry.kube import yaml
from tenantry.kube.objects import Key
from tests.support.host import CHECKOUT
from tests.support.kubevirt.data import Data
from tests.support.stacks import HOME
from tests.support.waiting import eventually

EXAMPLE = CHECKOUT / "manifests/examples/stacks/node-pool"
MACHINES = "virtualmachines.kubevirt.io"


@contextmanager
def serving_machines(host, upstream_data, release="v1.9.0"):
    strategy = Data(upstream_data).strategy(release)
    [crd] = (obj for obj in strategy if Key.of(obj).name == MACHINES)
    host.api.create(crd)
    try:
        eventually(lambda: host.api.list(MACHINES) is not None)
        yield
    finally:
        host("delete", "crd", MACHINES)
        host.api.forget_kinds()


@contextmanager
def offering_pools(host):
    host("apply", "-f", EXAMPLE / "configuration.yaml")
    try:
        host.wait_ready("stackconfiguration", "nodepool", HOME)
        yield
    finally:
        host("delete", "nodepools", "--all", "--all-namespaces", "--timeout=2m")
        host("delete", "-f", EXAMPLE / "configuration.yaml")


def node_pool(name, namespace, **spec):
    pool = yaml.load((EXAMPLE / "instance.yaml").read_bytes(), source="instance.yaml")
    return {**pool, "metadata": {"name": name, "namespace": namespace}, "spec": pool["spec"] | spec}


def user_data(host, machine):
    """What that VirtualMachine would be given if it started now."""
    volumes = machine["spec"]["template"]["spec"]["volumes"]
    [source] = (volume["cloudInitNoCloud"] for volume in volumes if "cloudInitNoCloud" in volume)
    return host.secret(source["secretRef"]["name"], Key.of(machine).namespace)["userdata"].decode()
