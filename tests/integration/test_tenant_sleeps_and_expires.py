import pytest

from tenantry.kube.durations import seconds_since
from tests.support.care import cli
from tests.support.host import assert_nothing_is_left, processes_under
from tests.support.objects import cluster_version, config_map
from tests.support.waiting import eventually


@pytest.fixture
def tenant(bare):
    bare.start_operator()
    if not bare.get("vc", "dozy"):
        bare.apply(cluster_version())
        bare.create_tenant("dozy").apply(config_map("note", text="kept"))
    return bare.tenant("dozy")


def wait_asleep(tenant):
    obj = tenant.host.wait_ready("vc", "dozy", status="False", reason="Asleep")
    assert obj["status"]["phase"] == "Sleeping"
    assert not processes_under(tenant.folder)


def restart(host):
    host.kill_operators()
    return host.start_operator()


def test_one_that_was_told_to_sleep_stays_asleep_whoever_calls(tenant):
    host = tenant.host
    cli(host, "sleep", "dozy", "--no-wait")
    eventually(lambda: "sleep" in host.get("vc", "dozy")["status"])
    restart(host)
    wait_asleep(tenant)
    assert "refused" in tenant.refusal("get", "namespaces")
    wait_asleep(tenant)
    assert "wake it first" in host.cli("cluster", "snapshot", "dozy").stderr
    cli(host, "wake", "dozy")
    assert tenant.get("configmap", "note")["data"] == {"text": "kept"}


def test_use_keeps_it_awake_idleness_stops_it_and_kubectl_wakes_it(tenant):
    host, server = tenant.host, tenant.program("kube-apiserver").pid
    host.patch("vc", "dozy", {"spec": {"sleepAfter": "10s"}})
    began = eventually(lambda: host.get("vc", "dozy")["status"].get("lastActivity"))
    eventually(
        lambda: (
            tenant("get", "namespaces")
            and host.get("vc", "dozy")["status"]["lastActivity"] != began
        )
    )
    assert tenant.program("kube-apiserver").pid == server

    wait_asleep(tenant)
    operator = restart(host)
    eventually(
        lambda: operator.metric("tenantry_reconcile_seconds_count", controller="virtualcluster")
    )
    assert "kube-system" in tenant("get", "ns")
    host.patch("vc", "dozy", {"spec": {"sleepAfter": None}})
    host.wait_ready("vc", "dozy")


def test_a_ttl_warns_can_be_extended_and_yields_to_protection(tenant):
    host = tenant.host
    host("annotate", "vc", "dozy", "tenantry.dev/protect=true")
    host.patch("vc", "dozy", {"spec": {"ttl": "1s"}})
    obj = host.wait_ready("vc", "dozy")
    for value in ("true", "True", "yes", ""):
        host("annotate", "--overwrite", "vc", "dozy", f"tenantry.dev/protect={value}")
        assert "it is protected" in host.refusal("delete", "vc", "dozy")
        assert "protected" in cli(host, "list")

    host.patch("vc", "dozy", {"spec": {"ttl": "2h"}})
    host("annotate", "vc", "dozy", "tenantry.dev/protect-")
    assert host.wait_ready("vc", "dozy")["status"]["expiresAt"] in cli(host, "list")

    age = int(seconds_since(obj["metadata"]["creationTimestamp"]))
    host.patch("vc", "dozy", {"spec": {"ttl": f"{age + 10}s"}})
    eventually(lambda: host.list("events", "--field-selector=reason=ExpiresSoon,type=Warning"))
    restart(host)
    assert_nothing_is_left(host, obj)
