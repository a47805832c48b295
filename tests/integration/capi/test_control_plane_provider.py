"""A Cluster's whole life on a real tenant, with each thing that the contracts say core reads."""

import pytest
import yaml
from cryptography import x509
from yarl import URL

from tests.support import capi
from tests.support.api import Api
from tests.support.capi import CLUSTERS, PLANES, VERSION, conditions, control_plane, create_cluster
from tests.support.host import assert_nothing_is_left
from tests.support.kubectl import DirectKubectl
from tests.support.leftovers import AFTER_A_FILE, removing_what_is_added
from tests.support.objects import cluster_version, config_map
from tests.support.waiting import eventually

OLDER = "v1.33.4"
NETWORK = {
    "services": {"cidrBlocks": ["10.200.0.0/20"]},
    "pods": {"cidrBlocks": ["192.168.0.0/16"]},
    "serviceDomain": "shop.example",
}


@pytest.fixture(scope="module", params=[pytest.param("v1beta1", marks=pytest.mark.long), "v1beta2"])
def host(request, bare_cluster, upstream_data):
    with removing_what_is_added(bare_cluster, AFTER_A_FILE):
        bare_cluster.start_usual_operator()
        capi.install_clusters(bare_cluster, upstream_data, request.param)
        bare_cluster("wait", f"crd/{CLUSTERS}", "--for=condition=Established")
        bare_cluster.api.create(cluster_version("own-nodes", nodes={}))
        yield bare_cluster
    bare_cluster.kill_operators()


def as_core(host, cluster, namespace):
    """A client with the Secret that core and `clusterctl get kubeconfig` read."""
    file = host.folder.path / f"{namespace}.{cluster}.kubeconfig"
    file.write_bytes(host.secret(f"{cluster}-kubeconfig", namespace)["value"])
    return DirectKubectl(file, api=Api(file), launcher=())


def tenant_of(host, name, namespace):
    plane = host.get(PLANES, name, namespace)
    return host.get("vc", plane["status"]["virtualClusterName"], namespace)


def authorities(host, cluster, namespace):
    return x509.load_pem_x509_certificates(host.secret(f"{cluster}-ca", namespace)["tls.crt"])


def has_both_contracts_fields(host, namespace):
    plane = host.wait_ready(PLANES, "shop", namespace)
    tenant, status = tenant_of(host, "shop", namespace), plane["status"]
    assert status["initialized"] and status["ready"] and status["externalManagedControlPlane"]
    assert status["initialization"] == {"controlPlaneInitialized": True}
    assert (status["version"], status["versions"]) == (VERSION, [{"version": VERSION}])
    assert {name: found["status"] for name, found in conditions(plane).items()} == {
        "Ready": "True",
        "Available": "True",
        "RollingOut": "False",
        "Paused": "False",
    }
    url = URL(tenant["status"]["endpoint"])
    assert plane["spec"]["controlPlaneEndpoint"] == {"host": url.host, "port": url.port}


def has_the_clusters_secrets(host, namespace):
    plane, tenant = host.get(PLANES, "shop", namespace), tenant_of(host, "shop", namespace)
    for name in ("shop-kubeconfig", "shop-ca"):
        secret = host.get("secret", name, namespace)
        assert secret["type"] == "cluster.x-k8s.io/secret"
        assert secret["metadata"]["labels"]["cluster.x-k8s.io/cluster-name"] == "shop"
        assert [o["uid"] for o in secret["metadata"]["ownerReferences"]] == [
            plane["metadata"]["uid"]
        ]
    real, given = (
        host.secret("root-ca", tenant["status"]["clusterNamespace"]),
        host.secret("shop-ca", namespace),
    )
    assert real["tls.crt"] in given["tls.crt"]
    assert given["tls.key"] and b"PRIVATE" not in given["tls.key"]

    inside = as_core(host, "shop", namespace)
    assert inside.get("service", "kubernetes")["spec"]["clusterIP"] == "10.200.0.1"
    assert tenant["status"]["podCidr"] == "192.168.0.0/16"
    assert tenant["spec"]["clusterDomain"] == "shop.example"


