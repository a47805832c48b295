"""The example NodePool under the chart's rights. A dev worker stands in for its virtual machine."""

from tenantry.kube import yaml
from tests.support.node_pool import MACHINES, node_pool, offering_pools, serving_machines, user_data
from tests.support.waiting import eventually
from tests.support.workers import add_worker, own_nodes_tenant
from tests.support.workloads import IDLE, container, pod, wait_running

NODE = "pool-0"


def boot(tenant):
    """With the VirtualMachine's name as its host name, as KubeVirt gives it."""
    given = user_data(tenant.host, eventually(lambda: tenant.host.get(MACHINES, NODE)))
    worker = add_worker(tenant, f"--name={NODE}", user_data=given).wait_ready()
    failed_to_join = yaml.load(given.encode(), source="userdata")["power_state"]["condition"]
    assert worker.attempt(*failed_to_join).returncode == 1
    eventually(lambda: ready_nodes(tenant.host) == 1)
    eventually(lambda: tenant("logs", "web") == "hello\n")
    return worker


def ready_nodes(host):
    return host.get("nodepool", "pool")["status"]["outputs"]["readyNodes"]


def test_a_machine_joins_by_its_cloud_init_comes_back_empty_and_goes_with_its_node(
    host, upstream_data
):
    with (
        own_nodes_tenant(host, "pooled", joinSecret={}) as tenant,
        serving_machines(host, upstream_data),
        offering_pools(host),
    ):
        host.apply(node_pool("pool", "default", cluster="pooled", count=1))
        tenant.apply(pod("web", containers=[container(f"echo hello; {IDLE}")]))
        uid = eventually(lambda: tenant.get("node", NODE))["metadata"]["uid"]
        worker = boot(tenant)
        assert worker.node()["metadata"]["labels"]["example.com/node-pool"] == "pool"

        worker.remove()
        eventually(lambda: ready_nodes(host) == 0)
        worker = boot(tenant)
        wait_running(tenant, "web")
        assert worker.node()["metadata"]["uid"] == uid

        host.patch("nodepool", "pool", {"spec": {"count": 0}})
        eventually(lambda: not host.list(MACHINES) and not tenant.list("nodes"))
        host.wait_ready("nodepool", "pool")
