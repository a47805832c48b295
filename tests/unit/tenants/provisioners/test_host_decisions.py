import pytest
from yarl import URL

from tenantry.api.clusterversion import ClusterVersionSpec
from tenantry.controlplane.service_range import check_families, is_within
from tenantry.kube.problems import NeedsChange
from tenantry.tenants.provisioners.native.address import endpoint_of
from tenantry.tenants.provisioners.native.host import egress
from tenantry.tenants.provisioners.native.short_form import ShortForm

V4, V6 = "10.96.0.0/16", "fd00:96::/112"


@pytest.mark.parametrize(
    ("tenants", "hosts", "is_shared"),
    [
        (V4, V4, True),
        (V4, f"{V4},{V6}", True),
        (f"{V6},{V4}", f"{V6},{V4}", True),
        (f"{V4},{V6}", V4, False),
        ("10.7.0.0/16", f"{V4},{V6}", False),
        (None, V4, False),
    ],
)
def test_a_tenant_with_one_of_the_hosts_ranges_shares_it(tenants, hosts, is_shared):
    assert is_within(tenants, hosts) == is_shared


def test_a_range_of_a_family_that_the_host_lacks_is_refused():
    check_families("10.7.0.0/16", f"{V6},{V4}")
    with pytest.raises(NeedsChange, match="IPv4, which the host does not have"):
        check_families("10.7.0.0/16", V6)


@pytest.mark.parametrize(
    ("text", "found"),
    [
        (
            "search a.svc.k svc.k k\n\nnameserver 10.0.0.10\nnameserver fd00::a",
            ["10.0.0.10", "fd00::a"],
        ),
        ("search corp.example\nnameserver 10.0.0.10", []),
    ],
)
def test_only_a_pods_resolvers_count(text, found):
    assert egress.cluster_resolvers(text) == found


@pytest.mark.parametrize(
    ("url", "address", "is_opened"),
    [
        ("https://login.example", "11.0.0.1", True),
        ("https://login.example", "10.0.0.1", False),
        ("https://11.0.0.1", "11.0.0.1", False),
    ],
)
def test_only_a_public_name_opens_public_addresses_on_its_port(url, address, is_opened):
    rules = egress.rules_if_public(URL(url), [address])
    assert [rule["ports"] for rule in rules] == [[{"protocol": "TCP", "port": 443}]] * is_opened
    assert ("169.254.0.0/16" in str(rules)) == is_opened


def test_a_service_with_no_endpoints_or_no_such_port_opens_nothing():
    port = {"port": 53, "protocol": "UDP", "targetPort": 53}
    service = {"metadata": {"name": "dns", "namespace": "a"}, "spec": {"ports": [port]}}
    assert egress.rules_behind(service, [], 53, ["UDP"]) == []
    service["spec"]["selector"] = {"app": "dns"}
    assert egress.rules_behind(service, [], 443, ["TCP"]) == []
    assert egress.rules_behind(service, [], 53, ["UDP"])


def test_an_endpoint_names_the_pod_that_has_its_address_now():
    def pod(name, phase):
        status = {"phase": phase, "podIPs": [{"ip": "10.0.0.1"}, {"ip": "fd00::1"}]}
        metadata = {"name": name, "namespace": "ours", "uid": name}
        return {"metadata": metadata, "spec": {"nodeName": "node"}, "status": status}

    pods = [pod("evicted", "Failed"), pod("leader", "Running")]
    reference = {"kind": "Pod", "namespace": "ours", "name": "leader", "uid": "leader"}
    assert endpoint_of("fd00::1", pods) == {"targetRef": reference, "nodeName": "node"}
    assert endpoint_of("10.0.0.2", pods) == {}


@pytest.mark.parametrize(
    ("tag", "tool"), [("3.4.18", "etcdctl"), ("3.5.21-0", "etcdctl"), ("v3.6.5", "etcdutl")]
)
def test_only_etcd_3_6_needs_etcdutl(tag, tool):
    version = ClusterVersionSpec(kubernetesVersion="v1.34.3", images={"etcd": f"etcd:{tag}"})
    assert ShortForm(version).restore_tool()[1] == tool
