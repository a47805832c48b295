"""The example Flannel. A chart that only shows its values stands in for Flannel's own."""

import json

import pytest

from tenantry.kube import yaml
from tests.support.engines import write
from tests.support.host import CHECKOUT
from tests.support.objects import cluster_version, virtual_cluster
from tests.support.servers import chart_repository
from tests.support.stacks import HOME, Stack, config_map_template, data_of

EXAMPLE = CHECKOUT / "manifests/examples/stacks/cni"
SHOWS_VALUES = """
apiVersion: v1
kind: ConfigMap
metadata: {name: given}
data: {values: {{ toJson .Values | quote }}}
"""


def example(name):
    return yaml.load((EXAMPLE / f"{name}.yaml").read_bytes(), source=name)


def stand_in():
    chart = example("configuration")["spec"]["behaviors"]["source"]["chart"]
    about = f"apiVersion: v2\nname: {chart['name']}\nversion: {chart['version']}\n"
    return {"Chart.yaml": about, "templates/given.yaml": SHOWS_VALUES}


def values_for(pod_range):
    return {"podCidr": pod_range, "flannel": {"backend": "vxlan"}}


def flannel(cluster, namespace):
    instance = example("instance")
    instance["metadata"], instance["spec"]["cluster"] = (
        {"name": cluster, "namespace": namespace},
        cluster,
    )
    return instance


def test_a_render_takes_the_pod_range_from_the_tenant_among_the_files(host, tmp_path):
    command = ("stack", "render", EXAMPLE, "--source", write(tmp_path / "chart", stand_in()))
    without = host.cli(*command)
    assert not without.stdout
    assert "Add that VirtualCluster to the files" in without.stderr

    tenant = tmp_path / "tenant.json"
    tenant.write_text(json.dumps(virtual_cluster("metal") | {"status": {"podCidr": "10.9.0.0/16"}}))
    given = yaml.load(host.cli(*command, tenant).stdout.encode(), source="stdout")
    assert json.loads(given["data"]["values"]) == values_for("10.9.0.0/16")


@pytest.mark.long
def test_the_chart_gets_its_tenants_pod_range(host, shared_tenant, namespace, unique, tmp_path):
    host.apply(cluster_version(version := unique("own").lower(), nodes={}))
    host.apply(virtual_cluster("metal", namespace, clusterVersionName=version))
    configuration = example("configuration")
    with chart_repository(tmp_path) as repository:
        repository.publish(stand_in())
        configuration["spec"]["behaviors"]["source"]["chart"]["repo"] = repository.url
        host.apply(configuration)
        host.wait_ready("stackconfiguration", "flannel", HOME)
        host.apply(instance := flannel("metal", namespace), flannel("plain", "shared"))

        host.wait_ready("flannel", "metal", namespace)
        tenant = host.tenant("metal", namespace)
        given = json.loads(data_of(tenant, "given", "kube-flannel")["values"])
        assert given == values_for(tenant.status["podCidr"])
        (file := tmp_path / "instance.json").write_text(json.dumps(instance))
        unchanged = host.cli("stack", "diff", file)
        assert (unchanged.returncode, unchanged.stdout, unchanged.stderr) == (0, "", "")

        host.wait_ready("flannel", "plain", "shared", status="False", says="no nodes of its own")
        assert shared_tenant.get("namespace", "kube-flannel") is None
        host("delete", "flannels", "--all", "--all-namespaces")


def test_a_diff_leaves_out_a_step_that_reads_a_tenant_which_is_yet_to_be_made(
    host, unique, tmp_path
):
    target = {"virtualClusterFrom": "metadata.name"}
    steps = [
        {"name": "tenant", "directory": "a"},
        {"name": "network", "directory": "b", "after": ["tenant"], "target": target},
    ]
    files = {
        "a/tenant.yaml": json.dumps(virtual_cluster("new")),
        "b/network.yaml.j2": config_map_template(range="{{ tenant.podCidr }}"),
    }
    stack = Stack(host, unique("Site"), files, crd={"hooks": {"reconcile": steps}}).install()
    (file := tmp_path / "instance.json").write_text(json.dumps(stack.instance("new")))

    result = host.cli("stack", "diff", file)

    assert "VirtualCluster default/new would be created" in result.stdout
    assert "it reads what its tenant has only once that runs" in result.stderr
