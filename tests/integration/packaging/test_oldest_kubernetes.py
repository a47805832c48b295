"""The chart installs on the oldest version that it claims, whose CEL has the tightest budgets."""

import asyncio
import json

import pytest

from tenantry.kube import yaml
from tenantry.programs import packages
from tests.support.chart import CHART
from tests.support.host import CHECKOUT, Host, succeed
from tests.support.objects import virtual_cluster
from tests.support.waiting import eventually

OLDEST = "v1.31.4"


def manifests_in(*patterns):
    files = (file for pattern in patterns for file in sorted(CHECKOUT.glob(f"manifests/{pattern}")))
    return [obj for f in files for obj in yaml.load_all(f.read_text(), source=f.name)]


@pytest.fixture
def old_host(tmp_path, monkeypatch):
    monkeypatch.setattr(packages, "KUBERNETES_VERSION", OLDEST)
    asyncio.run(packages.install(packages.kubernetes_server(OLDEST)))
    cluster = Host(tmp_path / "host")
    try:
        yield cluster.up(operator=False)
    finally:
        cluster.down()


def test_the_chart_and_the_manual_name_that_version():
    minor = OLDEST.removeprefix("v").rpartition(".")[0]
    chart = yaml.load((CHART / "Chart.yaml").read_bytes(), source="chart")
    assert chart["kubeVersion"] == f">={minor}.0-0"
    assert f"Kubernetes {minor} " in (CHECKOUT / "docs/guides/operator/install.md").read_text()


@pytest.mark.long
def test_every_crd_and_policy_is_installed_and_works(old_host):
    assert old_host.api.request("GET", "/version")["gitVersion"].startswith(OLDEST)
    helm = (packages.HELM.bin / "helm", f"--kubeconfig={old_host.kubeconfig}")
    everything = ("--set-json", 'controllers="*,kubevirt"', "--create-namespace")
    succeed(*helm, "install", "tenantry", CHART, "-n", "tenantry-system", *everything)
    old_host("apply", "--server-side", "-f", CHECKOUT / "manifests/kubevirt/crd.yaml")
    old_host("wait", "crds", "--all", "--for=condition=Established", "--timeout=2m")
    for wanted in manifests_in("crds/*.yaml", "policies/*.yaml"):
        assert old_host.get(wanted["kind"], wanted["metadata"]["name"])
    eventually(lambda: len(old_host.list("pods", "-n", "tenantry-system")) == 2)

    for example in manifests_in("examples/*.yaml", "examples/stacks/*/configuration.yaml"):
        old_host("create", "--dry-run=server", "-f", "-", stdin=json.dumps(example))
    bad = json.dumps(virtual_cluster("bad", serviceCidr="10.96.0.1/16"))
    assert "must be an IPv4 network" in old_host.refusal("create", "-f", "-", stdin=bad)
    kept = virtual_cluster("kept", serviceCidr="10.96.0.0/16")
    kept["metadata"]["annotations"] = {"tenantry.dev/protect": "true"}
    old_host.apply(kept)
    trial = ("delete", "vc", "kept", "--dry-run=server")
    eventually(lambda: "tenantry-protection" in old_host.refusal(*trial))