def repairs_a_secret(host, namespace):
    before = host.secret("shop-ca", namespace)
    host.api.delete("secret", "shop-ca", namespace)
    eventually(lambda: host.get("secret", "shop-ca", namespace))
    assert host.secret("shop-ca", namespace) == before


def stays_available_when_a_change_is_refused(host, namespace):
    host.patch(PLANES, "shop", {"spec": {"version": "v1.99.0"}}, "-n", namespace)
    plane = host.wait_ready(PLANES, "shop", namespace, status="False", reason="VersionNotOffered")
    assert conditions(plane)["Available"]["status"] == "True"
    assert plane["status"]["version"] == VERSION
    repairs_a_secret(host, namespace)
    host.patch(PLANES, "shop", {"spec": {"version": VERSION}}, "-n", namespace)
    host.wait_ready(PLANES, "shop", namespace)


def gives_the_endpoint_to_the_infrastructure(host, namespace):
    endpoint = host.get(PLANES, "shop", namespace)["spec"]["controlPlaneEndpoint"]
    host.patch(CLUSTERS, "shop", {"spec": {"controlPlaneEndpoint": endpoint}}, "-n", namespace)
    eventually(lambda: host.get("metalclusters", "shop", namespace).get("spec"))
    assert host.get("metalclusters", "shop", namespace)["spec"]["controlPlaneEndpoint"] == endpoint


def goes_with_everything(host, name, namespace):
    plane, tenant = host.get(PLANES, name, namespace), tenant_of(host, name, namespace)
    host.api.delete(PLANES, name, namespace)
    host.wait_gone(PLANES, name, namespace)
    assert host.get("vc", tenant["metadata"]["name"], namespace) is None
    assert_nothing_is_left(host, tenant)
    assert not host.list("secrets", "-n", namespace)
    assert host.get("secret", f"inventory-{plane['metadata']['uid']}", "tenantry-system") is None


def test_a_cluster_gets_its_control_plane_before_its_infrastructure(host, namespace):
    metal = capi.infrastructure(host, "shop", namespace)
    plane = control_plane(
        "shop", namespace, version=VERSION[1:], controlPlaneEndpoint={"host": "", "port": 0}
    )
    cluster = create_cluster(
        host, plane, clusterNetwork=NETWORK, infrastructureRef=capi.reference(host, metal)
    )
    host.api.create(capi.give_to(cluster, metal))

    has_both_contracts_fields(host, namespace)
    has_the_clusters_secrets(host, namespace)
    gives_the_endpoint_to_the_infrastructure(host, namespace)
    stays_available_when_a_change_is_refused(host, namespace)
    goes_with_everything(host, "shop", namespace)


def follows_a_renewal(host, namespace):
    def client_certificate():
        kubeconfig = yaml.safe_load(host.secret("shop-kubeconfig", namespace)["value"])
        return kubeconfig["users"][0]["user"]["client-certificate-data"]

    before, name = client_certificate(), tenant_of(host, "shop", namespace)["metadata"]["name"]
    host.patch("vc", name, {"spec": {"pkiExpireDays": 30}}, "-n", namespace)
    eventually(lambda: client_certificate() != before)
    assert eventually(lambda: as_core(host, "shop", namespace).get("configmap", "note"))


def follows_a_new_ca(host, namespace):
    (old,), name = (
        authorities(host, "shop", namespace),
        tenant_of(host, "shop", namespace)["metadata"]["name"],
    )

    def rotate(request):
        host("annotate", "--overwrite", "vc", name, "-n", namespace, request)

    rotate("tenantry.dev/rotate-ca=15s@1")
    eventually(lambda: len(authorities(host, "shop", namespace)) == 2)
    assert old in authorities(host, "shop", namespace)
    eventually(lambda: old not in authorities(host, "shop", namespace), timeout=300)
    assert eventually(lambda: as_core(host, "shop", namespace).get("configmap", "note"))


