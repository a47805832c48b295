"""A team orders a stack's kind from inside its tenant, and the host's node is drained."""

import json

import pytest
import yaml

from tenantry.api.wellknown import workload_namespace_name
from tenantry.dev.node import layout
from tests.support.host import CHECKOUT
from tests.support.objects import cluster_version
from tests.support.waiting import eventually
from tests.support.workloads import (
    IMAGE,
    SERVE,
    container,
    deployment,
    fetch,
    pod,
    shell,
    thing,
    wait_running,
)

EXAMPLE = CHECKOUT / "manifests/examples/offered"


def example(name):
    return yaml.safe_load((EXAMPLE / f"{name}.yaml").read_text())


@pytest.fixture(scope="module")
def tenant(node):
    host = node.up(operator=True)
    configuration = example("configuration")
    files = configuration["spec"]["behaviors"]["source"]["files"]
    # The node has no database's image, and a web server stands in.
    stand_in = f"image: {IMAGE}\n          command: {json.dumps(['sh', '-c', SERVE])}"
    files["server.yaml.j2"] = (
        files["server.yaml.j2"]
        .replace("image: postgres:17", stand_in)
        .replace("port: 5432", "port: 80, targetPort: 8080")
    )
    host.apply(configuration)
    host.apply(
        cluster_version("offering", workloads=example("clusterversion")["spec"]["workloads"])
    )
    yield host.create_tenant("team", clusterVersionName="offering")
    host("delete", "virtualclusters", "--all", "--all-namespaces", "--timeout=3m")
    host("delete", "stackconfiguration", "database", "-n", "tenantry-system")


def test_a_database_is_ordered_used_and_deleted_with_its_tenant_or_before(tenant):
    host, there = tenant.host, workload_namespace_name(tenant.root, "default")
    eventually(lambda: tenant.get("crd", "databases.example.com"))
    tenant("wait", "crd/databases.example.com", "--for=condition=Established")
    tenant("create", "secret", "generic", "orders-login", "--from-literal=password=chosen")
    tenant("apply", "-f", EXAMPLE / "database.yaml")
    tenant("wait", "database/orders", "--for=condition=Ready", "--timeout=2m")
    assert "size" in tenant.refusal(
        "patch", "database", "orders", "--type=merge", "-p", '{"spec":{"size":"huge"}}'
    )
    assert not tenant.list("statefulsets", "-A")

    settings = [{"configMapRef": {"name": "orders-connection"}}]
    tenant.apply(pod("app", containers=[container(envFrom=settings)]))
    wait_running(tenant, "app")
    assert fetch(tenant, "app", shell(tenant, "app", "echo $PGHOST")) == "orders-0"
    assert shell(host, "orders-0", "echo $POSTGRES_PASSWORD", there) == "chosen"

    tenant("delete", "pod/app", "database/orders", "--timeout=2m")
    assert not host.list("statefulsets,pvc", "-n", there)
    tenant.wait_gone("service", "orders")
    # This one is left for the tenant's deletion, which its claim must not hold up.
    tenant("apply", "-f", EXAMPLE / "database.yaml")
    eventually(lambda: host.list("pvc", "-n", there))


def test_a_drain_needs_no_force_and_waits_for_the_tenants_budget(tenant):
    host, web = tenant.host, deployment("web", replicas=2, terminationGracePeriodSeconds=1)
    spec = {"maxUnavailable": 0, "selector": web["spec"]["selector"]}
    tenant.apply(web, thing("policy/v1", "PodDisruptionBudget", "web", spec=spec))
    tenant("rollout", "status", "deployment/web", "--timeout=2m")
    drain = ("drain", layout.NAME, "--pod-selector=app.kubernetes.io/name=web")
    try:
        assert "disruption budget" in host.refusal(*drain, "--timeout=3s")
        tenant.patch("pdb", "web", {"spec": {"maxUnavailable": 2}})
        host(*drain, "--timeout=1m")
    finally:
        host("uncordon", layout.NAME)
    tenant("rollout", "status", "deployment/web", "--timeout=2m")
