import json

import pytest

from tests.support.objects import config_map
from tests.support.waiting import eventually

pytestmark = pytest.mark.usefixtures("no_tenant_is_left")


def test_tenants_are_not_disturbed(host):
    tenant = host.create_tenant("steady")
    tenant.apply(config_map("note", text="kept"))

    def running():
        pods = host.list("pods", "-n", tenant.root)
        return sorted(c["containerID"] for pod in pods for c in pod["status"]["containerStatuses"])

    host.wait_for_dns(tenant.root)
    before = running()
    host.patch(
        "crd",
        "locks.tenantry.dev",
        {"spec": {"names": {"singular": "outdated"}}},
        "--field-manager=older",
    )
    host.install_chart("--set=workers=3", "--force-conflicts")
    assert host.get("crd", "locks.tenantry.dev")["spec"]["names"]["singular"] == "lock"
    eventually(
        lambda: all(
            "--workers=3" in json.dumps(p) for p in host.list("pods", "-n", "tenantry-system")
        )
    )
    host.patch("vc", "steady", {"spec": {"opaqueMetaPrefixes": ["bring.a.pass"]}})
    host.wait_ready("vc", "steady")
    assert running() == before

    host.helm("uninstall", "tenantry", "-n", "tenantry-system", "--wait")
    eventually(lambda: not host.list("pods", "-n", "tenantry-system"))
    assert "deletionTimestamp" not in host.get("vc", "steady")["metadata"]
    assert tenant.get("configmap", "note")["data"] == {"text": "kept"}

    host.install_chart()
    host.patch("vc", "steady", {"spec": {"opaqueMetaPrefixes": None}})
    host.wait_ready("vc", "steady")
    assert running() == before