def is_upgraded_by_its_version_alone(host, namespace):
    host.patch(PLANES, "shop", {"spec": {"version": VERSION}}, "-n", namespace)
    rolling = capi.wait_for(host, "shop", namespace, "RollingOut")
    assert rolling["status"]["version"] == OLDER
    plane = host.wait_ready(PLANES, "shop", namespace)
    assert (plane["status"]["version"], plane["status"]["clusterVersionName"]) == (
        VERSION,
        "own-nodes",
    )
    inside = as_core(host, "shop", namespace)
    assert inside.api.request("GET", "/version")["gitVersion"].startswith(VERSION)
    assert inside.get("configmap", "note")


def cannot_go_back(host, namespace):
    host.patch(PLANES, "shop", {"spec": {"version": OLDER}}, "-n", namespace)
    plane = host.wait_ready(PLANES, "shop", namespace, status="False", says="is older than")
    assert plane["status"]["version"] == VERSION and plane["status"]["ready"]
    host.patch(PLANES, "shop", {"spec": {"version": VERSION}}, "-n", namespace)
    host.wait_ready(PLANES, "shop", namespace)


@pytest.mark.long
@pytest.mark.parametrize("host", ["v1beta2"], indirect=True)
def test_it_follows_an_upgrade_a_renewal_and_a_new_ca(host, namespace):
    host.api.create(cluster_version("older", kubernetesVersion=OLDER, nodes={}))
    create_cluster(host, control_plane("shop", namespace, version=OLDER))
    host.wait_ready(PLANES, "shop", namespace)
    as_core(host, "shop", namespace).apply(config_map("note", text="kept"))

    is_upgraded_by_its_version_alone(host, namespace)
    cannot_go_back(host, namespace)
    follows_a_renewal(host, namespace)
    follows_a_new_ca(host, namespace)
    goes_with_everything(host, "shop", namespace)


@pytest.mark.long
@pytest.mark.parametrize("host", ["v1beta2"], indirect=True)
def test_an_endpoint_that_somebody_else_has_set_is_served(host, namespace):
    """It comes from a pool, is refused another's Secret, and is quiet after a restart."""
    host.patch("clusterversion", "own-nodes", {"spec": {"pool": {"size": 1}}})
    eventually(lambda: host.get("cv", "own-nodes")["status"].get("pool", {}).get("ready"))
    theirs = {"apiVersion": "v1", "kind": "Secret", "stringData": {"tls.key": "theirs"}}
    host.api.create({**theirs, "metadata": {"name": "shop-ca", "namespace": namespace}})
    usual = {"services": {"cidrBlocks": ["10.112.0.0/16"]}, "serviceDomain": "cluster.local"}
    create_cluster(host, control_plane("front", namespace), "shop", clusterNetwork=usual)

    plane = host.wait_ready(PLANES, "front", namespace, status="False", reason="NameTaken")
    host.patch("clusterversion", "own-nodes", {"spec": {"pool": None}})
    assert tenant_of(host, "front", namespace)["status"]["spare"]
    assert not plane["status"]["initialized"] and "version" not in plane["status"]
    assert host.secret("shop-ca", namespace) == {"tls.key": b"theirs"}
    host.api.delete("secret", "shop-ca", namespace)
    own = host.wait_ready(PLANES, "front", namespace)["spec"]["controlPlaneEndpoint"]

    endpoint = {"host": "api.shop.example", "port": 443}
    host.patch(CLUSTERS, "shop", {"spec": {"controlPlaneEndpoint": endpoint}}, "-n", namespace)
    capi.wait_for(host, "front", namespace, "ExternalEndpoint", says=f"{own['host']}:{own['port']}")
    inside = as_core(host, "shop", namespace)
    assert "server: https://api.shop.example:443" in inside.kubeconfig.read_text()
    # As a load balancer would, with the name verified.
    through = (
        f"--server=https://{own['host']}:{own['port']}",
        "--tls-server-name=api.shop.example",
    )
    eventually(lambda: inside("get", "namespaces", *through))

    host.wait_ready(PLANES, "front", namespace)
    host.kill_operators()
    operator = host.start_operator("--controllers=capi")
    passes = "tenantry_reconcile_seconds_count"
    eventually(lambda: operator.metric(passes, controller="capi/control-plane"))
    assert operator.writes() == 0
    host.kill_operators()
    host.start_usual_operator()
    goes_with_everything(host, "front", namespace)
