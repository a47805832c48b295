"""One more component takes one row of the table and its flags, under either provisioner."""

from datetime import UTC, datetime

import pytest

from tenantry.api.clusterversion import ClusterVersionSpec
from tenantry.controlplane.components import COMPONENTS, Component
from tenantry.controlplane.credentials import plan_credentials
from tenantry.pki.kubeconfig import client_of
from tenantry.render.jinja import Templates
from tenantry.tenants.provisioners import ControlPlane
from tenantry.tenants.provisioners.local.loopback import LoopbackPlane
from tenantry.tenants.provisioners.native.network import policies
from tenantry.tenants.provisioners.native.short_form import ShortForm

PLANE = ControlPlane(root="root", version=ClusterVersionSpec(kubernetesVersion="v1.34.3"))
TEMPLATE = "kube-scheduler.flags.yaml.j2"
FLAGS = """
kubeconfig: {{ pki ~ "/scheduler-kubeconfig/scheduler-kubeconfig" }}
secure-port: {{ ports["kube-scheduler"] }}
"""


@pytest.fixture(autouse=True)
def scheduler(monkeypatch):
    row = Component("scheduler", "scheduler", 10259, "10m", "50Mi", user="system:kube-scheduler")
    monkeypatch.setitem(COMPONENTS, "kube-scheduler", row)
    render, flags = Templates.render, Templates({TEMPLATE: FLAGS})
    monkeypatch.setattr(
        Templates,
        "render",
        lambda own, name, v: render(flags if name == TEMPLATE else own, name, v),
    )


async def test_a_scheduler_gets_credentials_a_process_and_a_pod(tmp_path):
    processes = LoopbackPlane(tmp_path)
    layout = await processes.reserve(PLANE)
    secrets = plan_credentials(PLANE, layout, {}, now=datetime.now(UTC)).secrets
    user = client_of(secrets["scheduler-kubeconfig"]["scheduler-kubeconfig"])
    assert user.certificate.subject.rfc4514_string() == "CN=system:kube-scheduler"

    program = processes._programs(PLANE, layout, secrets, {})[-1]
    assert f"--secure-port={processes.ports['kube-scheduler']}" in program.argv
    assert (processes.pki / "scheduler-kubeconfig/scheduler-kubeconfig").exists()

    manifests = ShortForm(PLANE.version).workloads(PLANE, layout, secrets)
    manifests += policies(PLANE, "operator", [])
    its = {m["kind"]: m for m in manifests if m["metadata"]["name"] == "scheduler"}
    assert its.keys() == {"NetworkPolicy", "StatefulSet"}
    [container] = its["StatefulSet"]["spec"]["template"]["spec"]["containers"]
    assert container["image"] == "registry.k8s.io/kube-scheduler:v1.34.3"
    assert container["readinessProbe"]["httpGet"]["port"] == 10259
